"""Creates, extends and fills a store. A kill at any point leaves every finished shape intact."""

import io
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from vapgn.config import PrepareConfig
from vapgn.data.arrays import ArrayFile
from vapgn.data.store import FORMAT, INDEX, Sample, Shape, Status, Store, get_array_layouts
from vapgn.errors import UserError, wrap_write_errors
from vapgn.io.files import list_visible_files, write_atomically
from vapgn.io.strict_json import format_json


@dataclass(frozen=True)
class RowWriter:
    """The part of a store that a worker process needs to fill it."""

    files: dict[str, ArrayFile]

    def write_shape(self, row: int, sample: Sample, descriptor: np.ndarray) -> None:
        """The status is written last, once the data is on disk."""
        self.files["images"].write(row, sample.images)
        self.files["points"].write(row, sample.points)
        self.files["voxels"].write(row, np.packbits(sample.voxels))
        self.files["cameras"].write(row, sample.cameras)
        self.write_descriptor(row, descriptor)
        self.files["status"].write(row, np.array(Status.READY))

    def write_descriptor(self, row: int, descriptor: np.ndarray) -> None:
        self.files["descriptors"].write(row, descriptor)

    def mark_broken(self, row: int) -> None:
        self.files["status"].write(row, np.array(Status.BROKEN))


def create_store(directory: Path, shapes: Sequence[Shape], config: PrepareConfig) -> Store:
    """A store of pending `shapes` in an empty `directory`."""
    # The marker shows that the arrays can be overwritten, if creating them was interrupted.
    marker = directory / ".creating"
    if list_visible_files(directory) and not marker.exists():
        raise UserError(f"{directory} is not empty; choose a new directory")
    directory.mkdir(parents=True, exist_ok=True)
    marker.touch()
    for name, (dtype, shape) in get_array_layouts(len(shapes), config).items():
        np.lib.format.open_memmap(directory / f"{name}.npy", "w+", dtype, shape)
    _write_index(directory, config, shapes, [], {})
    marker.unlink()
    return Store(directory)


def update_store(store: Store, shapes: Sequence[Shape], seeded_rows: Sequence[int] = ()) -> Store:
    """Replaces the list of shapes. The existing ones keep their rows, and new ones are pending.

    The arrays grow first. Their extra rows are ignored until the index is replaced, atomically.
    """
    for name, (dtype, shape) in get_array_layouts(len(shapes), store.config).items():
        path = store.directory / f"{name}.npy"
        if name not in store.files:
            with write_atomically(path) as temporary:
                np.lib.format.open_memmap(temporary, "w+", dtype, shape)
        elif store.files[name].shape != shape:
            _resize_array(store.files[name], shape)
    if shapes != store.shapes:
        seeded_rows = sorted({*store.seeded_rows, *seeded_rows})
        _write_index(store.directory, store.config, shapes, seeded_rows, store.versions)
    return Store(store.directory)


def _resize_array(array: ArrayFile, shape: tuple[int, ...]) -> None:
    """In place: a .npy header has padding for a longer first axis. The file never shrinks."""
    header = io.BytesIO()
    fields = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    if header.tell() != array.offset:
        raise UserError(f"{array.path} has no room in its header; choose a new directory")
    size = array.offset + array.dtype.itemsize * math.prod(shape)
    with wrap_write_errors(array.path), array.path.open("r+b", buffering=0) as file:
        file.truncate(max(size, array.path.stat().st_size))
        os.fsync(file.fileno())
        file.write(header.getvalue())
        os.fsync(file.fileno())


def _write_index(
    directory: Path,
    config: PrepareConfig,
    shapes: Sequence[Shape],
    seeded_rows: Sequence[int],
    previous_versions: dict[str, int],
) -> None:
    index = {
        "format": FORMAT,
        "config": asdict(config),
        "shapes": [[shape.name, shape.category, shape.split] for shape in shapes],
        "seeded": seeded_rows,
        "previous": previous_versions,
    }
    with write_atomically(directory / INDEX) as temporary:
        temporary.write_text(format_json(index))
