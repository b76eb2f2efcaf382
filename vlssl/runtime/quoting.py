"""Users' text in a terminal: a name is shown and never obeyed, and a printed command can be pasted."""

import os
import re
import shlex
import subprocess
import sys

# Control characters but the tab and the line break, marks that reorder a line, and undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAIN_ON_WINDOWS = re.compile(r"[\w+=:./\\-]+")


def visible(text: str) -> str:
    r"""The text with each character that a terminal would act on spelt out, as in `\x1b[2J`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shell_words(*words: object) -> str:
    """A command, or a part of one, quoted for the shell: `shell_words("vlssl", "fit", folder)`."""
    return " ".join(map(_quoted, words))


def _quoted(word: object) -> str:
    text = str(word)
    if isinstance(word, os.PathLike) and text.startswith("-"):  # or it would be taken for an option
        text = os.path.join(os.curdir, text)
    if sys.platform == "win32":  # cmd.exe knows only double quotes
        quoted = subprocess.list2cmdline([text])
        return quoted if _PLAIN_ON_WINDOWS.fullmatch(text) or quoted.startswith('"') else f'"{quoted}"'
    if visible(text) == text and not re.search("[\t\n]", text):
        return shlex.quote(text)
    # Bash and zsh read `$'\x1b'` as that byte.
    return "$'" + "".join(map(_spelt_out, text)) + "'"


def _spelt_out(character: str) -> str:
    if character.isprintable() and character not in "'\\":
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))
