"""Errors in the user's input or environment."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# torch has a type only for its CUDA allocator's failures. The rest are plain RuntimeErrors.
_OUT_OF_MEMORY = re.compile(
    "out of memory|DefaultCPUAllocator|bad_alloc|ALLOC(ATION)?_FAILED|Cannot allocate memory"
)


class UserError(Exception):
    """The message says what is wrong and what to do."""


class EmptyGeometryError(UserError):
    """A file holds no usable point or face."""


@contextmanager
def wrap_memory_errors(advice: str = "") -> Iterator[None]:
    """Converts a failed allocation on any device into a UserError that ends with `advice`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        is_typed = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
        if not is_typed and not _OUT_OF_MEMORY.search(str(error)):
            raise
        raise UserError(f"there is not enough memory{advice}") from error


@contextmanager
def wrap_read_errors(path: Path | str) -> Iterator[None]:
    """Converts any exception of a file reader into a UserError that names `path`."""
    try:
        yield
    except (UserError, ModuleNotFoundError):
        raise
    except MemoryError as error:
        raise UserError(f"{path} cannot be read: there is not enough memory") from error
    except Exception as error:
        raise UserError(f"{path} cannot be read: {' '.join(str(error).split())}") from error


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Converts an OSError into a UserError that names `path`, which a full disk's does not."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}") from error


def check_declared_count(declared: int, capacity: int, unit: str) -> None:
    """Raises if a header declares more items than `capacity`, the most that its file can hold."""
    if declared > capacity:
        raise ValueError(f"its header declares {declared:,} {unit}, but it is too short for them")


def check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise ValueError(f"it has {count:,} {unit}, and the limit is {limit:,}")
