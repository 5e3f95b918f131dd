"""The components of the `photo` recipe: varied views, its network, its loss and Muon."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import grid_sample

import vapgn_ops as ops
from tests.vapgn.conftest import PHOTO_CONFIG, PREPARE_CONFIG, TRAIN_CONFIG
from tests.vapgn.helpers import compute_foreground_fraction
from vapgn.data.augment import mirror_and_recolor
from vapgn.data.batches import Batch
from vapgn.data.prepare import prepare
from vapgn.geometry.camera import compute_camera_axes
from vapgn.geometry.mesh import create_mesh
from vapgn.geometry.render import Rasterization
from vapgn.model import create_network
from vapgn.model.viewpoint import compute_true_view, project_points
from vapgn.model.volume import sample_volume
from vapgn.synthetic.primitives import create_box
from vapgn.train import train
from vapgn.training import losses
from vapgn.training.muon import orthogonalize


@pytest.fixture(scope="module")
def varied_store(meshes, tmp_path_factory):
    config = replace(PREPARE_CONFIG, image_size=96, varied_views=True)
    return prepare(meshes, tmp_path_factory.mktemp("varied"), config, workers=1)


@pytest.fixture
def batch(varied_store):
    rows = np.arange(20)
    return Batch(*map(torch.from_numpy, varied_store.read(rows, rows % 3, 0 * rows, 2000)))


def test_varied_views_record_their_cameras(varied_store, batch):
    _, elevations, fields_of_view = varied_store.cameras.reshape(-1, 3).T
    assert elevations.min() < 8 and elevations.max() > 42 and np.ptp(fields_of_view) > 35
    for images, points, _, cameras in batch, mirror_and_recolor(batch, np.random.default_rng(0)):
        assert compute_foreground_fraction(images, points, cameras) > 0.98
        wrong_cameras = cameras.index_fill(1, torch.tensor(1), -20)
        assert compute_foreground_fraction(images, points, wrong_cameras) < 0.9


@pytest.mark.parametrize("camera", [(30, 5, 15), (200, 45, 65)])
def test_the_network_and_the_renderer_project_alike(camera):
    mesh = create_mesh(create_box(0.5, 0.2, 0.3))
    view = Rasterization(mesh, compute_camera_axes(*camera[:2]), 90, camera[2])
    pixels = np.nonzero(view.face_buffer)
    surface = view.eye + view.compute_rays(*pixels) / view.inverse_depths[pixels][:, None]
    np.testing.assert_allclose(np.abs(surface / (0.5, 0.2, 0.3)).max(1), 1, atol=1e-4)
    corners = torch.tensor(mesh.triangles.reshape(1, -1, 3))
    true_view = compute_true_view(corners, torch.tensor([camera]).double())
    actual = project_points(torch.tensor(surface)[None], true_view)[0][0] * 50 + 44.5
    np.testing.assert_allclose(actual, np.stack(pixels[::-1], 1), atol=1e-3)


def test_mirroring_keeps_the_points_in_their_voxels(batch):
    mirrored = mirror_and_recolor(batch, np.random.default_rng(0))
    assert 0 < (mirrored.points != batch.points).any(2).any(1).sum() < 20
    cells = ((mirrored.points + 0.5) * 32).long().clamp(0, 31).unbind(2)
    assert mirrored.voxels[(torch.arange(20)[:, None], *cells)].mean(1).min() > 0.97


def test_sample_volume_matches_grid_sample_in_training():
    volume, positions = torch.randn(2, 8, 8, 8, 5).requires_grad_(), 0.7 * torch.randn(2, 99, 3)
    grid, grad_output = positions.flip(2)[:, None, None], torch.randn(2, 99, 5)
    expected = grid_sample(volume.movedim(4, 1), grid, "bilinear", "border", False).flatten(2).mT
    results = [
        (output, *torch.autograd.grad(output, volume, grad_output))
        for output in (sample_volume(volume, positions, True), expected)
    ]
    torch.testing.assert_close(*results)


def test_the_loss_estimates_the_plus_loss(batch):
    batch = mirror_and_recolor(Batch(*(tensor[:2] for tensor in batch)), np.random.default_rng(0))
    prediction = create_network(PHOTO_CONFIG)(batch.images)
    estimates = []
    for offset in range(7):
        torch.manual_seed(offset)
        estimates.append(losses.compute_photo_loss(prediction, batch, 20).item())
    expected = losses.compute_plus_loss(prediction, batch, 20).item()
    assert np.mean(estimates) == pytest.approx(expected, rel=1e-4)
    assert expected > ops.chamfer_distance(prediction.points, batch.points, metric="euclidean") > 0


@pytest.mark.parametrize("pixels", [32, 137])
def test_every_parameter_gets_a_gradient_at_any_image_size(batch, pixels):
    model = create_network(replace(PHOTO_CONFIG, image_size=pixels))
    batch = mirror_and_recolor(Batch(*(tensor[:3] for tensor in batch)), np.random.default_rng(0))
    losses.compute_photo_loss(model(batch.images), batch, 20).backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all() and (parameter.grad.any() or name.endswith("bias"))


@pytest.mark.parametrize("shape", [(24, 100), (100, 24), (128, 300)])
def test_orthogonalize_equalizes_the_singular_values_of_each_block(shape):
    generator = torch.Generator().manual_seed(0)
    matrix = torch.randn(shape, generator=generator) * torch.logspace(0, -1, shape[0])[:, None]
    result = orthogonalize(matrix)
    for block in (result if shape[0] < shape[1] else result.T).split(64):
        values = torch.linalg.svdvals(block) / max(shape) ** 0.5
        assert values.min() > 0.6 and values.max() < 1.25
    assert (result * matrix).sum() > 0.5 * result.norm() * matrix.norm()


@pytest.mark.parametrize("config", [TRAIN_CONFIG, PHOTO_CONFIG], ids=["plus", "photo"])
def test_a_recipe_trains_on_varied_views(varied_store, tmp_path, config):
    assert train(varied_store.directory, tmp_path, replace(config, steps=1)).best_chamfer_l1 < 0.2
