"""Gives each source a row in a store, which may exist already."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from vapgn.config import PrepareConfig
from vapgn.console import create_progress_bar, print_status
from vapgn.data.identity import TOLERANCE
from vapgn.data.samples import CHECKED_POINT_COUNT, Source, describe_geometry
from vapgn.data.store import INDEX, Shape, Status, Store
from vapgn.data.store_writer import RowWriter, create_store, update_store
from vapgn.errors import UserError
from vapgn.geometry.mesh import Mesh
from vapgn.geometry.voxels import are_aligned


def merge_sources(
    directory: Path, sources: Sequence[Source], config: PrepareConfig, workers: int | None
) -> Store:
    """Creates a store in `directory`, or appends the `sources` whose names it lacks, as pending.

    A stored shape keeps its row, data and split. If `config` or a source contradicts what is
    stored, this raises before it writes anything.
    """
    if not (directory / INDEX).exists():
        return create_store(directory, [_make_shape(source) for source in sources], config)
    store = Store(directory)
    _check_config(store, config)
    new_sources = {source.name: source for source in sources}
    stored_sources = {
        row: new_sources.pop(shape.name)
        for row, shape in enumerate(store.shapes)
        if shape.name in new_sources
    }
    shapes = list(store.shapes)
    for row, source in stored_sources.items():
        shapes[row] = _merge_labels(store, row, source)
    descriptors = _check_geometry(store, stored_sources, workers)

    store = update_store(store, shapes + [_make_shape(source) for source in new_sources.values()])
    writer = RowWriter(store.files)
    for row, descriptor in descriptors.items():
        if not store.descriptors[row].any():
            writer.write_descriptor(row, descriptor)
    absent_rows = [row for row in range(len(shapes)) if row not in stored_sources]
    for row in absent_rows:
        if store.status[row] == Status.PENDING or not shapes[row].split:
            writer.mark_broken(row)  # it was never finished, and now cannot be
    if kept_count := (store.status[absent_rows] == Status.READY).sum():
        print_status(f"{directory} keeps {kept_count} shapes that are not in this source")
    return store


def _make_shape(source: Source) -> Shape:
    split = source.splits[0] if len(source.splits) == 1 else None
    return Shape(source.name, source.category, split)


def _check_config(store: Store, config: PrepareConfig) -> None:
    stored, requested = asdict(store.config), asdict(config)
    if changes := [
        f"--{name.replace('_', '-')} is {value}, not {requested[name]}"
        for name, value in stored.items()
        if value != requested[name]
    ]:
        raise UserError(
            f"{store.directory} has other settings ({'; '.join(changes)}); choose a new directory"
        )


def _merge_labels(store: Store, row: int, source: Source) -> Shape:
    shape = store.shapes[row]
    if shape.category == source.category and shape.split in source.splits:
        return shape
    if shape.split and store.status[row] == Status.READY:
        raise UserError(
            f"{store.directory} holds {shape.name} as a {shape.split} shape of class "
            f"{shape.category}, but the source now gives {' or '.join(source.splits)} and "
            f"{source.category}; choose a new directory"
        )
    return _make_shape(source)


def _check_geometry(
    store: Store, sources: Mapping[int, Source], workers: int | None
) -> dict[int, np.ndarray]:
    """Raises if a prepared shape's file has changed. Returns the readable files' descriptors."""
    rows = [row for row in sources if store.status[row] == Status.READY]
    results = Parallel(workers or -1, return_as="generator")(
        delayed(_compare_geometry)(
            sources[row], np.array(store.descriptors[row]), store.voxels(np.array([row]))[0]
        )
        for row in rows
    )
    descriptors, changed_names = {}, []
    with create_progress_bar() as bar:
        for result, row in zip(results, bar.track(rows, description="Checking"), strict=True):
            if result is not None:
                descriptors[row], is_unchanged = result
                changed_names += [] if is_unchanged else [sources[row].name]
    if changed_names:
        raise UserError(
            f"{len(changed_names)} files differ from the shapes that {store.directory} holds under "
            f"their names, such as {changed_names[0]}; rename them, or choose a new directory"
        )
    return descriptors


def _compare_geometry(
    source: Source, stored_descriptor: np.ndarray, stored_voxels: np.ndarray
) -> tuple[np.ndarray, bool] | None:
    """The descriptor of `source`, and whether it is the stored shape. None if it is unreadable."""
    try:
        geometry = source.read_geometry()
        descriptor = describe_geometry(geometry)
    except Exception:  # the readers raise every type, and the stored shape remains valid
        return None
    if stored_descriptor.any():
        return descriptor, np.abs(descriptor - stored_descriptor).max() <= TOLERANCE
    points = (
        geometry.sample_points(CHECKED_POINT_COUNT, 0) if isinstance(geometry, Mesh) else geometry
    )
    return descriptor, are_aligned(points, stored_voxels)
