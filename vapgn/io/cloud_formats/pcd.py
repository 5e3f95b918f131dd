"""Reads the Point Cloud Library's PCD files, versions .5 to 0.7."""

from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from vapgn.errors import check_declared_count
from vapgn.geometry.cloud import Cloud
from vapgn.io.columns import create_cloud_from_fields
from vapgn.io.limits import check_compressed_point_count
from vapgn.io.parsing import parse_rows, remove_comments, split_lines

_MAX_HEADER_LINES = 1000
_PADDING = "_"
_TYPES = {"f4", "f8", *(kind + size for kind in "iu" for size in "1248")}


class _Field(NamedTuple):
    name: str
    dtype: np.dtype
    value_count: int

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.value_count


def read_pcd(path: Path) -> Cloud:
    with path.open("rb") as file:
        header = _read_header(file)
        body = file.read()
    fields = _parse_fields(header)
    if "points" in header:
        point_count = int(header["points"][0])
    elif "width" in header:
        point_count = int(header["width"][0]) * int(header.get("height", [1])[0])
    else:
        raise ValueError("its header has neither POINTS nor WIDTH")
    if point_count < 1:
        raise ValueError("it has no points")
    check_compressed_point_count(point_count, path)
    if not (decode := _DECODERS.get(header["data"][0])):
        raise ValueError(
            f"its DATA is {header['data'][0][:20]!r}, not one of {', '.join(_DECODERS)}"
        )
    return create_cloud_from_fields(decode(body, fields, point_count))


def _read_header(file: BinaryIO) -> dict[str, list[str]]:
    """Each line's lower-case values by keyword, up to DATA."""
    header = {}
    for line in islice(file, _MAX_HEADER_LINES):
        match line.decode("utf-8-sig", "replace").lower().partition("#")[0].split():
            case [keyword, *values] if values:
                header[keyword] = values
        if "data" in header:
            return header
    raise ValueError("it has no PCD header that ends with a DATA line")


def _parse_fields(header: dict[str, list[str]]) -> list[_Field]:
    """Early versions have COLUMNS for FIELDS, and may omit SIZE, TYPE and COUNT."""
    names = header.get("fields") or header.get("columns", [])
    sizes, kinds, counts = (
        header.get(keyword, [default] * len(names))
        for keyword, default in (("size", "4"), ("type", "f"), ("count", "1"))
    )
    if not names or not len(names) == len(sizes) == len(kinds) == len(counts):
        raise ValueError("its header's FIELDS, SIZE, TYPE and COUNT do not list the same fields")
    fields = []
    for name, size, kind, count in zip(names, sizes, kinds, counts, strict=True):
        if kind + size not in _TYPES or not count.isdecimal():
            raise ValueError(f"its field {name} has TYPE {kind}, SIZE {size} and COUNT {count}")
        fields.append(_Field(name, np.dtype(f"<{kind}{size}"), int(count)))
    return [field for field in fields if field.value_count]


def _decode_text(body: bytes, fields: list[_Field], point_count: int) -> dict[str, np.ndarray]:
    """Parses to float64, since the text may have more digits than its declared type."""
    lines = split_lines(remove_comments(body))
    check_declared_count(point_count, len(lines), "points")
    rows = parse_rows(lines, 1, "point")
    value_count = sum(field.value_count for field in fields)
    if (rows.lengths < value_count).all():  # writers may omit the padding
        fields = [field for field in fields if field.name != _PADDING]
    starts = np.cumsum([0, *(field.value_count for field in fields)])
    if (is_invalid := rows.lengths != starts[-1]).any():
        raise ValueError(f"point {is_invalid.argmax() + 1} does not have {starts[-1]} values")
    table = rows.values.reshape(-1, starts[-1])
    return {field.name: table[:, start] for field, start in zip(fields, starts, strict=False)}


def _decode_binary(body: bytes, fields: list[_Field], point_count: int) -> dict[str, np.ndarray]:
    offsets = np.cumsum([0, *(field.size for field in fields)])
    check_declared_count(point_count, len(body) // offsets[-1], "points")
    return {
        field.name: np.ndarray(point_count, field.dtype, body, offset, strides=offsets[-1])
        for field, offset in zip(fields, offsets, strict=False)
    }


def _decode_compressed(
    body: bytes, fields: list[_Field], point_count: int
) -> dict[str, np.ndarray]:
    """The LZF stream holds all values of the first field, then all of the second, and so on."""
    import lzf

    compressed_size, size = (int.from_bytes(body[i : i + 4], "little") for i in (0, 4))
    check_declared_count(compressed_size, len(body) - 8, "bytes")
    if size < point_count * sum(field.size for field in fields):  # PCL omits the padding
        fields = [field for field in fields if field.name != _PADDING]
    offsets = point_count * np.cumsum([0, *(field.size for field in fields)])
    if size != offsets[-1]:
        raise ValueError(
            f"its header declares {offsets[-1]:,} bytes of points, but it has {size:,}"
        )
    content = lzf.decompress(body[8 : 8 + compressed_size], size) or b""
    check_declared_count(size, len(content), "bytes")
    return {
        field.name: np.ndarray(point_count, field.dtype, content, offset, strides=field.size)
        for field, offset in zip(fields, offsets, strict=False)
    }


_DECODERS = {
    "ascii": _decode_text,
    "binary": _decode_binary,
    "binary_compressed": _decode_compressed,
    "binaryscompressed": _decode_compressed,  # as pypcd4 can write it
}
