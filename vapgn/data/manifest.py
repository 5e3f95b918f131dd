"""A manifest.csv, which gives each mesh its split or group, and perhaps its class."""

import csv
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from vapgn.config import SPLITS, Split
from vapgn.errors import UserError

MANIFEST = "manifest.csv"
SPLIT_NAMES: dict[str, Split] = {"valid": "val", "validation": "val", **{s: s for s in SPLITS}}


class Entry(NamedTuple):
    file: str  # relative to the manifest
    category: str  # may be empty
    splits: tuple[Split, ...]  # all three if the manifest gives none
    group: str  # may be empty


def read_manifest(path: Path) -> list[Entry]:
    """The header is the first line with `file` and `split` or `group`. It shows the separator."""
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8; save it as CSV UTF-8") from error
    for start, line in enumerate(lines):  # noqa: B007
        separator = re.search(r"[,;\t|]|$", line.strip(" \r\n"))[0] or ","  # type: ignore[index]
        header = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=separator))]
        if "file" in header and {"split", "group"} & set(header):
            break
    else:
        raise UserError(f"{path} has no header line with the columns 'file' and 'split' or 'group'")

    entries = []
    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
    for cells in reader:
        row = defaultdict(str, zip(header, map(str.strip, cells), strict=False))
        if not any(row.values()):
            continue
        location, file = (
            f"{path}, line {start + 1 + reader.line_num}",
            row["file"].replace("\\", "/"),
        )
        if row["split"] and row["split"].lower() not in SPLIT_NAMES:
            raise UserError(f"{location}: the split is {row['split']!r}, not train, val or test")
        if not (path.parent / file).is_file():
            raise UserError(f"{location}: there is no file {file!r}")
        splits = (SPLIT_NAMES[row["split"].lower()],) if row["split"] else SPLITS
        entries.append(Entry(file, row["category"], splits, row["group"]))
    if not entries:
        raise UserError(f"{path} lists no files")
    return entries
