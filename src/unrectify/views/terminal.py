"""Summaries as tables in a terminal. Every cell is plain text, never markup."""

import io

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from unrectify.support.summary import Summary, Table
from unrectify.views.wording import is_numeric, mark, printable, show

_PIPED_WIDTH = 160


def _table(table: Table) -> RichTable:
    result = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, column in enumerate(table.columns):
        header = Text.assemble(
            column.label, (f"\n{mark(column)}" if column.status else "", "dim not bold")
        )
        numeric = any(is_numeric(row[position]) for row in table.rows)
        widest = (
            max(len(show(row[position], column.side)) for row in table.rows) if numeric else None
        )
        result.add_column(
            header, justify="right" if numeric else "left", overflow="fold", min_width=widest
        )
    for row in table.rows:
        result.add_row(
            *(Text(show(value, column.side)) for value, column in zip(row, table.columns))
        )
    return result


def renderable(summary: Summary) -> RenderableType:
    facts = RichTable.grid(padding=(0, 2))
    for style in ("", "bold", "dim"):
        facts.add_column(style=style, overflow="fold")
    for field, value in summary.facts:
        facts.add_row(Text(field.label), Text(show(value, field.side)), Text(mark(field)))
    tables = [_table(table) for table in summary.tables if table.rows]
    notes = [Text(f"Note: {printable(note)}") for note in summary.notes]
    return Group(Text(printable(summary.title), "bold underline"), facts, *tables, *notes)


def as_text(summary: Summary) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=_PIPED_WIDTH, force_jupyter=False, color_system=None).print(
        renderable(summary)
    )
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines()).rstrip()


def print_summary(summary: Summary) -> None:
    console = Console()
    if console.is_terminal:
        console.print(renderable(summary))
    else:
        print(as_text(summary))
