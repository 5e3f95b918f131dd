"""Reads STL files, in text or binary."""

import re
from pathlib import Path

import numpy as np

from vapgn.errors import check_declared_count
from vapgn.geometry.mesh import Mesh, create_mesh
from vapgn.io.limits import check_face_count
from vapgn.io.parsing import normalize_nans, parse_rows

_HEADER_SIZE = 84
_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(path: Path) -> Mesh:
    content = path.read_bytes()
    # A binary file's header may begin with "solid" too.
    is_text = b"\0" not in content[:1000] and b"facet" in content[:1000].lower()
    return create_mesh(
        _parse_text(normalize_nans(content).lower()) if is_text else _parse_binary(content)
    )


def _parse_text(content: bytes) -> np.ndarray:
    if b"endsolid" not in content[-1000:]:
        raise ValueError("it is truncated: it does not end with endsolid")
    face_count = content.count(b"endloop")
    check_face_count(face_count)
    content = re.sub(rb"solid[^\r\n]*", b"", content)  # a solid's name may be any text
    lines = re.findall(rb"vertex\s+(\S+\s+\S+\s+\S+)", content)
    if len(lines) != 3 * face_count:
        raise ValueError(f"it has {len(lines):,} vertices for {face_count:,} triangles")
    return parse_rows(lines, 3, "vertex").values.reshape(-1, 3, 3)


def _parse_binary(content: bytes) -> np.ndarray:
    face_count = int.from_bytes(content[80:_HEADER_SIZE], "little")
    record_count, remainder = divmod(len(content) - _HEADER_SIZE, _RECORD.itemsize)
    check_declared_count(face_count, record_count, "faces")
    check_face_count(face_count)
    records = np.frombuffer(content, _RECORD, record_count, _HEADER_SIZE)
    if not remainder and records["corners"][face_count:].any():
        raise ValueError(f"its header declares {face_count:,} faces, but it has {record_count:,}")
    return records["corners"][:face_count]
