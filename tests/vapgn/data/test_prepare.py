"""Preparing a store, including after kills, interrupts and a full disk."""

import os
import random
import shutil
import signal
import time
from dataclasses import replace

import numpy as np
import pytest

from tests.vapgn.conftest import PREPARE_CONFIG
from tests.vapgn.helpers import limit_file_size, start_vapgn, wait_until
from tests.vapgn.shapes import write_shapes
from vapgn.data.prepare import prepare
from vapgn.data.store import Status, Store
from vapgn.data.store_writer import create_store
from vapgn.errors import UserError
from vapgn.io.files import lock_directory


def test_points_lie_in_their_shapes_voxels(store):
    rows = np.arange(len(store.shapes))
    for points, voxels in zip(store.points[rows], store.voxels(rows), strict=True):
        cells = np.clip((points.astype(float) + 0.5) * 32, 0, 31).astype(int)
        assert voxels[tuple(cells.T)].mean() > 0.97 and voxels.mean() < 0.5


def test_the_worker_count_does_not_change_the_store(meshes, store, tmp_path):
    again = prepare(meshes, tmp_path, PREPARE_CONFIG, workers=2)
    assert np.array_equal(again.images, store.images) and np.array_equal(again.points, store.points)


def test_a_broken_mesh_is_reported_and_retried(source, tmp_path, capsys):
    (source / "car/c.ply").write_text("junk")
    (source / "car/._a.ply").write_text("a resource fork")
    assert prepare(source, tmp_path / "data", PREPARE_CONFIG, 1).status.tolist() == [1, 1, 2]
    assert "c.ply" in capsys.readouterr().err
    shutil.copy(source / "car/a.ply", source / "car/c.ply")
    assert prepare(source, tmp_path / "data", PREPARE_CONFIG, 1).status.tolist() == [1, 1, 1]


def test_prepare_overwrites_nothing(meshes, store, source):
    with pytest.raises(UserError, match=r"other settings \(--views is 3, not 2"):
        prepare(meshes, store.directory, replace(PREPARE_CONFIG, views=2))
    with pytest.raises(UserError, match="not empty"):
        prepare(meshes, source, PREPARE_CONFIG)


def count_ready_shapes(data):
    exists = (data / "store.json").exists()
    return int((Store(data).status == Status.READY).sum()) if exists else 0


def assert_same_arrays(first, second):
    for name in (
        "images.npy",
        "points.npy",
        "voxels.npy",
        "cameras.npy",
        "status.npy",
        "descriptors.npy",
        "store.json",
    ):
        assert (first / name).read_bytes() == (second / name).read_bytes()


@pytest.mark.slow
def test_prepare_survives_20_kills(tmp_path):
    write_shapes(meshes := tmp_path / "meshes", count_per_class=40)
    data, rng, done = tmp_path / "data", random.Random(0), 0
    command = "prepare", meshes, data, "--views", 4, "--workers", 2
    for kill in range(20):
        process = start_vapgn(*command)
        # The first kills interrupt the store's creation, and the others its row writes.
        wait_until(lambda: count_ready_shapes(data) > done if kill > 2 else data.exists(), process)  # noqa: B023
        time.sleep(rng.uniform(0, 0.05 if kill > 2 else 0.002))
        os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL and count_ready_shapes(data) >= done
        done = count_ready_shapes(data)
    assert 0 < done < 200 and start_vapgn(*command).wait() == 0
    uninterrupted_run = prepare(meshes, tmp_path / "uninterrupted_run", Store(data).config)
    assert_same_arrays(data, uninterrupted_run.directory)


def test_sigint_stops_prepare_without_a_traceback_and_keeps_its_rows(meshes, tmp_path):
    process = start_vapgn("prepare", meshes, tmp_path, "--workers", 2)
    wait_until(lambda: count_ready_shapes(tmp_path), process)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    assert 0 < count_ready_shapes(tmp_path) < 20


def test_prepare_locks_its_directory(meshes, tmp_path):
    with (
        lock_directory(tmp_path, "prepare"),
        pytest.raises(UserError, match="another vapgn prepare"),
    ):
        prepare(meshes, tmp_path, PREPARE_CONFIG)


def test_a_full_disk_stops_prepare_and_marks_no_shape_broken(meshes, store, tmp_path):
    create_store(tmp_path, store.shapes, PREPARE_CONFIG)
    with limit_file_size(10**5), pytest.raises(UserError, match=r"images\.npy cannot be written"):
        prepare(meshes, tmp_path, PREPARE_CONFIG, workers=1)
    assert np.bincount(Store(tmp_path).status).tolist() == [16, 4]
    assert_same_arrays(
        prepare(meshes, tmp_path, PREPARE_CONFIG, workers=1).directory, store.directory
    )
