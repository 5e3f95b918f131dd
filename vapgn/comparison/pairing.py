"""Pairs the files of two directories by their relative paths without suffix."""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

from vapgn.data.manifest import MANIFEST
from vapgn.errors import UserError
from vapgn.io.clouds import GEOMETRY_SUFFIXES
from vapgn.io.files import list_files_recursively


class FilePair(NamedTuple):
    name: str  # the reference's path, relative to its directory
    category: str  # the first directory of that path, or "." if it has none
    prediction: Path | None
    reference: Path


def pair_files(a: Path, b: Path) -> tuple[list[FilePair], list[str]]:
    """A pair for each reference in `b`, and the names of the files in `a` without a reference."""
    predictions, references = _find_shapes(a), _find_shapes(b)
    if predictions.keys().isdisjoint(references):
        raise UserError(
            f"no file in {a}, such as {min(predictions.values())}, has the relative path "
            f"without suffix of a file in {b}, such as {min(references.values())}"
        )
    pairs = [
        FilePair(
            name=str(file),
            category=next(iter(file.parent.parts), "."),
            prediction=a / predictions[key] if key in predictions else None,
            reference=b / file,
        )
        for key, file in references.items()
    ]
    return pairs, [str(file) for key, file in predictions.items() if key not in references]


def _find_shapes(directory: Path) -> dict[PurePosixPath, PurePosixPath]:
    """Each cloud or mesh file's relative path, by that path without its suffix."""
    files: dict[PurePosixPath, PurePosixPath] = {}
    for file in list_files_recursively(directory):
        if file.suffix.lower() not in GEOMETRY_SUFFIXES or file.name.lower() == MANIFEST:
            continue
        if (other := files.setdefault(file.with_suffix(""), file)) != file:
            raise UserError(
                f"{directory} has both {other} and {file}; keep one file for each shape in it"
            )
    if not files:
        raise UserError(f"{directory} holds no cloud or mesh ({', '.join(GEOMETRY_SUFFIXES)})")
    return files
