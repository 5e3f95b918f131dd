"""Converts a data set into a store of views, surface points and solid voxels."""

import contextlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from vapgn.config import GRID, SPLITS, PrepareConfig, check_worker_count
from vapgn.console import create_progress_bar, print_status
from vapgn.data.identity import match_identities
from vapgn.data.merge import merge_sources
from vapgn.data.samples import MisalignedError, Source, describe_geometry, make_sample
from vapgn.data.sources import find_sources
from vapgn.data.splits import assign_splits
from vapgn.data.store import Status, Store
from vapgn.data.store_writer import RowWriter, update_store
from vapgn.errors import UserError
from vapgn.geometry.mesh import Mesh
from vapgn.io.files import lock_directory

CONTACT_SHEET = "contact-sheet.png"
_SHEET_SHAPE_COUNT = 14
_PROBED_SHAPE_COUNT = 8
# A few ShapeNet models are misaligned with their voxels. Many would mean a wrong coordinate frame.
_MAX_MISALIGNED_FRACTION = 0.25
_MIN_CHECKED_COUNT = 40


def prepare(
    source: Path,
    data: Path,
    config: PrepareConfig | None = None,
    workers: int | None = None,
    meshes: Path | None = None,
) -> Store:
    """Prepares every shape that `data` does not hold yet. A broken one is reported and skipped."""
    config = config or PrepareConfig()
    check_worker_count(workers)
    sources = find_sources(source, config, meshes)
    with lock_directory(data, "prepare"):
        store = merge_sources(
            data, sources, _fit_config(config, sources[:_PROBED_SHAPE_COUNT]), workers
        )
        rows = {shape.name: row for row, shape in enumerate(store.shapes)}
        sources_by_row = dict(sorted((rows[source.name], source) for source in sources))
        _fill_store(store, sources_by_row, workers)
        store = _assign_missing_splits(store, sources_by_row)
    if not (store.status == Status.READY).any():
        raise UserError(f"none of the shapes in {source} could be read")
    _save_contact_sheet(store)
    counts = ", ".join(f"{len(store.rows(split))} {split}" for split in SPLITS)
    skipped_count = int((store.status == Status.BROKEN).sum())
    print_status(
        f"{data} holds {counts} shapes; {skipped_count} were skipped. See {data / CONTACT_SHEET}"
    )
    _report_split_problems(store)
    return store


def _assign_missing_splits(store: Store, sources: dict[int, Source]) -> Store:
    splits = [shape.split for shape in store.shapes]
    is_ready = store.status == Status.READY
    candidates = {
        row: source.splits for row, source in sources.items() if is_ready[row] and not splits[row]
    }
    groups = {row: source.group for row, source in sources.items() if source.group}
    assigned = assign_splits(splits, candidates, store.descriptors, groups, store.config)
    shapes = [replace(s, split=assigned.get(row, s.split)) for row, s in enumerate(store.shapes)]
    return update_store(store, shapes, [row for row in assigned if "train" in candidates[row]])


def _report_split_problems(store: Store) -> None:
    ratios = store.config.split or (1, 1, 1)
    for split, ratio in zip(SPLITS, ratios, strict=True):
        if ratio and not len(store.rows(split)):
            print_status(
                f"The {split} split is empty. To fill it, add meshes and run the same command, or "
                "prepare a new directory with another --seed or --split, or a manifest.csv"
            )
    held_out = store.read_identities(np.r_[store.rows("val"), store.rows("test")])
    if count := match_identities(held_out, store.read_identities(store.rows("train"))).sum():
        print_status(
            f"{count} val or test shapes are copies of train shapes, and will not be scored"
        )


def _fit_config(config: PrepareConfig, sources: list[Source]) -> PrepareConfig:
    """Limits the counts of views and points to what the data set provides."""
    views = max(len(source.list_image_files()) for source in sources) or config.views
    points = 0
    for source in sources:
        with contextlib.suppress(Exception):  # a broken shape is reported when it is prepared
            source_points = source.read_points()
            points = max(points, 0 if source_points is None else len(source_points))
    return replace(
        config, views=min(config.views, views), points=min(config.points, points or config.points)
    )


def _fill_store(store: Store, sources: dict[int, Source], workers: int | None) -> None:
    rows = [row for row in sources if store.status[row] != Status.READY]
    ready_count, misaligned_rows, writer = len(sources) - len(rows), [], RowWriter(store.files)
    results = Parallel(workers or -1, return_as="generator")(
        delayed(_prepare_shape)(sources[row], store.config, writer, row) for row in rows
    )
    with create_progress_bar() as bar:
        tracked_rows = bar.track(rows, description="Preparing")
        for (error, warnings), row in zip(results, tracked_rows, strict=True):
            for warning in warnings:
                print_status(f"{sources[row].name}: {warning}")
            ready_count += error is None
            if error:
                print_status(f"Skipping {sources[row].name}: {error}")
            if isinstance(error, MisalignedError):
                misaligned_rows.append(row)
            elif error:
                writer.mark_broken(row)
            checked_count = ready_count + len(misaligned_rows)
            can_decide = checked_count >= _MIN_CHECKED_COUNT or row == rows[-1]
            if can_decide and len(misaligned_rows) > _MAX_MISALIGNED_FRACTION * checked_count:
                raise UserError(
                    f"points and voxels are not in one frame for {len(misaligned_rows)} of "
                    f"{checked_count} shapes, such as {sources[misaligned_rows[0]].name}; "
                    "check that the files have not been rotated or rescaled"
                )
    for row in misaligned_rows:
        writer.mark_broken(row)


def _prepare_shape(
    source: Source, config: PrepareConfig, writer: RowWriter, row: int
) -> tuple[UserError | None, tuple[str, ...]]:
    """Returns any error and the warnings. It writes the shape, so that none queues in memory."""
    try:
        geometry = source.read_geometry()
        sample = make_sample(source, geometry, config)
    except UserError as error:
        return error, ()
    except Exception as error:  # the readers raise every type
        return UserError(f"it cannot be read: {error}"), ()
    writer.write_shape(row, sample, describe_geometry(geometry))
    return None, geometry.warnings if isinstance(geometry, Mesh) and not source.images else ()


def _save_contact_sheet(store: Store) -> None:
    """Plots shapes of each class, so that a wrong orientation or alignment is visible."""
    from vapgn.viz.plots import FRONT, Panel, draw_grid  # lazily: workers do not need it

    columns: list[dict[str, Panel]] = []
    rows = store.interleave_by_class(np.flatnonzero(store.status == Status.READY))[
        :_SHEET_SHAPE_COUNT
    ]
    for row in rows:
        centres = (np.argwhere(store.voxels(np.array([row]))[0]) + 0.5) / GRID - 0.5
        points = store.points[row, :2000]
        columns.append(
            {"view": store.images[row, 0], "points": (points, FRONT), "voxels": (centres, FRONT)}
        )
    titles = [store.shapes[row].category for row in rows]
    draw_grid(columns, titles).savefig(store.directory / CONTACT_SHEET)
