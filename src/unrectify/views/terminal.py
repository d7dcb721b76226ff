"""Summaries as tables in a terminal. Every cell is plain text, never markup."""

import io
import itertools
import sys
from collections.abc import Iterator

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from unrectify.support.encoding import encodable, printable
from unrectify.support.summary import Field, Presentable, Summary, Table
from unrectify.views.wording import is_numeric, show_as

_PIPED_WIDTH = 160
_STYLES = ("", "bold", "dim")  # Of a label, its value and its mark.


def _plain(text: str) -> str:
    """Characters are replaced before the layout, so that columns still line up."""
    return encodable(printable(text), sys.stdout)


def _cell(value: object, field: Field) -> str:
    return _plain(show_as(value, field))


def _table(table: Table) -> RichTable:
    result = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, column in enumerate(table.columns):
        header = Text(_plain(column.label))
        header.append(f"\n{column.status}" if column.status else "", "dim not bold")
        values = [row[position] for row in table.rows]
        if any(map(is_numeric, values)):
            widest = max(len(_cell(value, column)) for value in values)
            result.add_column(header, justify="right", overflow="fold", min_width=widest)
        else:
            result.add_column(header, overflow="fold")
    for row in table.rows:
        result.add_row(*(Text(_cell(value, column)) for value, column in zip(row, table.columns)))
    return result


def _facts(summary: Summary) -> Iterator[RenderableType]:
    """A value with every digit stays on one line, however long, so that it can be copied."""
    width = max((len(_plain(field.label)) for field, _ in summary.facts), default=0)
    for is_whole, facts in itertools.groupby(summary.facts, lambda fact: fact[0].every_digit):
        rows = [(_plain(f.label).ljust(width), _cell(v, f), str(f.status or "")) for f, v in facts]
        if is_whole:
            for row in rows:
                yield Text("  ", no_wrap=True, overflow="ignore").join(map(Text, row, _STYLES))
            continue
        grid = RichTable.grid(padding=(0, 2))
        for style in _STYLES:
            grid.add_column(style=style, overflow="fold")
        for row in rows:
            grid.add_row(*map(Text, row))
        yield grid


def renderable(summary: Summary) -> RenderableType:
    tables = [_table(table) for table in summary.tables if table.rows]
    notes = [Text(f"Note: {_plain(note)}") for note in summary.notes]
    return Group(Text(_plain(summary.title), "bold underline"), *_facts(summary), *tables, *notes)


def as_text(summary: Summary) -> str:
    """Plain text that standard output can encode."""
    buffer = io.StringIO()
    console = Console(file=buffer, width=_PIPED_WIDTH, force_jupyter=False, color_system=None)
    console.print(renderable(summary), crop=False)
    lines = encodable(buffer.getvalue(), sys.stdout).splitlines()
    return "\n".join(line.rstrip() for line in lines).rstrip()


def result_as_text(result: Presentable) -> str:
    return as_text(result.summary())


def print_summary(summary: Summary) -> None:
    console = Console()
    if console.is_terminal:
        console.print(renderable(summary), crop=False)
    else:
        print(as_text(summary))
