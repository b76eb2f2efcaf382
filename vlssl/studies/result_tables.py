"""A study's tables, as Markdown, CSV and LaTeX: one with every row, and any pivot and contrasts."""

from pathlib import Path
from typing import Any

from vlssl.storage.csv_files import write_csv
from vlssl.storage.files import write_text
from vlssl.studies.columns import COST, DIFFERENCES
from vlssl.studies.contrast_table import contrast_csv, contrast_table
from vlssl.studies.pivot_table import PivotTable
from vlssl.studies.results import Results
from vlssl.studies.table_formats import Table
from vlssl.studies.table_rows import Group, cell_text, clock_of, column_titles, groups, metric_names, notes

TRAINED_WITH = "trained with"
OPTIONAL_TABLES = ("pivot.csv", "pivot.tex", "contrasts.csv", "contrasts.tex")


def _seeds_text(group: Group) -> str:
    done = sum(run.status == "done" for run in group.runs)
    failed = sum(run.status == "failed" for run in group.runs)
    text = str(done) + (f" of {len(group.runs)}" if done < len(group.runs) else "")
    return text + (f", {failed} failed" if failed else "")


def _full_table(results: Results) -> Table:
    table_rows = groups(results)
    names = metric_names(results)
    titles = column_titles(results)
    described = any(group.trained_with for group in table_rows)
    header = [*table_rows[0].cell, "variant", "seeds", *(titles[name] for name in names)]
    rows = []
    for group in table_rows:
        texts = {name: cell_text(group, name) for name in names}
        if texts.get(COST) and clock_of(group.runs) != titles[COST]:  # the table mixes both clocks
            texts[COST] += f" {clock_of(group.runs)}"
        row = [*group.cell.values(), group.variant, _seeds_text(group), *texts.values()]
        rows.append(row + [group.trained_with] * described)
    return Table(
        title=results.title,
        headings=[(title,) for title in header + [TRAINED_WITH] * described],
        rows=rows,
        notes=notes(results, names),
        alignment="l" * len(header) + "p{5cm}" * described,
    )


def _full_csv(results: Results) -> tuple[list[str], list[list[Any]]]:
    table_rows = groups(results)
    names = metric_names(results)
    header = [
        *table_rows[0].cell,
        "variant",
        "seeds",
        *(name + part for name in names for part in ("", "_std")),
    ]
    paired = [name for name in DIFFERENCES if name in names]
    header += [f"{name}_{end}" for name in paired for end in ("low", "high")]
    header += ["clock", "trained_with"]
    rows = []
    for group in table_rows:
        numbers = [statistic(name) for name in names for statistic in (group.mean, group.spread)]
        numbers += [end for name in paired for end in group.interval(name) or (None, None)]
        about = [clock_of(group.runs) if group.figures.get(COST) else "", group.trained_with]
        rows.append([*group.cell.values(), group.variant, len(group.figures["accuracy"]), *numbers, *about])
    return header, rows


def markdown(results: Results) -> str:
    """All of the study's tables, each with its title and notes."""
    tables = [_full_table(results)]
    if results.pivot:
        tables.append(PivotTable(results).table())
    if results.contrasts:
        tables.append(contrast_table(results))
    return "\n".join(table.markdown() for table in tables)


def latex(results: Results) -> str:
    """The table with every row."""
    return _full_table(results).latex()


def write_tables(results: Results, folder: Path) -> None:
    """Write table.md, table.tex and table.csv into `folder`, and those of `OPTIONAL_TABLES` that it has."""
    write_text(folder / "table.md", markdown(results))
    write_text(folder / "table.tex", latex(results))
    write_csv(folder / "table.csv", *_full_csv(results))
    if results.pivot:
        pivot = PivotTable(results)
        write_text(folder / "pivot.tex", pivot.table().latex())
        write_csv(folder / "pivot.csv", *pivot.csv())
    if results.contrasts:
        write_text(folder / "contrasts.tex", contrast_table(results).latex())
        write_csv(folder / "contrasts.csv", *contrast_csv(results))
