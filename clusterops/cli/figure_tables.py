"""Prints the figures that `verify` measured, beside those of their pool."""

from collections.abc import Sequence

import click

from clusterops import text
from clusterops.checks.measurements import Comparison, Standing
from clusterops.cli import tables
from clusterops.cli.tables import Cell
from clusterops.grouping import group

_MAX_ROWS = 200  # A longer table has only the nodes with an outlier.
_COLOURS = {Standing.SLOW: "red", Standing.WRONG: "red", Standing.UNSURE: "magenta"}


def print_figures(comparisons: Sequence[Comparison]) -> None:
    """Prints one table for each test, with a row for each GPU and a column for each figure."""
    for test, found in group((each.test, each) for each in comparisons).items():
        units = {each.figure: each.unit for each in found}
        rows = group(((each.node, each.part), each) for each in found)
        shown = {node for node, _ in rows}
        if len(rows) > _MAX_ROWS:
            shown = {each.node for each in found if each.standing.is_outlier}
        has_shares = any(each.pool for each in found)
        shares = ", each with its share of the pool's median" if has_shares else ""
        click.echo(f"Figures of {test}{shares}:")
        if shown:
            headings = ["NODE", "PART", *(f"{f} {unit}".strip() for f, unit in units.items()), ""]
            cells = [_row(row, [*units]) for (node, _), row in rows.items() if node in shown]
            tables.print_table(headings, cells)
        if hidden := {node for node, _ in rows} - shown:
            click.echo(f"{text.counted(len(hidden), 'node')} had no outlier. --json shows all.")
        click.echo()


def _row(row: Sequence[Comparison], figures: Sequence[str]) -> list[Cell]:
    cells, first = {each.figure: _cell(each) for each in row}, row[0]
    marks = dict.fromkeys(each.standing.value for each in row if each.standing.is_outlier)
    note = ", ".join([*marks, *([f"serial {first.serial}"] if marks and first.serial else [])])
    middle = (cells.get(figure, Cell("")) for figure in figures)
    return [Cell(first.node), Cell(first.part or "all"), *middle, Cell(note)]


def _cell(each: Comparison) -> Cell:
    share = f" {each.value / each.pool:.0%}" if each.pool else ""
    mark = " *" if each.standing.is_outlier else ""
    return Cell(text.figure(each.value) + share + mark, _COLOURS.get(each.standing))
