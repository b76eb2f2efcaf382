"""A study's table in a paper's layout, with some of its factors across the columns."""

from collections.abc import Sequence
from typing import Any

from vlssl.studies.columns import DIFFERENCES
from vlssl.studies.contrasts import VARIANT
from vlssl.studies.results import Results
from vlssl.studies.table_formats import Table
from vlssl.studies.table_rows import Group, cell_text, column_titles, groups, notes

Key = tuple[str, ...]  # the values of some factors


class PivotTable:
    """The rows of a study that has a `pivot`, by their row and their column in it."""

    def __init__(self, results: Results) -> None:
        assert results.pivot is not None
        self.results = results
        self.pivot = results.pivot
        self.metrics = self.pivot.values or [results.score]
        placed = [*self.pivot.rows, *self.pivot.columns]
        others = [factor for factor in [*results.runs[0].cell, VARIANT] if factor not in placed]
        self.row_factors = [*self.pivot.rows, *others]

        table_rows = groups(results)
        self.groups = {
            (_key(group, self.row_factors), _key(group, self.pivot.columns)): group for group in table_rows
        }
        self.rows = _keys_in_order(table_rows, self.row_factors)
        self.columns = _keys_in_order(table_rows, self.pivot.columns)

    def _column_heading(self, column: Key) -> list[str]:
        pairs = zip(self.pivot.columns, column, strict=True)
        return [value if factor == VARIANT else f"{factor} {value}" for factor, value in pairs]

    def _text(self, row: Key, column: Key, metric: str) -> str:
        """An entry that lacks some of its seeds says so, since this layout has no column for their number."""
        group = self.groups.get((row, column))
        if group is None or not group.figures.get(metric):
            return ""
        count = len(group.figures[metric])
        remark = f" ({count} of {len(group.runs)} seeds)" if count < len(group.runs) else ""
        return cell_text(group, metric) + remark

    def table(self) -> Table:
        titles = [column_titles(self.results)[metric] for metric in self.metrics]
        headings = []
        for column in self.columns:
            above = self._column_heading(column)
            headings += [(*above, title) for title in titles] if len(titles) > 1 else [tuple(above)]
        blank_lines = [""] * (len(headings[0]) - 1)
        rows = [
            [*row, *(self._text(row, column, metric) for column in self.columns for metric in self.metrics)]
            for row in self.rows
        ]
        seeds = len({run.seed for run in self.results.runs})
        return Table(
            title=f"{self.results.title}: {', '.join(titles)}",
            headings=[*((*blank_lines, factor) for factor in self.row_factors), *headings],
            rows=rows,
            notes=[f"Seeds: {seeds}.", *notes(self.results, self.metrics)],
            alignment="l" * len(self.row_factors) + "c" * len(headings),
        )

    def csv(self) -> tuple[list[str], list[list[Any]]]:
        """The header and the rows, with each number in a column of its own."""
        header = list(self.row_factors)
        rows: list[list[Any]] = [list(row) for row in self.rows]
        for column in self.columns:
            for metric in self.metrics:
                suffixes = ["", "_std", "_seeds", *(["_low", "_high"] if metric in DIFFERENCES else [])]
                header += [", ".join([*self._column_heading(column), metric + end]) for end in suffixes]
                for row, numbers in zip(self.rows, rows, strict=True):
                    numbers += _statistics(self.groups.get((row, column)), metric)[: len(suffixes)]
        return header, rows


def _statistics(group: Group | None, metric: str) -> list[float | None]:
    """The mean, the standard deviation, the number of seeds, and the interval's ends."""
    if group is None or metric not in group.figures:
        return [None, None, 0, None, None]
    interval = group.interval(metric) or (None, None)
    return [group.mean(metric), group.spread(metric), len(group.figures[metric]), *interval]


def _key(group: Group, factors: Sequence[str]) -> Key:
    return tuple(group.variant if factor == VARIANT else group.cell[factor] for factor in factors)


def _keys_in_order(table_rows: list[Group], factors: Sequence[str]) -> list[Key]:
    """The combinations that occur. The first factor changes slowest, and values keep the study's order."""
    keys = [_key(group, factors) for group in table_rows]
    places = [
        {value: place for place, value in enumerate(dict.fromkeys(values))}
        for values in zip(*keys, strict=True)
    ]
    return sorted(set(keys), key=lambda key: [own[value] for own, value in zip(places, key, strict=True)])
