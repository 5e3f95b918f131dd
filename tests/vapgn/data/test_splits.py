"""Seeded splits, adding shapes to a store, and excluding training shapes from scores."""

import os
import shutil
from collections import Counter
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_array_equal

from tests.vapgn.conftest import TRAIN_CONFIG
from tests.vapgn.helpers import (
    FORMAT1_DIRECTORY,
    call_before_step,
    raise_interrupt,
    unpack_checkpoint,
)
from tests.vapgn.shapes import SHAPE_BUILDERS, generate_shape
from vapgn.config import SPLITS, PrepareConfig
from vapgn.data import prepare as prepare_module
from vapgn.data.identity import DESCRIPTOR_SIZE, describe_surface, find_duplicate_pairs
from vapgn.data.prepare import prepare
from vapgn.data.splits import assign_splits
from vapgn.data.store import Store
from vapgn.errors import UserError
from vapgn.evaluate import evaluate
from vapgn.io.mesh_files import load_mesh
from vapgn.train import train
from vapgn.training.checkpoint import LAST, read_state

CONFIG = PrepareConfig(views=2, image_size=32, points=200)
ONE_STEP = replace(TRAIN_CONFIG, steps=1)


@pytest.fixture(autouse=True)
def skip_contact_sheet(monkeypatch):
    """Drawing it would take most of these tests' time."""
    monkeypatch.setattr(prepare_module, "_save_contact_sheet", lambda store: None)


def make_mesh(seed):
    return generate_shape(
        list(SHAPE_BUILDERS)[seed % len(SHAPE_BUILDERS)], np.random.default_rng(seed)
    )


def write_meshes(directory, seeds, pattern="{}.ply"):
    directory.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        make_mesh(seed).export(directory / pattern.format(seed))
    return directory


def get_splits(store):
    return {shape.name: shape.split for shape in store.shapes}


def read_shapes(store, shape_count):
    """The labels and data of the first `shape_count` rows."""
    arrays = store.images, store.points, store.cameras, store.status
    voxels = store.voxels(np.arange(shape_count))
    return store.shapes[:shape_count], [a[:shape_count].tobytes() for a in (*arrays, voxels)]


def assign_all(descriptors, config, allowed=SPLITS):
    candidates = dict.fromkeys(range(len(descriptors)), allowed)
    assigned = assign_splits([None] * len(descriptors), candidates, descriptors, {}, config)
    return [assigned[row] for row in candidates]


@pytest.mark.parametrize("ratios", [None, (50, 30, 20), (0, 1, 1)])
def test_splits_follow_the_ratios_and_the_seed_but_not_the_other_shapes(ratios):
    descriptors = np.random.default_rng(0).random((3000, DESCRIPTOR_SIZE))
    splits = assign_all(descriptors, config := replace(CONFIG, split=ratios))
    expected = np.divide(ratios or (70, 10, 20), sum(ratios or [100]))
    assert [Counter(splits)[split] / 3000 for split in SPLITS] == pytest.approx(expected, abs=0.025)
    assert assign_all(descriptors[::-7], config) == splits[::-7]
    assert assign_all(descriptors, replace(config, seed=1)) != splits


def test_an_eighth_of_a_given_train_split_becomes_val():
    descriptors = np.random.default_rng(0).random((3000, DESCRIPTOR_SIZE))
    counts = Counter(assign_all(descriptors, CONFIG, ("train", "val")))
    assert set(counts) == {"train", "val"} and counts["val"] == pytest.approx(375, abs=40)


def test_splits_are_the_same_in_every_version_and_ignore_names_and_other_files(tmp_path):
    first = prepare(write_meshes(tmp_path / "a", range(8)), tmp_path / "first", CONFIG, 1)
    assert " ".join(get_splits(first).values()) == "train val train train train train test train"
    write_meshes(tmp_path / "b/renamed", range(4, 10), "x{}.stl")
    second = get_splits(prepare(tmp_path / "b", tmp_path / "second", CONFIG, 1))
    assert all(second[f"renamed/x{i}.stl"] == first.shapes[i].split for i in range(4, 8))


@pytest.mark.parametrize("seed", range(5))
def test_copies_match_in_any_format_pose_and_triangulation(tmp_path, seed):
    mesh = make_mesh(seed)
    copies = {f"a.{suffix}": mesh for suffix in ("ply", "obj", "stl", "off", "glb")} | {
        "moved.ply": mesh.copy().apply_scale(37.3).apply_translation([100, -7, 0.1]),
        "reordered.obj": trimesh.Trimesh(mesh.vertices, mesh.faces[::-1, ::-1]),
        "subdivided.stl": mesh.subdivide(),
        "z_up.obj": trimesh.Trimesh(mesh.vertices[:, [0, 2, 1]] * [1, -1, 1], mesh.faces),
        "rounded.obj": trimesh.Trimesh(mesh.vertices.round(6), mesh.faces),
        "different.ply": mesh.copy().apply_scale([1, 1.01, 1]),
    }
    for name, copy in copies.items():
        copy.export(tmp_path / name)
    surfaces = (load_mesh(tmp_path / name).surface for name in copies)
    descriptors = np.array([describe_surface(surface.triangles) for surface in surfaces])
    matches = {frozenset(pair) for pair in find_duplicate_pairs(descriptors).tolist()}
    assert set().union(*(pair for pair in matches if len(pair) == 2)) == set(range(10))
    for split_seed in range(20):
        assert len(set(assign_all(descriptors[:10], replace(CONFIG, seed=split_seed)))) == 1


