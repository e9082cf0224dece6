import math
from decimal import Decimal
from typing import Annotated

from typer import Argument

from rsi.cli.formatting import truncate_to_line
from rsi.cli.parameters import JsonTerminal, RunDirectory
from rsi.records.ledger import query


def run_command(
    run_dir: RunDirectory,
    statement: Annotated[str, Argument(metavar="QUERY", help="DuckDB SQL.")],
    terminal: JsonTerminal,
) -> None:
    columns, rows = query(run_dir, statement)
    cells = [[truncate_to_line(str(cell), 60) for cell in row] for row in (columns, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in cells]
    terminal.print_result({"columns": columns, "rows": _convert_to_json(rows)}, "\n".join(lines))


def _convert_to_json(value: object) -> object:
    """Return `value` with null for NaN and infinity, and with string keys, as JSON requires."""
    match value:
        case float() | Decimal():
            return float(value) if math.isfinite(value) else None
        case list() | tuple():
            return [_convert_to_json(item) for item in value]
        case dict():
            return {str(key): _convert_to_json(item) for key, item in value.items()}
        case _:
            return value
