"""How far one cloud or mesh is from another, or each in one directory from its reference."""

from collections.abc import Iterable
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from vapgn.comparison.metrics import Direction
from vapgn.comparison.pair import score_pair
from vapgn.config import CompareConfig, check_worker_count
from vapgn.console import print_status
from vapgn.errors import UserError
from vapgn.io.clouds import read_geometry
from vapgn.io.mesh_formats.ply import write_ply
from vapgn.io.spreadsheet import check_csv_path, write_csv
from vapgn.viz.tables import flatten_scores


def compare(
    a: Path,
    b: Path,
    config: CompareConfig | None = None,
    ply: Path | None = None,
    picture: Path | None = None,
    csv: Path | None = None,
    workers: int | None = None,
) -> dict[str, Any]:
    """Scores the prediction `a` against the reference `b`. See docs/compare.md for the keys.

    Args:
        a: A cloud or mesh file, or a directory of them.
        b: A file if `a` is one, and otherwise a directory.
        config: The protocol.
        ply: For two files: gets a's points, coloured by their distance from `b`.
        picture: For two files: gets a plot of both, coloured by their distance from the other.
        csv: Gets a row for each shape.
        workers: For two directories: the number of processes. By default, one for each core.
    """
    config = config or CompareConfig()
    check_worker_count(workers)
    if csv:
        check_csv_path(csv)
    if a.is_dir() != b.is_dir():
        directory, other = (a, b) if a.is_dir() else (b, a)
        raise UserError(f"{directory} is a directory but {other} is not; give two of one kind")
    if a.is_dir():
        if ply or picture:
            raise UserError("--ply and --picture need two files, not two directories")
        results = _compare_directories(a, b, config, csv, workers)
        records = results["shapes"]
    else:
        _check_outputs([ply, picture, csv], [a, b])
        results = _compare_files(a, b, config, ply, picture)
        records = [{"name": b.name} | results]
    if csv:
        write_csv(csv, [flatten_scores(record, config.thresholds) for record in records])
    return results | {"version": metadata.version("vapgn"), "settings": asdict(config)}


def _check_outputs(outputs: Iterable[Path | None], inputs: list[Path]) -> None:
    for output in filter(None, outputs):
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise UserError(f"{output} is one of the inputs; write to another file")


def _compare_directories(
    a: Path, b: Path, config: CompareConfig, csv: Path | None, workers: int | None
) -> dict[str, Any]:
    from vapgn.comparison.batch import score_files, summarize_records
    from vapgn.comparison.pairing import pair_files

    pairs, unpaired = pair_files(a, b)
    _check_outputs([csv], [p for pair in pairs for p in (pair.prediction, pair.reference) if p])
    if unpaired:
        print_status(
            f"Ignoring {len(unpaired)} files of {a} that have no reference, such as {unpaired[0]}"
        )
    records = score_files(pairs, config, workers)
    return summarize_records(records) | {"shapes": records, "unpaired": unpaired}


def _compare_files(
    a: Path, b: Path, config: CompareConfig, ply: Path | None, picture: Path | None
) -> dict[str, Any]:
    if picture and picture.suffix.lower() not in (".png", ".jpg", ".jpeg", ".pdf", ".svg"):
        raise UserError(f"{picture} must end in .png, .jpg, .pdf or .svg")
    prediction, reference = read_geometry(a), read_geometry(b)
    for path, shape in (a, prediction), (b, reference):
        for warning in shape.warnings:
            print_status(f"{path}: {warning}")
    scores, directions = score_pair(prediction, reference, config)
    if ply or picture:
        _draw_errors(directions, (a.name, b.name), ply, picture)
    return scores


def _draw_errors(
    directions: list[Direction], names: tuple[str, str], ply: Path | None, picture: Path | None
) -> None:
    from vapgn.viz.plots import create_error_color_scale, save_error_plot

    clouds = [direction.points for direction in directions]
    errors = [direction.distances for direction in directions]
    scale = create_error_color_scale(np.concatenate(errors))
    for output in filter(None, [ply, picture]):
        output.parent.mkdir(parents=True, exist_ok=True)
    if ply:
        red, green, blue, _ = scale.to_rgba(errors[0], bytes=True).T
        write_ply(ply, clouds[0], red=red, green=green, blue=blue, error=errors[0])
    if picture:
        save_error_plot(picture, names, clouds, errors, scale)
