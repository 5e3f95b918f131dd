"""Reads clouds from NumPy's NPY and NPZ files."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from vapgn.errors import check_declared_count
from vapgn.geometry.cloud import Cloud
from vapgn.io.columns import check_table_shape, create_cloud_from_fields, create_cloud_from_table


def read_npy(path: Path) -> Cloud:
    with path.open("rb") as file:
        return _create_cloud(_read_array(file, path.stat().st_size))


def read_npz(path: Path) -> Cloud:
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

        def read_member(name: str) -> np.ndarray:
            return _read_array(archive.open(members[name]), members[name].file_size)

        names = [name for name in members if name in ("points", "xyz")] or list(members)
        if len(names) != 1:
            raise ValueError(f"it holds {', '.join(names)}; name the cloud 'points'")
        cloud = _create_cloud(read_member(names[0]))
        if "normals" not in members:
            return cloud
        normals = read_member("normals")
    if normals.shape[-1:] != (3,) or normals.size != cloud.points.size:
        raise ValueError(f"its normals have shape {normals.shape}, not {cloud.points.shape}")
    return cloud._replace(normals=normals.reshape(-1, 3))


def _read_array(file: IO[bytes], file_size: int) -> np.ndarray:
    is_version_1 = npy_format.read_magic(file) == (1, 0)
    read_header = (
        npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
    )
    shape, _, dtype = read_header(file)
    if not dtype.names and dtype.kind not in "iuf":
        raise ValueError(f"its dtype is {dtype}, not an integer or floating-point type")
    check_declared_count(math.prod(shape) * dtype.itemsize, file_size - file.tell(), "bytes")
    file.seek(0)
    return npy_format.read_array(file)


def _create_cloud(array: np.ndarray) -> Cloud:
    if array.dtype.names:
        point_shape = array.shape
        cloud = create_cloud_from_fields({name: array[name] for name in array.dtype.names})
    else:
        check_table_shape(array.shape)
        point_shape = array.shape[:-1]
        cloud = create_cloud_from_table(array.reshape(-1, array.shape[-1]))
    if sum(size > 1 for size in point_shape) < 2:
        return cloud
    warning = (
        f"its shape {array.shape} is read as one cloud of {len(cloud.points)} points; "
        "if it is a batch, save each cloud to its own file"
    )
    return cloud._replace(warnings=(warning,))
