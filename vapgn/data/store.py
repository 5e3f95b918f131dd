"""Prepared data: memory-mapped arrays with a row for each shape. See docs/data.md."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vapgn.config import GRID, PrepareConfig, Split
from vapgn.data.arrays import ArrayFile
from vapgn.data.identity import DESCRIPTOR_SIZE, make_identities
from vapgn.errors import UserError

FORMAT = 1
INDEX = "store.json"


@dataclass(frozen=True)
class Shape:
    name: str  # its file or directory, relative to the source
    category: str
    split: Split | None  # None if it depends on geometry that has not been read


class Sample(NamedTuple):
    images: np.ndarray  # (views, size, size, 3) uint8
    points: np.ndarray  # (points, 3), in random order, so that any slice covers the shape
    voxels: np.ndarray  # (GRID, GRID, GRID) bool
    cameras: np.ndarray  # (views, 2 or 3): azimuth, elevation and any field of view, or NaN


class Status(IntEnum):
    PENDING = 0
    READY = 1
    BROKEN = 2


def get_array_layouts(
    shape_count: int, config: PrepareConfig
) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The dtype and shape of each array file."""
    return {
        "images": ("u1", (shape_count, config.views, config.image_size, config.image_size, 3)),
        "points": ("<f2", (shape_count, config.points, 3)),
        "voxels": ("u1", (shape_count, GRID**3 // 8)),
        "cameras": ("<f4", (shape_count, config.views, 3 if config.varied_views else 2)),
        "status": ("u1", (shape_count,)),
        "descriptors": ("<f4", (shape_count, DESCRIPTOR_SIZE)),
    }


def _to_immutable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


class Store:
    """Opening a store reads only its index, whatever its size."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        path = directory / INDEX
        if not path.is_file():
            raise UserError(
                f"{directory} is not prepared data: it has no {INDEX}; see vapgn prepare"
            )
        try:
            text = path.read_bytes()
            index, self.fingerprint = json.loads(text), hashlib.sha256(text).hexdigest()
            if index["format"] != FORMAT:
                raise UserError(f"{path} has format {index['format']}; it needs a newer vapgn")
            fields = index["config"].items()
            self.config = PrepareConfig(**{k: _to_immutable(value) for k, value in fields})
            self.shapes = [Shape(*labels) for labels in index["shapes"]]
            self.seeded_rows: list[int] = index.get("seeded", [])
            """The rows that the seed could have put in the train split."""
            self.versions: dict[str, int] = index.get("previous", {}) | {
                self.fingerprint: len(self.shapes)
            }
            """The shape count under each fingerprint that this store has had."""
            self.files: dict[str, ArrayFile] = {}
            arrays = {}
            for name, (dtype, shape) in get_array_layouts(len(self.shapes), self.config).items():
                path = directory / f"{name}.npy"
                if name == "descriptors" and not path.exists():  # version 0.1.0 wrote none
                    arrays[name] = np.zeros(shape, dtype)
                    continue
                array = np.load(path, mmap_mode="r")
                self.files[name] = ArrayFile.from_memmap(path, array)
                arrays[name] = array[: len(self.shapes)]  # an interrupted update leaves more rows
                if (array.dtype, arrays[name].shape) != (dtype, shape):
                    raise ValueError(f"it holds {array.shape} where {INDEX} describes {shape}")
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} was not written by vapgn prepare") from error
        except (OSError, EOFError, ValueError) as error:
            raise UserError(f"{path} is damaged: {error}") from error
        self.images, self.points, _, self.cameras, self.status, self.descriptors = arrays.values()

    def rows(self, split: Split) -> np.ndarray:
        """The rows of the prepared shapes in `split`."""
        splits = np.array([shape.split or "" for shape in self.shapes])
        is_ready = self.status == Status.READY
        if (self.status == Status.PENDING).any() or (splits[is_ready] == "").any():
            raise UserError(
                f"{self.directory} is unfinished; run the same vapgn prepare to finish it"
            )
        return np.flatnonzero(is_ready & (splits == split))

    def interleave_by_class(self, rows: np.ndarray) -> np.ndarray:
        """The same rows, reordered: the first of each class, then the second, and so on."""
        counters: dict[str, Iterator[int]] = defaultdict(count)
        ranks = [next(counters[self.shapes[row].category]) for row in rows]
        return rows[np.argsort(ranks, kind="stable")]

    def voxels(self, rows: np.ndarray) -> np.ndarray:
        bits = np.unpackbits(self._read_packed_voxels(rows), axis=1)
        return bits.view(bool).reshape(-1, GRID, GRID, GRID)

    def read_identities(self, rows: np.ndarray) -> np.ndarray:
        """The keys that recognize these shapes in any store: see `make_identities`."""
        return make_identities(self.descriptors[rows], self._read_packed_voxels(rows))

    def _read_packed_voxels(self, rows: np.ndarray) -> np.ndarray:
        return self.files["voxels"].read(rows, np.zeros_like(rows), GRID**3 // 8)

    def read(self, rows: np.ndarray, views: np.ndarray, starts: np.ndarray, points: int) -> Sample:
        """For each row: one view and its camera, a slice of its points, and its voxels."""
        images, cameras = (self.files[n].read(rows, views, 1)[:, 0] for n in ("images", "cameras"))
        point_slices = self.files["points"].read(rows, starts, points)
        return Sample(images, point_slices, self.voxels(rows), cameras)
