"""Tables as plain text. Cells are never read as markup."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table


def text_table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, words: int = 1) -> str:
    """Aligned columns: the first ``words`` to the left, and the numbers after them to the right."""
    columns = [Column(h, justify="left" if i < words else "right") for i, h in enumerate(headers)]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*[cell if cell.isprintable() else repr(cell) for cell in row])
    text = io.StringIO()
    Console(
        file=text, width=1000, markup=False, emoji=False, color_system=None, force_jupyter=False
    ).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
