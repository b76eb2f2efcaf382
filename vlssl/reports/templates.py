"""The HTML templates in this folder. Every value is escaped, so a user's text stays text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

HTML_SUFFIXES = (".html", ".htm", "")  # of the names under which a page may be written

TEMPLATES = Environment(
    loader=PackageLoader("vlssl.reports", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
