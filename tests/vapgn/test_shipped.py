"""The model in the package, through Python and through the command."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import vapgn
import vapgn_ops as ops
from vapgn.__main__ import main
from vapgn.errors import UserError
from vapgn.geometry.camera import compute_camera_axes
from vapgn.geometry.render import render_mesh
from vapgn.io.images import composite_on_white
from vapgn.synthetic.procedural import BUILDERS, generate_shape
from vapgn.training.checkpoint import SHIPPED_WEIGHTS, read_state

CHAIR = generate_shape("chair", np.random.default_rng(1000))
IMAGE = composite_on_white(render_mesh(CHAIR, compute_camera_axes(35, 20), 200))


@pytest.fixture(scope="module")
def model():
    return vapgn.load_model()


def test_the_weights_are_small_and_record_their_training_shapes():
    assert SHIPPED_WEIGHTS.stat().st_size < 6e6
    assert len(read_state(SHIPPED_WEIGHTS).trained_shapes) == 366
    assert SHIPPED_WEIGHTS.with_name("MODEL_CARD.md").is_file()


@pytest.mark.parametrize("elevation", [8, 27, 43])
def test_it_reconstructs_new_shapes_of_every_class(model, elevation):
    rng, errors = np.random.default_rng(1000), []
    for category in BUILDERS:
        mesh = generate_shape(category, rng)
        points = model.predict_points(render_mesh(mesh, compute_camera_axes(40, elevation), 160))
        errors.append(ops.point_metrics(points, mesh.sample_points(20_000, 0)).chamfer_l1.item())
    assert np.mean(errors) < 0.025  # a cloud that ignores the image scores about 0.07


@pytest.mark.parametrize("background", [253, 250, (255, 252, 246)])
def test_an_off_white_background_reaches_the_encoder_as_white(model, background):
    images = torch.tensor(background).expand(1, 90, 120, 3).clone()
    images[:, 20:70, 40:80] = 230
    pixels = model.frame_pixels(images)[0]
    assert (pixels[:, :4] == 255).all() and (pixels[:, :, :14] == 255).all()
    torch.testing.assert_close(pixels[:, 10:118, 22:106], torch.full((3, 108, 84), 230.0))


def test_a_path_an_image_and_an_array_give_the_same_points(model, tmp_path):
    IMAGE.save(path := tmp_path / "chair.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    IMAGE.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "rotated.png", exif=exif)
    expected = model.predict_points(path)
    assert expected.shape == (16384, 3) and expected.dtype == np.float32
    bgr = np.array(IMAGE)[..., ::-1].copy()
    with Image.open(tmp_path / "rotated.png") as rotated:
        for image in str(path), IMAGE, rotated, np.asarray(IMAGE.convert("RGBA")), bgr[..., ::-1]:
            np.testing.assert_array_equal(model.predict_points(image), expected)
    is_object = np.asarray(IMAGE).min(2) < 255
    cluttered = np.where(is_object[..., None], IMAGE, np.uint8(np.arange(200))[:, None])
    np.testing.assert_array_equal(model.predict_points(cluttered, is_object), expected)


@pytest.mark.parametrize(
    ("image", "error", "message"),
    [
        (np.zeros((9, 9, 3)), TypeError, "dtype float64"),
        (np.zeros((3, 9, 9), np.uint8), ValueError, r"shape \(3, 9, 9\)"),
        (np.zeros((1, 9, 9, 3), np.uint8), ValueError, r"shape \(1, 9, 9, 3\)"),
        (torch.zeros(9, 9, 3), TypeError, "not Tensor"),
        ("missing.jpg", UserError, r"missing\.jpg cannot be read"),
    ],
)
def test_an_invalid_image_is_refused(model, image, error, message):
    with pytest.raises(error, match=message):
        model.predict_points(image)


def test_predict_uses_it_unless_a_run_comes_first(model, run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    IMAGE.save("chair.png")
    (tmp_path / "weights.bin").write_bytes((run / "best.safetensors").read_bytes())
    shipped, trained = (m.predict_points(IMAGE) for m in (model, vapgn.load_model(str(run))))
    for first, expected in ([], shipped), (["shipped"], shipped), (["weights.bin"], trained):
        main(["predict", *first, "chair.png", "--out", "clouds"])
        actual = trimesh.load(capsys.readouterr().out.strip(), process=False).vertices
        np.testing.assert_allclose(actual, expected, atol=1e-6)
    with pytest.raises(SystemExit, match="rnu is neither a training run nor an image"):
        main(["predict", "rnu", "chair.png", "--out", "unused"])
    assert not (tmp_path / "unused").exists()


def test_it_can_be_fine_tuned_and_evaluated_by_name(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = str(store.directory)
    main(["train", data, "--out", "run", "--init", "shipped", "--steps", "1", "--batch-size", "4"])
    main(["evaluate", "shipped", data])
    assert read_state(tmp_path / "run/best.safetensors").config.recipe == "photo"
    assert (tmp_path / "report-test.html").exists()


def test_the_import_is_lazy_and_prediction_opens_no_connection(tmp_path):
    IMAGE.save(tmp_path / "chair.jpg")
    script = f"""
import sys, vapgn
assert "torch" not in sys.modules
events = []
sys.addaudithook(lambda name, _: events.append(name))
assert vapgn.load_model().predict_points({str(tmp_path / "chair.jpg")!r}).shape == (16384, 3)
assert not {{"socket.connect", "socket.getaddrinfo"}} & set(events)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
