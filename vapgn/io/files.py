"""Atomic writes and directory locks, which protect files from crashes and concurrent writers."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from vapgn.errors import UserError, wrap_write_errors


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, then syncs that file and renames it to `path`."""
    temporary = path.with_name(f".{path.name}.partial")
    try:
        with wrap_write_errors(path):
            yield temporary
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def lock_directory(directory: Path, command: str) -> Iterator[None]:
    """Creates `directory` and locks it, until the context exits or the process dies."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        held_lock = FileLock(directory / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"another vapgn {command} is running in {directory}") from error
    with held_lock:
        yield


def list_visible_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*") if not path.name.startswith("."))


def list_files_recursively(directory: Path) -> list[PurePosixPath]:
    """Relative paths. Unlike Path.rglob, it follows links to directories and skips hidden files."""
    found = glob.glob("**", root_dir=directory, recursive=True)  # noqa: PTH207
    return sorted(PurePosixPath(name) for name in found if not (directory / name).is_dir())
