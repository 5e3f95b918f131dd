"""Identifies the coordinates and normals among a table's columns, by name or by position."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from vapgn.geometry.cloud import Cloud

MAX_UNNAMED_COLUMNS = 12  # coordinates, normals, colour, intensity and labels
_MIN_ROWS_PER_COLUMN = 10  # of a wider table, to tell a cloud with features from a raster
_MIN_INDEX_LENGTH = 5  # fewer consecutive integers may be coordinates by chance

# Templates for normalized names. In each, {0} is an axis's letter and {1} is its index.
_POINT_TEMPLATES = (
    "{0}",
    "(p|pos|position|points?|coords?|coordinates?|loc|location|vertex) ?{0}",
    "{0} ?(m|cm|mm|ft|pos|position|coord|coordinate)",
    "(points?|position|coords?|coordinates?) {1}",
)
_NORMAL_TEMPLATES = "(n|normals?) ?{0}", "normals? {1}"
_SURVEY_NAMES = "easting|east|e", "northing|north|n", "elevation|elev|height|altitude|alt|h"

# For each axis, patterns in order of priority: in "x y z height", z is the coordinate.
_POINT_PATTERNS = [
    [*(t.format(axis, i) for t in _POINT_TEMPLATES), *_SURVEY_NAMES[i].split("|")]
    for i, axis in enumerate("xyz")
]
_NORMAL_PATTERNS = [[t.format(axis, i) for t in _NORMAL_TEMPLATES] for i, axis in enumerate("xyz")]


def normalize_name(name: str) -> str:
    """Lower-case words without punctuation or a unit: `//Pos_X (m)` becomes `pos x`."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=.)[(\[]\D*[)\]]", "", name.lower())).strip()


def find_point_columns(names: Sequence[str]) -> list[int | None]:
    """The index in `names` of each of x, y and z, if it is there."""
    return _find_columns(names, _POINT_PATTERNS)


def find_normal_columns(names: Sequence[str]) -> list[int]:
    """The indices in `names` of a normal's components, or no indices if any is absent."""
    columns = [column for column in _find_columns(names, _NORMAL_PATTERNS) if column is not None]
    return columns if len(columns) == 3 else []


def _find_columns(names: Sequence[str], patterns: list[list[str]]) -> list[int | None]:
    names = [normalize_name(name) for name in names]
    return [
        next((i for p in axis for i, name in enumerate(names) if re.fullmatch(p, name)), None)
        for axis in patterns
    ]


def create_cloud_from_fields(fields: Mapping[str, np.ndarray]) -> Cloud:
    """`fields` maps each column's name to its values."""
    names = list(fields)
    point_columns = [column for column in find_point_columns(names) if column is not None]
    if len(point_columns) < 3:
        raise ValueError(f"its points have no x, y and z among their fields: {', '.join(names)}")
    points, normals = (
        np.stack([np.ravel(fields[names[c]]) for c in columns], 1) if columns else None
        for columns in (point_columns, find_normal_columns(names))
    )
    assert points is not None
    return Cloud(points, normals)


def create_cloud_from_table(table: np.ndarray) -> Cloud:
    """The first three of a table's unnamed columns, and any later three that are unit vectors."""
    # With normals in columns 3 to 5, the coordinates can only be columns 0 to 2.
    if table.shape[1] > 3 and _is_row_index(table[:, 0]) and not _are_unit_vectors(table[:, 3:6]):
        raise ValueError(
            "its first column counts the rows, so it may be an index and not x; "
            "remove it, or name the columns x, y and z"
        )
    starts = range(3, table.shape[1] - 2) if table.shape[1] <= MAX_UNNAMED_COLUMNS else [3]
    candidates = (table[:, start : start + 3] for start in starts)
    return Cloud(table[:, :3], next(filter(_are_unit_vectors, candidates), None))


def check_table_shape(shape: tuple[int, ...]) -> None:
    """Refuses unnamed values whose last two dimensions are not plausibly (points, columns)."""
    if len(shape) < 2 or shape[-1] < 3:
        raise ValueError(f"its shape is {shape}, not (points, 3 or more)")
    row_count, column_count = shape[-2:]
    if row_count == 3 and column_count > 3:
        raise ValueError(f"its shape {shape} looks transposed; save it with one point in each row")
    if column_count > MAX_UNNAMED_COLUMNS and row_count < _MIN_ROWS_PER_COLUMN * column_count:
        raise ValueError(
            f"its shape {shape} looks like a depth image, a raster or a transposed cloud; "
            "save x, y and z with one point in each row"
        )


def _is_row_index(values: np.ndarray) -> bool:
    return len(values) >= _MIN_INDEX_LENGTH and values[0] % 1 == 0 and (np.diff(values) == 1).all()


def _are_unit_vectors(vectors: np.ndarray) -> bool:
    """Ignores zero and NaN rows, which stand for normals that could not be estimated."""
    if vectors.shape[1] != 3:
        return False
    lengths = np.linalg.norm(vectors.astype(np.float64), axis=1)
    lengths = lengths[lengths > 0]
    return len(lengths) > len(vectors) / 100 and bool((np.abs(lengths - 1) < 0.02).all())
