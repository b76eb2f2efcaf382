"""Telling a model's guesses from a person's labels, in the tables that vlssl writes.

Headings are matched without case or punctuation, because spreadsheets and people restyle them.
"""

import math
from collections.abc import Sequence

from vlssl.readers.common.text import parse_number, simplified
from vlssl.readers.tables.sheet import Sheet, find_column, is_unnamed, parse_flag
from vlssl.runtime.errors import VlsslError

# Beside each guess that vlssl puts under `label`, it writes NOT_YET in the column CONFIRMED.
CONFIRMED, NOT_YET = "confirmed", "no"
REVIEW = "review"  # the column that marks the images which a model's thresholds leave without a label
# The first columns of a table of predictions. `vlssl.inference.table` has the whole schema.
PREDICTION_COLUMNS = ("path", "label", "confidence", "guess")
# A round of `suggest` has only these, and its labels are empty. It differs from the above by its order.
# Every label in it is a person's, even one that agrees with the guess.
SUGGESTION_COLUMNS = ("path", "label", "guess", "confidence")
# An audit's sheet. Its labels measure a model, and no fit may learn from them until they are released.
AUDIT_COLUMNS = ("path", "label", "audit_item")

_NOT_CONFIRMED = ("", NOT_YET, "n", "false", "0")


def _headings(sheet: Sheet) -> list[str]:
    return [simplified(column) for column in sheet.columns]


def is_written_by_vlssl(sheet: Sheet) -> bool:
    """Whether this is a table of predictions or suggestions, an audit's sheet, or a run's list of labels."""
    if is_audit_sheet(sheet.columns):
        return True
    headings = set(_headings(sheet))
    return holds_predictions(sheet) or {"guess", "confidence"} <= headings or "digest" in sheet.columns


def is_audit_sheet(columns: Sequence[str]) -> bool:
    return find_column(columns, AUDIT_COLUMNS[-1:]) is not None


def refuse_audit_sheet(columns: Sequence[str], name: str) -> None:
    """Its labels must not teach a model, and without their weights they would misjudge one."""
    if is_audit_sheet(columns):
        raise VlsslError(
            f"{name} is the sheet of an audit, whose labels measure the model. `vlssl audit MODEL` and "
            "`vlssl threshold MODEL` read it unasked. To learn from it, end the audit with "
            "`vlssl audit MODEL --release`."
        )


def holds_predictions(sheet: Sheet) -> bool:
    """Whether vlssl wrote its guesses into this table's column of labels."""
    headings = _headings(sheet)
    present = set(headings)
    # People rename the columns of paths and labels to suit another tool, so the others must be enough.
    named = [simplified(column) for column in sheet.columns if not is_unnamed(column)]  # no margin or index
    starts_like_ours = any(tuple(row[2:4]) == PREDICTION_COLUMNS[2:] for row in (headings, named))
    has_our_marks = CONFIRMED in present and ("guess" in present or {"confidence", "error"} <= present)
    return starts_like_ours or has_our_marks or {"label", "confidence", "error"} <= present


def is_round_of_suggestions(sheet: Sheet) -> bool:
    """Whether this table began as the output of `suggest`, wherever its columns are now."""
    return set(SUGGESTION_COLUMNS) <= set(_headings(sheet)) and not holds_predictions(sheet)


def holds_only_guesses(sheet: Sheet) -> bool:
    """Whether this is a table of predictions in which nobody has changed, filled in or confirmed a label."""
    if not {*PREDICTION_COLUMNS, CONFIRMED} <= set(sheet.columns):
        return False
    rows = zip(sheet.texts("label"), sheet.texts(CONFIRMED), sheet.texts("guess"), strict=True)
    return all((label, mark) in (("", ""), (guess, NOT_YET)) for label, mark, guess in rows)


def shows_edits(sheet: Sheet) -> bool:
    """Without either of these columns, a corrected label looks like any other."""
    return find_column(sheet.columns, ["guess", CONFIRMED]) is not None


def unconfirmed_guesses(sheet: Sheet, label_column: str | None) -> list[bool]:
    """For each row, whether its cell in `label_column` is a guess that nobody changed or confirmed."""
    guess_column = find_column(sheet.columns, ["guess"])
    # Beside our column of labels, any other column is a person's. Without ours, it is ours under a new name.
    our_column = find_column(sheet.columns, ["label"]) or label_column
    if not holds_predictions(sheet) or label_column is None or label_column not in (our_column, guess_column):
        return [False] * len(sheet.rows)
    labels, guesses = sheet.texts(label_column), sheet.texts(guess_column)
    marks = [mark.lower() for mark in sheet.texts(find_column(sheet.columns, [CONFIRMED]))]
    confidences = sheet.texts(find_column(sheet.columns, ["confidence"]))
    marked = [parse_number(text) for text, mark in zip(confidences, marks, strict=True) if mark == NOT_YET]
    lowest_guessed = min((number for number in marked if not math.isnan(number)), default=0.0)

    reviews = map(parse_flag, sheet.texts(find_column(sheet.columns, [REVIEW])))

    result = []
    for label, guess, mark, confidence, review in zip(
        labels, guesses, marks, confidences, reviews, strict=True
    ):
        is_unchanged = label.casefold() == guess.casefold() if guess_column else bool(confidence)
        # Below --min-confidence and for review, vlssl leaves the label and the mark empty.
        was_left_empty = review or parse_number(confidence) < lowest_guessed
        was_filled_in = not mark and was_left_empty and label_column != guess_column
        result.append(is_unchanged and mark in _NOT_CONFIRMED and not was_filled_in)
    return result
