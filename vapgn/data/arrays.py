"""A .npy file with a row for each shape, which several processes may write concurrently."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vapgn.errors import wrap_write_errors


@dataclass(frozen=True)
class ArrayFile:
    path: Path
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def from_memmap(cls, path: Path, mapped: np.memmap) -> "ArrayFile":
        return cls(path, mapped.offset, mapped.dtype, mapped.shape, mapped.strides)

    def write(self, row: int, value: np.ndarray) -> None:
        """Avoids the memory map, through which a full disk causes SIGBUS and not an exception."""
        with wrap_write_errors(self.path), self.path.open("r+b") as file:
            file.seek(self.offset + row * self.strides[0])
            file.write(value.astype(self.dtype).reshape(self.shape[1:]).tobytes())
            file.flush()
            os.fsync(file.fileno())

    def read(self, rows: np.ndarray, starts: Sequence[int] | np.ndarray, count: int) -> np.ndarray:
        """`array[row, start : start + count]` for each row and start.

        Avoids the memory map, whose pages would accumulate in this process's resident memory.
        """
        slices = np.empty((len(rows), count, *self.shape[2:]), self.dtype)
        with self.path.open("rb", buffering=0) as file:
            for output, row, start in zip(slices, rows, starts, strict=True):
                file.seek(self.offset + int(row) * self.strides[0] + int(start) * self.strides[1])
                if file.readinto(output.data) != output.nbytes:
                    raise OSError(f"{self.path} is damaged: it ends within row {row}")
        return slices
