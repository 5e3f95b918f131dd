"""The size limits of mesh and cloud files. Readers check them before they allocate."""

from pathlib import Path

from vapgn.errors import check_declared_count, check_limit

MAX_FACES = 50_000_000
MAX_MESH_BYTES = 8 * 2**30
_MAX_POINTS_PER_BYTE = 100  # higher than any compression reaches


def check_face_count(face_count: int) -> None:
    check_limit(face_count, MAX_FACES, "faces")


def check_compressed_point_count(point_count: int, path: Path) -> None:
    check_declared_count(point_count, _MAX_POINTS_PER_BYTE * path.stat().st_size, "points")
