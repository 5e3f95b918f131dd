"""Writes CSV files whose text stays text in a spreadsheet."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from vapgn.errors import UserError
from vapgn.io.files import write_atomically


def check_csv_path(path: Path) -> None:
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise UserError(f"{path} must be a file name that ends in .csv")


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """The columns are the keys of the longest row. A value that is absent or None is empty."""
    longest_row = max(rows, key=len)
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        write_atomically(path) as temporary,
        # Excel reads UTF-8 only after a byte-order mark.
        temporary.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.DictWriter(file, list(longest_row), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows({key: _escape_cell(value) for key, value in row.items()} for row in rows)


def _escape_cell(value: object) -> object:
    """Text that does not begin with a letter could be evaluated as a formula, number or date."""
    return f"'{value}" if isinstance(value, str) and value and not value[0].isalpha() else value
