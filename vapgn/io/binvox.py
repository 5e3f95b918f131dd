"""Reads binvox files: a text header, then run-length encoded (value, count) bytes."""

import math
import re
from pathlib import Path

import numpy as np

from vapgn.errors import UserError

MAX_GRID_SIDE = 1024
_HEADER = re.compile(rb"#binvox 1\s+((?:[^\n]*\n){1,32}?)data\r?\n")
_DIM = re.compile(rb"^dim +(\d{1,4}) +(\d{1,4}) +(\d{1,4})\s*$", re.MULTILINE)


def read_binvox(path: Path) -> np.ndarray:
    """A bool grid indexed [x, y, z].

    `translate` and `scale` are not used: ShapeNetVox32's do not describe its grids, whose shapes
    are centred.
    """
    content = path.read_bytes()
    header = _HEADER.match(content[:4096])
    if not header or not (dim := _DIM.search(header[1])):
        raise UserError(f"{path} is not a binvox file: it needs the lines #binvox 1, dim and data")
    runs = np.frombuffer(content, np.uint8)[header.end() :]
    values, counts = runs[0::2], runs[1::2]
    sides, voxel_count = [int(side) for side in dim.groups()], int(counts.sum())
    if max(sides) > MAX_GRID_SIDE:
        raise UserError(
            f"{path} has a side of {max(sides)} voxels, and the limit is {MAX_GRID_SIDE}"
        )
    if len(runs) % 2 or voxel_count != math.prod(sides):
        raise UserError(f"{path} is damaged: it holds {voxel_count} of {math.prod(sides)} voxels")
    return np.repeat(values != 0, counts).reshape(sides).transpose(0, 2, 1)
