"""Every data set's layout, with an asymmetric shape so that a wrong axis fails."""

import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image

from tests.vapgn.geometry.test_geometry import create_slab_with_post
from tests.vapgn.io.test_binvox import encode_binvox
from vapgn.__main__ import main
from vapgn.config import PrepareConfig
from vapgn.data.prepare import prepare
from vapgn.data.sources import find_sources
from vapgn.data.store import Store
from vapgn.errors import UserError
from vapgn.geometry.camera import compute_camera_axes

CONFIG = PrepareConfig(views=2, image_size=48, points=3000)
CAMERAS = [(40.5, 26), (130, 29.5), (300, 25)]
CHAIR, SOFA = "03001627", "04256520"
SHAPE = create_slab_with_post().apply_translation([-4, -2.95, -1.95]).apply_scale(1 / 8)
VOXELS = np.zeros((32, 32, 32), bool)
VOXELS[:, 4:9, 8:24] = VOXELS[24:, 8:28, 20:24] = True


def make_parents(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def create_view(number):
    """A grey block on white, whose shade encodes the view's index."""
    pixels = np.full((137, 137), 255, np.uint8)
    pixels[40:100, 30:90] = 50 * number
    return pixels


def write_onet(root, name, voxels=VOXELS):
    points = trimesh.sample.sample_surface(SHAPE, 2000, seed=0)[0].astype(np.float16)
    np.savez(make_parents(root / name / "pointcloud.npz"), points=points, loc=[1, 2, 3], scale=0.7)
    (root / name / "model.binvox").write_bytes(encode_binvox(voxels))
    for number, mode in enumerate(["RGB", "L", "RGB"]):
        Image.fromarray(create_view(number)).convert(mode).save(
            make_parents(root / name / f"img_choy2016/{number:03}.jpg")
        )
    # Rows rightwards, downwards and forwards, for a camera 1.5 from the origin.
    rotations = (compute_camera_axes(*angles) * [[1], [-1], [-1]] for angles in CAMERAS)
    matrices = {f"world_mat_{i}": np.c_[r, [0, 0, 1.5]] for i, r in enumerate(rotations)}
    np.savez(root / name / "img_choy2016/cameras.npz", **matrices)


def write_r2n2(root, name):
    for number in range(3):
        is_object = create_view(number) < 255
        pixels = np.dstack(
            [np.where(is_object, create_view(number), 7)] * 3 + [is_object * np.uint8(255)]
        )
        Image.fromarray(pixels).save(
            make_parents(root / f"ShapeNetRendering/{name}/rendering/{number:02}.png")
        )
    (root / f"ShapeNetRendering/{name}/rendering/renderings.txt").write_text("00.png\n")
    metadata = "".join(f"{azimuth} {elevation} 0 0.8 25\r\n" for azimuth, elevation in CAMERAS)
    (root / f"ShapeNetRendering/{name}/rendering/rendering_metadata.txt").write_text(metadata)
    make_parents(root / f"ShapeNetVox32/{name}/model.binvox").write_bytes(encode_binvox(VOXELS))


def write_v1(root, name):
    SHAPE.copy().apply_scale(1 / SHAPE.scale).export(make_parents(root / name / "model.obj"))


def write_v2(root, name):
    x, y, z = SHAPE.vertices.T
    vertices = np.stack([z, y, -x], 1)  # the canonical frame is (-z, y, x) of these
    mesh = trimesh.Trimesh(vertices - vertices.mean(0), SHAPE.faces)
    mesh.export(make_parents(root / name / "models/model_normalized.obj"))


def write_modelnet(path):
    x, y, z = 40 * SHAPE.vertices.T + 9
    lines = [f"OFF{len(x)} {len(SHAPE.faces)} 0"]
    lines += [f"{a} {b} {c}" for a, b, c in zip(x, -z, y, strict=True)]
    lines += [f"3 {a} {b} {c}" for a, b, c in SHAPE.faces]
    make_parents(path).write_bytes("\r\n".join([*lines, ""]).encode())


def assert_in_canonical_frame(store, given_views=False):
    assert (store.status == 1).all()
    for row in range(len(store.shapes)):
        assert np.array_equal(store.voxels(np.array([row]))[0], VOXELS)
        cells = np.clip((store.points[row].astype(float) + 0.5) * 32, 0, 31).astype(int)
        assert VOXELS[tuple(cells.T)].mean() > 0.99 and cells[:, 1].max() == 27
        if given_views:
            np.testing.assert_allclose(store.images[row, :, 24, 20, 0], [0, 50], atol=3)
            assert (store.images[row, :, 2, 2] == 255).all()
            np.testing.assert_allclose(store.cameras[row], CAMERAS[:2], atol=1e-4)
    assert Image.open(store.directory / "contact-sheet.png").height > 500


def get_labels(store):
    return [(shape.category, shape.name.split("/")[-1], shape.split) for shape in store.shapes]


def test_occupancy_networks(tmp_path):
    root = tmp_path / "dataset/ShapeNet"
    for name in f"{CHAIR}/a", f"{CHAIR}/b", f"{CHAIR}/c", f"{CHAIR}/unlisted", f"{SOFA}/a":
        write_onet(root, name)
    for name, ids in {f"{CHAIR}/train": "c\na", f"{CHAIR}/val": "b", f"{SOFA}/test": "a"}.items():
        (root / f"{name}.lst").write_text(ids)
    store = prepare(root.parent, tmp_path / "data", CONFIG, 1)
    assert_in_canonical_frame(store, given_views=True)
    chairs = [("chair", "a", "train"), ("chair", "b", "val"), ("chair", "c", "train")]
    assert get_labels(store) == [*chairs, ("sofa", "a", "test")]
    defaults = prepare(root, tmp_path / "defaults", workers=1)
    assert defaults.images.shape == (4, 3, 137, 137, 3) and defaults.points.shape == (4, 2000, 3)


@pytest.mark.parametrize("write_surface", [write_v1, write_v2, write_onet])
@pytest.mark.parametrize("is_separate", [False, True])
def test_3d_r2n2_with_surfaces_from_another_set(tmp_path, write_surface, is_separate):
    root = tmp_path / "r2n2"
    core = (tmp_path if is_separate else root) / "core"
    for model in "edcba":
        write_r2n2(root, f"{CHAIR}/{model}")
        write_surface(core, f"{CHAIR}/{model}")
    write_surface(core, "02747177/not-rendered")
    source, meshes = (root / "ShapeNetRendering", core) if is_separate else (root, None)
    store = prepare(source, tmp_path / "data", CONFIG, 1, meshes)
    assert_in_canonical_frame(store, given_views=True)
    assert [shape.name for shape in store.shapes if shape.split == "test"] == [f"{CHAIR}/e"]
    assert len(store.shapes) == 5


def test_views_that_come_without_cameras_are_kept(tmp_path):
    write_onet(tmp_path / "source", f"{CHAIR}/a")
    next(tmp_path.rglob("cameras.npz")).unlink()
    store = prepare(tmp_path / "source", tmp_path / "data", CONFIG, 1)
    assert store.status.all() and np.isnan(store.cameras).all()


def test_3d_r2n2_alone_names_what_is_missing(tmp_path):
    write_r2n2(tmp_path, f"{CHAIR}/a")
    with pytest.raises(UserError, match=r"no points.*--meshes"):
        prepare(tmp_path, tmp_path / "data", CONFIG, 1)


@pytest.mark.parametrize("write", [write_v1, write_v2])
def test_shapenet_core(tmp_path, write):
    for name in f"{CHAIR}/a", "02747177/b":
        write(tmp_path / "core", name)
    store = prepare(tmp_path / "core", tmp_path / "data", CONFIG, 1)
    assert_in_canonical_frame(store)
    assert [shape.category for shape in store.shapes] == ["02747177", "chair"]
    for classes in ("paper",), ("chair",), (CHAIR,):
        [source] = find_sources(tmp_path / "core", replace(CONFIG, classes=classes))
        assert source.category == "chair"
    with pytest.raises(UserError, match="no class sofa; there are 02747177, chair"):
        find_sources(tmp_path / "core", replace(CONFIG, classes=("sofa",)))


def test_modelnet(tmp_path):
    for name in [*(f"bed/train/{i}" for i in range(8)), "bed/test/8", "desk/test/9"]:
        write_modelnet(tmp_path / f"download/ModelNet10/{name}.off")
    make_parents(tmp_path / "download/__MACOSX/ModelNet10/bed/train/._0.off").write_text("junk")
    store = prepare(tmp_path / "download", tmp_path / "data", CONFIG, 1)
    assert_in_canonical_frame(store)
    assert get_labels(store)[0] == ("bed", "8.off", "test") and get_labels(store)[-1][::2] == (
        "desk",
        "test",
    )
    # The eight training files are copies, so they share a split, and it is never test.
    assert Counter(shape.split for shape in store.shapes) == {"train": 8, "test": 2}
    sources = find_sources(tmp_path / "download", CONFIG)
    assert Counter(source.splits for source in sources) == {("train", "val"): 8, ("test",): 2}


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        (["a.obj", "b.stl"], ["object", "object"]),
        (["cup/a.obj", "mug/b.obj", "mug/c.obj"], ["cup", "mug", "mug"]),
        (["mug/one/a.obj", "mug/two/a.obj"], ["mug", "mug"]),
        (["all/cup/a.obj", "all/cup/b.obj", "all/mug/a.obj"], ["cup", "cup", "mug"]),
    ],
)
def test_a_custom_directory_gives_classes(tmp_path, files, classes):
    for file in files:
        SHAPE.export(make_parents(tmp_path / "own" / file))
    store = prepare(tmp_path / "own", tmp_path / "data", CONFIG, 1)
    assert_in_canonical_frame(store)
    assert [shape.category for shape in store.shapes] == classes


