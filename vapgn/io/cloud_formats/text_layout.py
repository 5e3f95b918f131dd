"""Infers a text cloud's separator, first row and coordinate columns from its first lines."""

import csv
import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from vapgn.io.columns import find_normal_columns, find_point_columns, normalize_name

WHITESPACE = " "  # as a separator: any run of spaces and tabs
_SEPARATORS = ";", "\t", "|", ",", WHITESPACE
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan?|inf(inity)?)", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_COMMENT_MARK = re.compile(r"\s*(#+|//|%)\s*(\w+:\s+)?")
_COMMENT_LINE = re.compile(r"\s*(//|%|#+)(\s|$)")
_TRAILING_COMMENT_MARK = re.compile(r"(?<=[\d\s])#|#\s")
_RASTER_HEADER = re.compile(r"\s*(ncols|nrows|cols:|rows:)\s+\d+\s*$", re.IGNORECASE)
_NON_CARTESIAN_NAME = re.compile(
    r"id|index|idx|name|label|class|t|time|timestamp|intensity|value|depth|r|red|range|radius|rho"
    r"|theta|phi|azimuth|lat|latitude|lon|long|lng|longitude|row|nx|normal x"
)

_Rows = dict[int, list[str]]  # the cells of each line of points, by the line's index


class Layout(NamedTuple):
    separator: str
    first_row: int  # the index of its line
    column_count: int
    columns: list[int]  # x, y and z, then any normals; or every candidate, if they are not named
    has_names: bool


def split_cells(line: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        line = line.replace("\t", " ").strip()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def remove_comment(line: str, separator: str) -> str:
    """Keeps a `#` that may be part of a value, as in the names `#4` and `pole #4`."""
    if _COMMENT_LINE.match(line):
        return ""
    for mark in _TRAILING_COMMENT_MARK.finditer(line):
        if sum(map(is_number, split_cells(line[: mark.start()], separator))) >= 3:
            return line[: mark.start()]
    return line


def infer_layout(lines: list[str]) -> Layout:
    if any(map(_RASTER_HEADER.match, lines)):
        raise ValueError("it is a raster of heights (an ASCII grid); export its cells as x, y, z")
    separator, rows = _find_numeric_rows(lines)
    first_row = min(rows)
    if _is_positional_header(rows, separator):
        del rows[first_row]
        return _create_unnamed_layout(separator, rows, index_count=0)
    for index in reversed(range(first_row)):
        if names := _parse_header(lines[index], separator):
            layout = _create_named_layout(separator, rows, _align_names(names, rows, lines), index)
            # Damaged rows before the first complete one are points too, to be counted or refused.
            damaged = (i for i in range(index + 1, first_row) if _is_damaged_row(lines[i], layout))
            return layout._replace(first_row=next(damaged, first_row))
    return _create_unnamed_layout(separator, rows, _check_preamble(lines, separator, rows))


def _find_numeric_rows(lines: list[str]) -> tuple[str, _Rows]:
    """The separator that yields the most rows of points, and those rows."""
    candidates = ((separator, _split_rows(lines, separator)) for separator in _SEPARATORS)
    separator, rows = max(candidates, key=lambda candidate: len(candidate[1]))
    if not rows:
        example = next((line for line in reversed(lines) if _DIGIT.search(line)), "")[:80]
        raise ValueError(
            "none of its first lines has three coordinates as plain numbers in UTF-8 text"
            + (f"; one is {example!r}" if example.isprintable() and example else "")
        )
    return separator, rows


def _split_rows(lines: list[str], separator: str) -> _Rows:
    """The lines that have numbers in the columns where most lines have their first three."""
    rows = {
        index: split_cells(remove_comment(line, separator), separator)
        for index, line in enumerate(lines)
        if separator in line or (separator == WHITESPACE and "\t" in line)
    }
    numeric_columns = {
        index: [i for i, cell in enumerate(row) if is_number(cell)] for index, row in rows.items()
    }
    # Reversed, so that in a tie a later line wins over a title.
    votes = Counter(tuple(c[:3]) for c in reversed(numeric_columns.values()) if len(c) >= 3)
    if not votes:
        return {}
    required = set(votes.most_common(1)[0][0])
    return {i: row for i, row in rows.items() if required.issubset(numeric_columns[i])}


def _are_positions(names: list[str]) -> bool:
    """Whether `names` are 0, 1, 2 and so on, as pandas writes for columns without names."""
    return names == [str(column) for column in range(len(names))]


def _is_positional_header(rows: _Rows, separator: str) -> bool:
    """Whether the first of `rows` is pandas' header and not a point."""
    (index, first), *others = rows.items()
    if not others or not _are_positions(first):
        return False
    if not any(cell.lstrip("-").isdecimal() for _, row in others for cell in row[:3]):
        return True
    if separator == WHITESPACE:  # pandas' default is a comma
        return False
    raise ValueError(
        f"line {index + 1}, {separator.join(first)}, may be a point or the names of the columns; "
        "begin the file with a line that names them x, y and z"
    )


def _parse_header(line: str, separator: str) -> list[str] | None:
    """The columns' names, if `line` names x, y and z. A comment may use another separator."""
    if mark := _COMMENT_MARK.match(line):
        line = line[mark.end() :]
    for candidate in separator, *_SEPARATORS:
        text = re.sub(r"\s+[(\[]\D*?[)\]]", "", line) if candidate == WHITESPACE else line
        if None not in find_point_columns(names := split_cells(text, candidate)):
            return names
    return None


def _align_names(names: list[str], rows: _Rows, lines: list[str]) -> list[str]:
    """Prepends an empty name if the first column has R's row names, which its header omits."""
    if not all(len(row) == len(names) + 1 and row[-1] for row in rows.values()):
        return names
    cells = [row[0] for row in rows.values()]
    if lines[min(rows)].startswith('"') or not any(map(is_number, cells)):
        return ["", *names]
    if not all(cell.isdecimal() for cell in cells) or len(set(cells)) < len(cells):
        return names
    if all(int(following) == int(cell) + 1 for cell, following in pairwise(cells)):
        return ["", *names]
    raise ValueError(
        f"line {min(rows) + 1} has one more value than its header has names, and the first may be "
        "a row number; name each column"
    )


def _create_named_layout(
    separator: str, rows: _Rows, names: list[str], header_index: int
) -> Layout:
    columns = [column for column in find_point_columns(names) if column is not None]
    normalized = [normalize_name(name) for name in names]
    if repeated := [names[c] for c in columns if normalized.count(normalized[c]) > 1]:
        raise ValueError(f"line {header_index + 1} has several columns named {repeated[0]}")

    # Where names and values differ in number, only leading coordinates are sure to be aligned.
    is_leading = max(columns) == 2
    normal_columns = find_normal_columns(names)
    for index, row in rows.items():
        has_excess = any(map(is_number, row[len(names) :]))
        has_gap = separator == WHITESPACE and len(row) < len(names) and index == min(rows)
        if (has_excess and separator == ",") or ((has_excess or has_gap) and not is_leading):
            raise ValueError(
                f"line {index + 1} has {len(row)} values, but line {header_index + 1} names "
                f"{len(names)} columns; name each column, and quote values with separators"
            )
        if has_excess or has_gap:
            normal_columns = []
    column_count = max(len(names), *map(len, rows.values()))
    return Layout(separator, min(rows), column_count, columns + normal_columns, has_names=True)


def _is_damaged_row(line: str, layout: Layout) -> bool:
    cells = split_cells(remove_comment(line, layout.separator), layout.separator)
    columns = layout.columns[:3]
    return len(cells) > max(columns) and any(_DIGIT.search(cells[c]) for c in columns)


def _check_preamble(lines: list[str], separator: str, rows: _Rows) -> int:
    """Lines before the points may be a title or a count, but not columns of unknown meaning.

    Returns the number of leading index columns, 0 or 1, that a header leaves unnamed.
    """
    column_count = len(_trim_cells(rows[min(rows)]))
    index_count = 0
    for number, line in enumerate(lines[: min(rows)], 1):
        mark = _COMMENT_MARK.match(line)
        names = _trim_cells(split_cells(line[mark.end() :] if mark else line, separator))
        error = ValueError(f"line {number} does not say which columns are x, y and z: {line}")
        is_2d_header = {"x", "y"} <= set(map(normalize_name, names))
        if is_2d_header and (len(names) == column_count or not mark):
            raise error
        if mark or sum(map(bool, names)) < 2:
            continue
        if line.startswith('"'):
            names = _align_names(names, rows, lines)
        if len(names) != column_count:
            continue
        if not names[0] and _are_positions(names[1:]):
            return 1
        if sum(bool(re.match(r"\W*\d", name)) for name in names) >= 2:
            raise ValueError(f"line {number} has a coordinate that is not a number: {line}")
        index_count = 0 if names[0] else 1
        names = [name for name in names[index_count:] if name]
        if len(names) != 3 or not _may_be_coordinates(names):
            raise error
    return index_count


def _trim_cells(cells: list[str]) -> list[str]:
    """Removes the empty cell after a trailing separator."""
    return cells[:-1] if cells and not cells[-1] else cells


def _may_be_coordinates(names: list[str]) -> bool:
    """Whether three names, such as V1, V2 and V3, do not contradict the order x, y, z."""
    has_axis_name = any(column is not None for column in find_point_columns(names))
    is_non_cartesian = any(_NON_CARTESIAN_NAME.fullmatch(normalize_name(name)) for name in names)
    return not has_axis_name and not is_non_cartesian


def _create_unnamed_layout(separator: str, rows: _Rows, index_count: int) -> Layout:
    first_index, first_row = next(iter(rows.items()))
    if not all(map(is_number, first_row[index_count : index_count + 3])):
        raise ValueError(
            f"line {first_index + 1} does not begin with three coordinates; "
            "add a line that names the columns, with x, y and z among them"
        )
    for index, row in rows.items():
        if separator == "," and any(map(is_number, row[len(first_row) :])):
            raise ValueError(f"line {index + 1} has more values than line {first_index + 1}")
    columns = [c for c in range(index_count, len(first_row)) if is_number(first_row[c])]
    return Layout(separator, first_index, max(map(len, rows.values())), columns, has_names=False)
