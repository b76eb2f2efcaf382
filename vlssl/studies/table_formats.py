"""A table of texts, as Markdown and as LaTeX."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from vlssl.runtime.markdown import plain, table

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "−": "$-$",
        "ρ": r"$\rho$",
        "τ": r"$\tau$",
        "λ": r"$\lambda$",
        "Π": r"$\Pi$",
        "[": "{[}",  # or it would be read as an argument of the line break before it
        "\n": " ",
    }
)
Heading = tuple[str, ...]  # of one column, from the top line down


@dataclass(frozen=True)
class Table:
    """A titled table with notes.

    Attributes:
        title: Its heading or caption.
        headings: One for each column. Neighbours that begin alike share those lines in LaTeX.
        rows: The texts of each row.
        notes: Sentences that go below it, or into its caption.
        alignment: LaTeX's specification of the columns.
    """

    title: str
    headings: Sequence[Heading]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]
    alignment: str

    def markdown(self) -> str:
        """The title, the table and its notes. Markdown has one line of headings, so theirs are joined."""
        header = [", ".join(filter(None, heading)) for heading in self.headings]
        return f"### {plain(self.title)}\n\n{table(header, *self.rows)}\n\n{plain(' '.join(self.notes))}\n"

    def latex(self) -> str:
        """A `table` environment that needs no package."""
        caption = _escaped(" ".join([f"{self.title}.", *self.notes]))
        opening = [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{self.alignment}}}"]
        header = [self._latex_heading(line) for line in range(len(self.headings[0]))]
        rows = [_latex_row(list(map(_escaped, row))) for row in self.rows]
        body = [r"\hline", *header, r"\hline", *rows, r"\hline"]
        return "\n".join([*opening, *body, r"\end{tabular}", "\\end{table}\n"])

    def _latex_heading(self, line: int) -> str:
        if line == len(self.headings[0]) - 1:
            return _latex_row([_escaped(heading[line]) for heading in self.headings])
        cells = []
        for above, columns in groupby(self.headings, lambda heading: heading[: line + 1]):
            cells.append(rf"\multicolumn{{{len(list(columns))}}}{{c}}{{{_escaped(above[line])}}}")
        return _latex_row(cells)


def _escaped(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
