"""Training batches and their augmentation."""

from itertools import islice

import numpy as np
import pytest
import torch

import vapgn_ops as ops
from tests.vapgn.geometry.test_geometry import create_slab_with_post
from vapgn.data.augment import transform_batch
from vapgn.data.batches import Batch, iterate_training_batches
from vapgn.geometry.camera import compute_camera_axes
from vapgn.geometry.render import render_mesh
from vapgn.geometry.voxels import voxelize
from vapgn.io.images import pad_to_white_square
from vapgn.io.mesh_files import load_mesh
from vapgn.model.framing import frame_images


def test_an_epoch_has_each_image_once_and_can_start_at_any_step(store):
    rows = np.arange(3, 17)

    def iterate_batches(first_step):
        return iterate_training_batches(store, rows, 6, 100, 0, torch.device("cpu"), first_step)

    actual = [
        image.numpy().tobytes() for batch in islice(iterate_batches(0), 7) for image in batch.images
    ]
    training = store.images[rows].reshape(-1, 48, 48, 3)
    assert sorted(actual) == sorted(image.tobytes() for image in training)
    assert all(
        map(torch.equal, next(iterate_batches(9)), next(islice(iterate_batches(0), 9, None)))
    )


@pytest.mark.parametrize(
    ("width", "elevation"), [(1, 27.5), (-1, 35), (-1, 22), (-0.77, 24), (1.3, 31)]
)
def test_an_augmented_image_is_a_view_of_the_augmented_shape(tmp_path, width, elevation):
    def create_batch(shape, azimuth, elevation):
        shape.export(tmp_path / "shape.ply")
        mesh = load_mesh(tmp_path / "shape.ply")
        image = pad_to_white_square(
            render_mesh(mesh, compute_camera_axes(azimuth, elevation), 128), 96
        )
        arrays = image, mesh.sample_points(4000, 0), voxelize(mesh), [azimuth, elevation]
        return Batch(*(torch.tensor(array).float()[None] for array in arrays))

    x, y, z = compute_camera_axes(60, 27.5)[2] * [1, 1, width]
    height_scale = np.tan(np.radians(elevation)) * np.hypot(x, z) / y
    azimuth = np.degrees(np.arctan2(z, x))
    expected = create_batch(
        create_slab_with_post().apply_scale([1, height_scale, width]), azimuth, elevation
    )
    options = *torch.tensor([[width], [elevation]]).float(), torch.eye(3)[None]
    actual = transform_batch(create_batch(create_slab_with_post(), 60, 27.5), *options)
    torch.testing.assert_close(actual.cameras, expected.cameras)
    silhouettes = [
        (frame_images(batch.images, 64).amin(3) < 160).flatten(1) for batch in (actual, expected)
    ]
    assert ops.voxel_iou(*silhouettes) > 0.85
    assert ops.voxel_iou(actual.voxels, expected.voxels, from_logits=False) > 0.75
    assert ops.point_metrics(actual.points, expected.points).hausdorff < 0.05
