"""Reads LAS and LAZ files with laspy, after checking the counts that it would trust."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from vapgn.errors import check_declared_count
from vapgn.geometry.cloud import Cloud
from vapgn.io.limits import check_compressed_point_count

_COUNTS = struct.Struct("<4s92xII")  # signature, offset of the points, variable-length records
_MIN_RECORD_SIZE = 54  # of a variable-length record
_CHUNKED_COMPRESSORS = 2, 3


def read_las(path: Path) -> Cloud:
    """Excludes the points that are flagged as withheld, which the format defines as deleted."""
    import laspy

    _check_header(path)
    with laspy.open(path, read_evlrs=False) as file:
        point_count = file.header.point_count
        if file.header.are_points_compressed:
            check_compressed_point_count(point_count, path)
            if point_count <= _read_chunk_size(file.header):
                file.laz_backend = laspy.LazBackend.Lazrs  # the parallel one allocates whole chunks
            _check_chunk_table(path, file.header.offset_to_point_data)
        else:
            size = path.stat().st_size - file.header.offset_to_point_data
            check_declared_count(point_count, size // file.header.point_format.size, "points")
        records = file.read_points(point_count)
    check_declared_count(point_count, len(records), "points")
    is_withheld = np.asarray(records.withheld, bool)
    if point_count and is_withheld.all():
        raise ValueError("all its points are flagged as withheld")
    points = np.stack([records.x, records.y, records.z], 1)[~is_withheld]
    return Cloud(points).record_dropped(int(is_withheld.sum()), "withheld points")


def _check_header(path: Path) -> None:
    with path.open("rb") as file:
        signature, point_offset, record_count = _COUNTS.unpack(
            file.read(_COUNTS.size).ljust(_COUNTS.size, b"\0")
        )
    if signature != b"LASF":
        raise ValueError("it does not begin with the signature LASF")
    check_declared_count(point_offset, path.stat().st_size, "bytes of header")
    check_declared_count(record_count, point_offset // _MIN_RECORD_SIZE, "variable-length records")


def _check_chunk_table(path: Path, point_offset: int) -> None:
    """The decompressor aborts the process if it cannot allocate the table that a file declares."""
    file_size = path.stat().st_size
    with path.open("rb") as file:

        def read_integer(offset: int, size: int) -> int:
            file.seek(offset)
            return int.from_bytes(file.read(size), "little")

        table_offset = read_integer(point_offset, 8)
        if table_offset == 2**64 - 1:  # a writer that cannot seek appends the offset
            table_offset = read_integer(file_size - 8, 8)
        check_declared_count(table_offset + 8, file_size, "bytes")
        check_declared_count(read_integer(table_offset + 4, 4), file_size, "compressed chunks")


def _read_chunk_size(header: Any) -> int:
    """The points per chunk. Refuses a LASzip record on which the decompressor would panic."""
    import lazrs

    if not (records := header.vlrs.get("LasZipVlr")):
        raise ValueError("it is compressed, but has no LASzip record")
    compressor = int.from_bytes(records[0].record_data[:2], "little")
    if compressor not in _CHUNKED_COMPRESSORS:
        raise ValueError(
            f"its LASzip compressor is type {compressor}, and only the chunked types 2 and 3 are "
            "supported; compress it again with a current LASzip"
        )
    record = lazrs.LazVlr(records[0].record_data)
    if record.item_size() != header.point_format.size:
        raise ValueError("its LASzip record does not match its point format")
    return 0 if record.uses_variable_size_chunks() else int(record.chunk_size())
