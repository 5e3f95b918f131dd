"""Reads clouds from delimited text: XYZ, CSV and the like."""

import io
import re
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vapgn.geometry.cloud import Cloud
from vapgn.io.cloud_formats.text_layout import (
    WHITESPACE,
    Layout,
    infer_layout,
    is_number,
    remove_comment,
    split_cells,
)
from vapgn.io.columns import MAX_UNNAMED_COLUMNS, check_table_shape, create_cloud_from_table
from vapgn.io.parsing import normalize_nans

if TYPE_CHECKING:
    import pandas as pd

_LAYOUT_LINE_COUNT = 1000
_LAYOUT_CHARACTER_COUNT = 2**20
_COMMENT_MARKS = "#", "//", "%"
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # 1,234 may be 1234 or 1.234
_SUMMARY_LABEL = r"((.+ )?(sub-?)?totals?|sum|average):? *"  # a spreadsheet's row, in any case


def read_text_cloud(path: Path) -> Cloud:
    """The columns that a header names x, y and z or, without one, the first three."""
    content = io.BytesIO(normalize_nans(path.read_bytes()))
    text = io.TextIOWrapper(content, "utf-8-sig", errors="replace").read()
    lines = text[:_LAYOUT_CHARACTER_COUNT].split("\n", _LAYOUT_LINE_COUNT)
    is_whole_file = len(lines) <= _LAYOUT_LINE_COUNT and len(text) <= _LAYOUT_CHARACTER_COUNT
    lines = lines if is_whole_file or len(lines) == 1 else lines[:-1]
    layout = infer_layout(lines)
    if len(layout.columns) > MAX_UNNAMED_COLUMNS:  # before a large raster is parsed
        check_table_shape((text.rstrip().count("\n") + 1 - layout.first_row, len(layout.columns)))
    text = _remove_comments(_blank_header(text, lines[: layout.first_row]), layout)
    decimal_mark = _infer_decimal_mark(lines, layout)
    label_columns = _find_label_columns(lines[layout.first_row], layout)
    frame = _parse_frame(text, layout, label_columns, decimal_mark)
    is_summary = _find_summary_rows(frame[label_columns])
    table = _convert_to_table(frame.loc[~is_summary, layout.columns], text, layout, decimal_mark)
    if layout.has_names:
        cloud = Cloud(table[:, :3], table[:, 3:] if table.shape[1] > 3 else None)
    else:
        check_table_shape(table.shape)
        cloud = create_cloud_from_table(table)
    return cloud.record_dropped(int(is_summary.sum()), "rows labelled as a total, sum or average")


def _get_coordinates(line: str, layout: Layout) -> list[str]:
    cells = split_cells(line, layout.separator)
    return [cells[column] for column in layout.columns[:3] if column < len(cells)]


def _infer_decimal_mark(lines: list[str], layout: Layout) -> str:
    lines = [line for line in lines[layout.first_row :] if "," in line]
    cells = [cell for line in lines for cell in _get_coordinates(line, layout)]
    cells = [cell for cell in cells if "," in cell and is_number(cell)]
    if cells and all(map(_GROUPED_NUMBER.fullmatch, cells)):
        raise ValueError(f"the comma in {cells[0]} is ambiguous; write decimals with a point")
    return "," if cells else "."


def _find_label_columns(first_line: str, layout: Layout) -> list[int]:
    """The unused columns that may name a row: the first, and any with text in `first_line`."""
    cells = split_cells(remove_comment(first_line, layout.separator), layout.separator)
    columns = (c for c, cell in enumerate(cells) if c == 0 or (cell and not is_number(cell)))
    return [c for c in columns if c not in layout.columns and c < layout.column_count]


def _find_summary_rows(labels: "pd.DataFrame") -> np.ndarray:
    is_summary = np.zeros(len(labels), bool)
    for _, cells in labels.select_dtypes(exclude="number").items():
        matches = cells.astype("string").str.fullmatch(_SUMMARY_LABEL, case=False, na=False)
        is_summary |= matches.to_numpy(bool)
    return is_summary


def _blank_header(text: str, header_lines: list[str]) -> str:
    """Keeps the line numbers."""
    return text.replace("\n".join(header_lines), "\n" * (len(header_lines) - 1), 1)


def _remove_comments(text: str, layout: Layout) -> str:
    """Keeps the line numbers, and each row that begins with a name such as `#4`."""

    def clean_line(match: re.Match[str]) -> str:
        line = remove_comment(match[0], layout.separator)
        is_comment = line.lstrip().startswith(_COMMENT_MARKS) and (
            0 in layout.columns[:3] or not any(map(is_number, _get_coordinates(line, layout)))
        )
        return "" if is_comment else line

    # A search for one character is far faster than one for a string.
    if not any(mark[0] in text and mark in text for mark in _COMMENT_MARKS):
        return text
    return re.sub(r"(?m)^(?:[^#\n]*#|[ \t]*(?://|%)).*", clean_line, text)


def _parse_frame(
    text: str, layout: Layout, label_columns: list[int], decimal_mark: str
) -> "pd.DataFrame":
    import pandas as pd  # which takes longer to import than most other clouds take to read

    # With a comma as the separator, an extra value may be a decimal comma: pandas must see it.
    return pd.read_csv(
        io.BytesIO(text.encode()),
        sep=r"\s+" if layout.separator == WHITESPACE else layout.separator,
        names=range(layout.column_count),
        usecols=None if layout.separator == "," else layout.columns + label_columns,
        index_col=False,
        decimal=decimal_mark,
        skipinitialspace=True,
        low_memory=False,
    )


def _convert_to_table(
    frame: "pd.DataFrame", text: str, layout: Layout, decimal_mark: str
) -> np.ndarray:
    """(rows, layout.columns) float64. A value that is absent is NaN."""
    import pandas as pd

    for column in layout.columns:
        if frame[column].dtype.kind not in "iuf":
            cells = frame[column].astype("string").str.strip().replace("", None)
            # Where the decimal mark is a comma, a point may group thousands, and must not parse.
            swapped = cells.str.translate(str.maketrans(decimal_mark + ".", "." + decimal_mark))
            frame[column] = pd.to_numeric(swapped, errors="coerce")
            invalid_cells = cells[cells.notna() & frame[column].isna()]
            if column in layout.columns[:3] and len(invalid_cells):
                raise _create_cell_error(invalid_cells.iloc[0], text, layout)
    return np.asarray(frame.to_numpy(np.float64, na_value=np.nan))


def _create_cell_error(cell: str, text: str, layout: Layout) -> ValueError:
    lines = islice(enumerate(text.split("\n"), 1), layout.first_row, None)
    numbers = (n for n, line in lines if cell in line and cell in _get_coordinates(line, layout))
    return ValueError(f"line {next(numbers, '?')} has a coordinate that is not a number: {cell}")
