"""Parsing steps that several formats share."""

import codecs
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vapgn.geometry.polygons import expand_ranges, triangulate_polygons

# As Microsoft's C library and spreadsheets print them. Most would otherwise start a comment.
_NON_FINITE_SPELLING = re.compile(
    rb"-?1\.#[A-Z]+\d*|-?nan\(\w*\)|#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)"
)


class RaggedArray(NamedTuple):
    """Rows of varying length."""

    values: np.ndarray  # all rows, concatenated
    lengths: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    def get_columns(self, start: int, count: int, default: float = np.nan) -> np.ndarray:
        """(rows, `count`) values from column `start` on. A row that is too short gets `default`."""
        columns = np.full((len(self.lengths), count), default, np.float64)
        is_complete = self.lengths >= start + count
        columns[is_complete] = self.values[
            self.starts[is_complete, None] + start + np.arange(count)
        ]
        return columns

    def slice_rows(self, starts: np.ndarray | int, lengths: np.ndarray) -> "RaggedArray":
        """`row[start : start + length]` for each row."""
        return RaggedArray(self.values[expand_ranges(self.starts + starts, lengths)[1]], lengths)


def normalize_nans(content: bytes) -> bytes:
    """Replaces spellings such as `-1.#IND` and `#DIV/0!` with `nan`."""
    if b"#" not in content and b"(" not in content:  # a search for one byte is the fastest
        return content
    is_affected = re.search(rb"#[A-Z]", content) or b"nan(" in content  # far faster than `sub`
    return _NON_FINITE_SPELLING.sub(b"nan", content) if is_affected else content


def remove_comments(content: bytes) -> bytes:
    return re.sub(rb"#[^\r\n]*", b"", normalize_nans(content))


def split_lines(content: bytes) -> list[bytes]:
    """The non-blank lines, without a byte-order mark or surrounding whitespace."""
    return list(filter(None, map(bytes.strip, content.removeprefix(codecs.BOM_UTF8).splitlines())))


def parse_numbers(text: bytes) -> np.ndarray:
    """Whitespace-separated numbers as float64, which keeps the digits of map coordinates."""
    chunks, start = [np.empty(0)], 0
    while start < len(text):  # in chunks, since a token takes several times its number's memory
        end = text.find(b"\n", start + 2**20) + 1 or len(text)
        try:
            chunks.append(np.array(text[start:end].split(), np.float64))
        except ValueError as error:
            token = str(error).partition(": b")[2][:80]
            raise ValueError(f"it has the text {token} where a number is expected") from error
        start = end
    return np.concatenate(chunks)


def count_tokens(lines: Sequence[bytes]) -> np.ndarray:
    return np.fromiter(map(len, map(bytes.split, lines)), int, len(lines))


def parse_rows(lines: Sequence[bytes], min_length: int, row_name: str) -> RaggedArray:
    """A row of numbers for each line. `row_name` is for the error about a short one."""
    lengths = count_tokens(lines)
    if (is_short := lengths < min_length).any():
        raise ValueError(f"{row_name} {is_short.argmax() + 1} has fewer than {min_length} values")
    return RaggedArray(parse_numbers(b"\n".join(lines)), lengths)


def gather_rows(table: np.ndarray, indices: np.ndarray, row_name: str) -> np.ndarray:
    """`table[indices]`, for zero-based `indices` that come from a file and may be floats."""
    if not ((indices >= 0) & (indices < len(table)) & (indices == np.floor(indices))).all():
        raise ValueError(f"a face refers to a {row_name} that is not one of its {len(table):,}")
    return np.asarray(table[indices.astype(int)])


class Triangulation(NamedTuple):
    triangles: np.ndarray  # (T, 3, 3) positions
    vertex_indices: np.ndarray  # (T, 3)
    corner_indices: np.ndarray  # (T, 3), into the faces' concatenated corners
    face_indices: np.ndarray  # (T,)


def triangulate_faces(vertices: np.ndarray, faces: RaggedArray) -> Triangulation:
    """Each row of `faces` has a polygon's zero-based indices into `vertices`."""
    corners = gather_rows(vertices, faces.values, "vertex").astype(np.float64, copy=False)
    corner_indices, face_indices = triangulate_polygons(corners, faces.lengths)
    vertex_indices = faces.values[corner_indices].astype(int)
    return Triangulation(corners[corner_indices], vertex_indices, corner_indices, face_indices)


def scale_colors(colors: np.ndarray) -> np.ndarray:
    """Scales to 0..255 from a format that allows either that range or 0..1. NaN is preserved."""
    return colors if (colors > 1.5).any() else colors * 255.0