def test_copies_on_both_sides_of_a_quantization_boundary_share_a_split():
    descriptors = np.ones((2, DESCRIPTOR_SIZE))
    descriptors[:, -1] = 0.50061, 0.50063
    configs = [replace(CONFIG, seed=seed) for seed in range(20)]
    assert any(assign_all(descriptors[:1], c) != assign_all(descriptors[1:], c) for c in configs)
    assert all(len(set(assign_all(descriptors, config))) == 1 for config in configs)


def test_a_group_shares_a_split_with_its_listed_members_and_their_copies(tmp_path):
    source = write_meshes(tmp_path / "source", range(12))
    write_meshes(source, [0], "copy.obj")
    rows = [f"{i}.ply,{'val' if i == 3 else ''},group{i // 4}" for i in range(12)]
    (source / "manifest.csv").write_text("\n".join(["file,split,group", *rows, "copy.obj"]))
    splits = get_splits(prepare(source, tmp_path / "data", CONFIG, 1))
    groups = [{splits[f"{i}.ply"] for i in range(start, start + 4)} for start in (0, 4, 8)]
    assert groups[0] == {splits["copy.obj"]} == {"val"} and list(map(len, groups)) == [1, 1, 1]

    (source / "manifest.csv").write_text("file,group\n0.ply,group1\n1.ply,group2")
    splits = get_splits(prepare(source, tmp_path / "other", CONFIG, 1))
    assert [{splits["0.ply"]}, {splits["1.ply"]}] == groups[1:]


def test_adding_appends_new_shapes_and_keeps_the_stored_ones(tmp_path):
    source, data = write_meshes(tmp_path / "source", [3, 4, 5]), tmp_path / "data"
    before = read_shapes(prepare(source, data, CONFIG, 1), 3)
    (write_meshes(source, [0, 7]) / "4.ply").unlink()
    store = prepare(source, data, CONFIG, 1)
    assert read_shapes(store, 3) == before and store.status.tolist() == [1] * 5
    fresh = prepare(source, tmp_path / "fresh", CONFIG, 1)
    assert store.shapes[3:] == fresh.shapes[::3]
    assert_array_equal(np.load(data / "images.npy")[3:], fresh.images[::3])
    assert prepare(source, data, CONFIG, 1).fingerprint == store.fingerprint


@pytest.mark.parametrize("is_format1", [False, True])
def test_adding_can_be_interrupted_at_every_write(tmp_path, monkeypatch, is_format1):
    original, source = FORMAT1_DIRECTORY / "store", write_meshes(tmp_path / "source", [0, 1, 2])
    if not is_format1:
        prepare(source, original := tmp_path / "original", CONFIG, 1)
    source = write_meshes(tmp_path / "new", [3])
    before = read_shapes(Store(original), 3)
    expected = read_shapes(prepare(source, shutil.copytree(original, tmp_path / "a"), CONFIG, 1), 4)
    for write_index in count():
        data, writes = shutil.copytree(original, tmp_path / str(write_index)), count()
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", lambda _: next(writes) == write_index and raise_interrupt())  # noqa: B023
            try:
                prepare(source, data, CONFIG, 1)
                break
            except KeyboardInterrupt:
                assert read_shapes(Store(data), 3) == before
        assert read_shapes(prepare(source, data, CONFIG, 1), 4) == expected
    assert write_index >= 19


def test_a_store_recovers_when_the_files_of_an_interrupted_addition_are_gone(tmp_path, monkeypatch):
    source, data = write_meshes(tmp_path / "source", [0]), tmp_path / "data"
    prepare(source, data, CONFIG, 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(prepare_module, "make_sample", lambda *_: raise_interrupt())
        prepare(write_meshes(source, [1]), data, CONFIG, 1)
    (source / "1.ply").unlink()
    assert prepare(source, data, CONFIG, 1).status.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda source: write_meshes(source, [7], "0.ply"), r"1 files differ.*0\.ply"),
        (lambda source: make_mesh(0).apply_scale([-1, 1, -1]).export(source / "0.ply"), "differ"),
        (
            lambda source: (source / "manifest.csv").write_text("file,split\n0.ply,test"),
            "a val",
        ),
    ],
)
def test_a_source_that_contradicts_the_store_changes_nothing(tmp_path, change, message):
    source, data = write_meshes(tmp_path / "source", [0, 1]), tmp_path / "data"
    (source / "manifest.csv").write_text("file,split\n0.ply,val")
    prepare(source, data, CONFIG, 1)
    before = {path: path.read_bytes() for path in data.iterdir()}
    (source / "manifest.csv").unlink()
    change(source)
    with pytest.raises(UserError, match=message):
        prepare(source, data, CONFIG, 1)
    assert {path: path.read_bytes() for path in data.iterdir()} == before


