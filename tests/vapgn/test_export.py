"""ONNX files, as ONNX Runtime runs them, and surfaces."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import trimesh
from PIL import Image

import vapgn
from tests.vapgn.conftest import TRAIN_CONFIG
from vapgn.__main__ import main
from vapgn.errors import UserError
from vapgn.export import export
from vapgn.model import create_network
from vapgn.predict import predict_points
from vapgn.training.checkpoint import BEST, RunState, save_checkpoint


def save_input_sensitive_run(directory, store, **settings):
    """Random weights, with BatchNorm statistics fitted so that the outputs depend on the image."""
    config = replace(TRAIN_CONFIG, image_size=64, **settings)
    model = create_network(config)
    for layer in model.modules():
        if hasattr(layer, "momentum"):
            layer.momentum = 1.0
    model(torch.tensor(store.images[:, 0]))
    # Some of photo's features barely vary over so few images. Normalizing them amplifies rounding
    # until torch's own convolution back ends disagree by over 1e-4.
    for layer in model.modules() if config.recipe == "photo" else ():
        if isinstance(layer, torch.nn.BatchNorm1d):
            layer.running_var.clamp_(min=1)
    save_checkpoint(directory / BEST, RunState(config, store.fingerprint), model)
    return model.eval()


def run_onnx(path, images):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"images": images}), strict=True))


@pytest.mark.parametrize(
    ("recipe", "size", "voxels"),
    [
        *((recipe, "mobile", False) for recipe in ("paper", "plus")),
        *((recipe, "full", True) for recipe in ("paper", "plus")),
        ("photo", "mobile", True),
    ],
)
def test_onnx_runtime_agrees_with_torch_on_any_image(store, tmp_path, size, voxels, recipe):
    model = save_input_sensitive_run(tmp_path, store, model=size, recipe=recipe)
    path = tmp_path / "model.onnx"
    main(["export", str(tmp_path), "--out", str(path), *["--voxels"] * voxels])
    off_centre = np.pad(
        store.images[7, :1], [(0, 0), (5, 200), (90, 3), (0, 0)], constant_values=255
    )
    for images in np.array(store.images[::4, 0]), off_centre:
        outputs, expected = run_onnx(path, images), model(torch.tensor(images))
        assert list(outputs) == ["points", "voxel_logits"][: 1 + voxels]
        for actual, reference in zip(outputs.values(), expected, strict=False):
            np.testing.assert_allclose(actual, reference.detach(), rtol=0, atol=1e-4)
    assert np.ptp(run_onnx(path, np.array(store.images[::4, 0]))["points"], 0).max() > 1e-2
    content = path.read_bytes()
    assert not any(module.__path__[0].encode() in content for module in (vapgn, torch))
    assert sorted(file.name for file in tmp_path.iterdir()) == [BEST, "model.onnx"]


@pytest.mark.parametrize("recipe", ["paper", "plus"])
def test_the_int8_mobile_model_is_small_and_close(store, tmp_path, recipe):
    model = save_input_sensitive_run(tmp_path, store, recipe=recipe)
    export(tmp_path, path := tmp_path / "small.onnx", int8=True)
    images = np.array(store.images[:, 0])
    expected = predict_points(model, images)
    error = np.median(np.abs(run_onnx(path, images)["points"] - expected))
    image_effect = np.median(np.abs(expected - np.roll(expected, 1, 0)))
    assert 1e-5 < error < 0.2 * image_effect
    assert path.stat().st_size < min(8e6, 1.3 * sum(p.numel() for p in model.parameters()))

    # The point head has no BatchNorm to fold, so the file holds its weights as they are.
    arrays = {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}
    name = {"paper": "point_head.out.weight", "plus": "point_head.seeds.weight"}[recipe]
    levels, scale = arrays[f"model.{name}.int8"], arrays[f"model.{name}.scale"]
    assert (np.abs(levels).max(1) == 127).all()
    assert (np.abs(levels * scale - model.state_dict()[name].numpy()) <= 0.501 * scale).all()


def test_a_voxel_head_that_was_never_trained_is_not_exported(store, tmp_path):
    save_input_sensitive_run(tmp_path, store, voxel_weight=0)
    with pytest.raises(UserError, match="without a voxel head"):
        export(tmp_path, tmp_path / "model.onnx", voxels=True)
    with pytest.raises(UserError, match=r"must end in \.onnx"):
        export(tmp_path, tmp_path / BEST)


class TestSurface:
    @pytest.fixture(autouse=True)
    def needs_open3d(self):
        pytest.importorskip("open3d")

    def test_ball_pivoting_covers_a_sphere_with_outward_faces(self):
        from vapgn.geometry.surface import reconstruct_surface

        points = np.random.default_rng(0).normal(size=(1024, 3))
        surface = reconstruct_surface(0.5 * points / np.linalg.norm(points, axis=1, keepdims=True))
        assert surface.area == pytest.approx(np.pi, rel=0.1)
        assert ((surface.face_normals * surface.triangles_center).sum(1) > 0).all()

    def test_predict_writes_a_mesh_on_the_predicted_points(self, store, run, tmp_path):
        Image.fromarray(store.images[0, 0]).save(tmp_path / "a.png")
        main(["predict", str(run), str(tmp_path), "--out", str(tmp_path / "out"), "--mesh"])
        cloud, mesh = (
            trimesh.load(tmp_path / f"out/{n}.ply", process=False) for n in ("a", "a-mesh")
        )
        assert len(mesh.faces) > 100 and np.array_equal(mesh.vertices, cloud.vertices[:1024])