def test_the_split_option_overrides_lists_and_groups_a_model_across_classes(tmp_path):
    for synset in CHAIR, SOFA:
        for model in range(6):
            write_onet(tmp_path / "onet", f"{synset}/{model}")
            points = trimesh.sample.sample_surface(SHAPE, 2000, seed=int(synset) + model)[0]
            np.savez(tmp_path / f"onet/{synset}/{model}/pointcloud.npz", points=points)
        (tmp_path / "onet" / synset / "test.lst").write_text("\n".join(map(str, range(6))))
    store = prepare(tmp_path / "onet", tmp_path / "data", replace(CONFIG, split=(50, 30, 20)), 1)
    splits = [shape.split for shape in store.shapes]
    assert splits[:6] == splits[6:] and len(set(splits)) > 1


@pytest.mark.parametrize(
    ("up", "front", "file_axes"),
    [
        (None, "z", [[0, 0, -1], [0, 1, 0], [1, 0, 0]]),
        (None, "-x", [[-1, 0, 0], [0, 1, 0], [0, 0, -1]]),
        ("z", "-y", [[0, 0, -1], [-1, 0, 0], [0, 1, 0]]),
        ("x", None, [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
    ],
)
def test_up_and_front_rotate_a_mesh_into_the_frame(tmp_path, up, front, file_axes):
    mesh = trimesh.Trimesh(SHAPE.vertices @ np.transpose(file_axes), SHAPE.faces)
    mesh.export(make_parents(tmp_path / "own/a.obj"))
    options = [*(["--up", up] if up else []), *(["--front", front] if front else [])]
    options += ["--views", "1", "--points", "3000", "--workers", "1"]
    main(["prepare", str(tmp_path / "own"), str(tmp_path / "data"), *options])
    assert_in_canonical_frame(Store(tmp_path / "data"))


def test_an_impossible_front_is_rejected(tmp_path):
    write_modelnet(tmp_path / "modelnet/bed/train/0.off")
    write_v1(tmp_path / "core", f"{CHAIR}/a")
    for source, message in ("modelnet", "perpendicular to the up axis, z"), ("core", "--front"):
        with pytest.raises(UserError, match=message):
            prepare(tmp_path / source, tmp_path / "data", replace(CONFIG, front="-z"), 1)
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    "misaligned_voxels",
    [VOXELS.transpose(0, 2, 1), VOXELS.transpose(2, 1, 0), VOXELS[:, ::-1], np.roll(VOXELS, -4, 1)],
)
def test_points_and_voxels_in_different_frames_stop_the_run(tmp_path, misaligned_voxels):
    for model in "ab":
        write_onet(tmp_path / "onet", f"{CHAIR}/{model}", misaligned_voxels)
    for _ in range(2):
        with pytest.raises(UserError, match="not in one frame for 2 of 2"):
            prepare(tmp_path / "onet", tmp_path / "data", CONFIG, 1)
    with pytest.raises(UserError, match="unfinished"):
        Store(tmp_path / "data").rows("train")


def test_broken_models_are_reported_and_a_second_run_retries_only_those(tmp_path, capsys):
    root, models = tmp_path / "onet", tmp_path / "onet" / CHAIR
    for model in range(9):
        write_onet(root, f"{CHAIR}/{model}", VOXELS[:, ::-1] if model == 4 else VOXELS)
    (models / "train.lst").write_text("\n".join(map(str, range(10))))
    (models / "0/pointcloud.npz").write_bytes(b"PK junk")
    (models / "1/model.binvox").unlink()
    (models / "2/img_choy2016/001.jpg").write_bytes(b"")
    shutil.rmtree(models / "3/img_choy2016")
    store = prepare(root, tmp_path / "data", CONFIG, 2)
    assert store.status.tolist() == [2] * 5 + [1] * 4 + [2]
    messages = capsys.readouterr().err
    assert [m for m in range(10) if f"Skipping {CHAIR}/{m}: " in messages] == [0, 1, 2, 3, 4, 9]

    write_onet(root, f"{CHAIR}/1")
    shutil.rmtree(models / "5")
    assert prepare(root, tmp_path / "data", CONFIG, 1).rows("train").tolist() == [1, 5, 6, 7, 8]