def test_copies_added_to_a_store_without_descriptors_get_the_stored_splits(tmp_path):
    source, data = write_meshes(tmp_path / "source", range(3)), tmp_path / "data"
    (source / "manifest.csv").write_text("file,split\n0.ply,val\n1.ply,test\n2.ply,val")
    prepare(source, data, CONFIG, 1)
    for path in source / "manifest.csv", data / "descriptors.npy":
        path.unlink()
    with pytest.raises(UserError, match="1 files differ"):
        prepare(write_meshes(tmp_path / "other", [8], "0.ply"), data, CONFIG, 1)
    store = prepare(write_meshes(source, range(3), "copy{}.obj"), data, CONFIG, 1)
    assert [shape.split for shape in store.shapes] == ["val", "test", "val"] * 2


def test_a_set_whose_seeded_train_split_is_empty_still_trains(tmp_path, capsys):
    source, data, run = write_meshes(tmp_path / "source", [6]), tmp_path / "data", tmp_path / "run"
    assert prepare(source, data, CONFIG, 1).shapes[0].split == "test"
    assert "The train split is empty. To fill it, add meshes" in capsys.readouterr().err
    assert train(data, run, ONE_STEP).step == 1
    with pytest.raises(UserError, match="trained on all 1 test shapes"):
        evaluate(run, data)

    prepare(source, tmp_path / "held-out", replace(CONFIG, split=(0, 1, 1)), 1)
    with pytest.raises(UserError, match="no train shapes"):
        train(tmp_path / "held-out", tmp_path / "other", ONE_STEP)


@pytest.mark.parametrize("has_descriptors", [True, False])
def test_evaluate_excludes_training_shapes_in_any_store(
    meshes, run, tmp_path, capsys, has_descriptors
):
    (source := tmp_path / "source").mkdir()
    for index, name in enumerate(["car/001", "chair/000", "lamp/000"]):  # train, test, train
        trimesh.load(meshes / f"{name}.ply").export(source / f"{index}.stl")
    prepare(source, data := tmp_path / "data", replace(CONFIG, split=(0, 0, 1), seed=5), 1)
    if not has_descriptors:
        (data / "descriptors.npy").unlink()
    evaluation = evaluate(run, data)
    protocol = evaluation.summary()["protocol"]
    assert (protocol["shapes"], protocol["excluded_training_shapes"]) == (1, 2)
    assert set(evaluation.scores.rows) == {1}
    assert "Excluding 2 test shapes" in capsys.readouterr().err


def test_validation_excludes_copies_of_training_shapes(tmp_path, capsys):
    for split in "train", "val":
        write_meshes(tmp_path / "source" / split, [0])
    prepare(tmp_path / "source", tmp_path / "data", CONFIG, 1)
    assert "1 val or test shapes are copies" in capsys.readouterr().err
    assert train(tmp_path / "data", tmp_path / "run", ONE_STEP).best_chamfer_l1 is None


def test_a_run_without_a_record_is_checked_against_its_own_store_only(store, tmp_path, capsys):
    path = unpack_checkpoint("plus-mobile", tmp_path / "run.safetensors")
    data = shutil.copytree(FORMAT1_DIRECTORY / "store", tmp_path / "data")
    prepare(write_meshes(tmp_path / "source/test", [0]).parent, data, CONFIG, 1)
    voxels = np.load(data / "voxels.npy", mmap_mode="r+")
    voxels[3] = voxels[0]  # makes the added test shape a copy of the training shape
    evaluation = evaluate(path, data)
    assert evaluation.excluded_count == 1 and set(evaluation.scores.rows) == {1}
    assert evaluate(path, store.directory).excluded_count is None
    assert "no record of its training shapes" in capsys.readouterr().err


def test_an_unfinished_run_resumes_on_its_own_shapes_after_an_addition(
    store, run, tmp_path, monkeypatch
):
    data = shutil.copytree(store.directory, tmp_path / "data")
    call_before_step(monkeypatch, 3, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "run", TRAIN_CONFIG)
    prepare(write_meshes(tmp_path / "source/train", [50, 51]).parent, data, store.config, 1)
    state = train(data, tmp_path / "run", TRAIN_CONFIG)
    assert state.trained_shapes == read_state(run / LAST).trained_shapes
    assert (state.step, len(state.trained_shapes)) == (4, 14)
    with pytest.raises(UserError, match="finished before its data changed"):
        train(data, tmp_path / "run", TRAIN_CONFIG)
