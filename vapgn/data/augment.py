"""Random augmentations that keep each image consistent with its shape, on the batch's device.

Without them a network memorizes a few hundred shapes from their colours and silhouettes.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from vapgn.data.batches import Batch
from vapgn.devices import to_device
from vapgn.geometry.camera import ELEVATION, compute_camera_axes
from vapgn.geometry.grids import scale_grids

_MAX_ELEVATION_OFFSET = 10  # degrees from ELEVATION; correcting more would deform the shape


def augment(
    batch: Batch, rng: np.random.Generator, max_width_scale: float, max_elevation_scale: float
) -> Batch:
    """Mirrors half the samples, and stretches and recolours each. Returns floating tensors.

    `max_width_scale` bounds the factor on a shape's width, and `max_elevation_scale` the factor on
    the sine of its camera's elevation.
    """
    batch_size = len(batch.images)
    widths = rng.choice([-1.0, 1.0], batch_size) * max_width_scale ** rng.uniform(-1, 1, batch_size)
    sines = max_elevation_scale ** rng.uniform(-1, 1, batch_size) * math.sin(
        math.radians(ELEVATION)
    )
    parameters = widths, np.degrees(np.arcsin(sines)), _sample_color_matrices(batch_size, rng)
    return transform_batch(
        batch, *(to_device(p.astype("f4"), batch.images.device) for p in parameters)
    )


def mirror_and_recolor(batch: Batch, rng: np.random.Generator) -> Batch:
    """As `augment` without the stretch, so it is exact for any camera."""
    batch_size, device = len(batch.images), batch.images.device
    is_mirrored = to_device(rng.random(batch_size) < 0.5, device)
    color_matrices = to_device(_sample_color_matrices(batch_size, rng).astype("f4"), device)

    def select_mirrored(mirrored: Tensor, original: Tensor) -> Tensor:
        return torch.where(is_mirrored.view(-1, *[1] * (original.dim() - 1)), mirrored, original)

    inverted_pixels = (255 - select_mirrored(batch.images.flip(2), batch.images)).float()
    inverted_pixels = (inverted_pixels.flatten(1, 2) @ color_matrices.mT).clamp_(max=255)
    points, cameras, signs = (
        batch.points.float().clone(),
        batch.cameras.clone(),
        1 - 2 * is_mirrored,
    )
    points[..., 2] *= signs[:, None]
    cameras[:, 0] *= signs
    voxels = select_mirrored(batch.voxels.flip(3), batch.voxels).float()
    return Batch(255 - inverted_pixels.view(batch.images.shape), points, voxels, cameras)


def _sample_color_matrices(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.dirichlet([0.3] * 3, (count, 3)) * rng.uniform(0.7, 1.2, (count, 1, 1))


def transform_batch(
    batch: Batch, widths: Tensor, elevations: Tensor, color_matrices: Tensor
) -> Batch:
    """Scales each shape along Z by `widths`, and along Y so that its camera is at `elevations`.

    If the camera is stretched along with the shape, the image changes by a linear map. That needs
    a camera near ELEVATION. Any other counts as unknown, and only the sign of its width applies.
    `color_matrices`, (B, 3, 3), mix the channels.
    """
    azimuths, old_elevations = batch.cameras[:, :2].unbind(1)
    is_known = azimuths.isfinite() & ((old_elevations - ELEVATION).abs() < _MAX_ELEVATION_OFFSET)
    widths = torch.where(is_known, widths, widths.sign())
    old_axes = compute_camera_axes(
        azimuths.where(is_known, 0), old_elevations.where(is_known, ELEVATION), torch
    )
    x, y, z = old_axes[:, 2].unbind(1)
    heights = elevations.deg2rad().tan() * x.hypot(z * widths) / y
    scale = torch.stack([torch.ones_like(x), heights, widths], 1)
    azimuths = torch.atan2(z * widths, x).rad2deg()
    new_axes = compute_camera_axes(azimuths, elevations, torch)

    inverted_pixels = 255 - batch.images.float()  # the background is 0, so it stays white
    maps = (new_axes[:, :2] * scale[:, None]) @ old_axes[:, :2].mT
    inverted_pixels = _warp_images(inverted_pixels.permute(0, 3, 1, 2), maps)
    inverted_pixels = (color_matrices @ inverted_pixels.flatten(2)).clamp(max=255)
    images = 255 - inverted_pixels.mT.reshape(batch.images.shape)

    extent = batch.points.float().abs().amax(1)
    scale *= extent.amax(1, keepdim=True) / (extent * scale.abs()).amax(1, keepdim=True)
    cameras = torch.where(is_known[:, None], torch.stack([azimuths, elevations], 1), torch.nan)
    voxels = scale_grids(batch.voxels.float(), scale)
    return Batch(images, batch.points * scale[:, None], voxels, cameras)


def _warp_images(images: Tensor, maps: Tensor) -> Tensor:
    """Warps square `images` by `maps`, (B, 2, 2), on (right, up), that preserve vertical lines.

    Each result is scaled down to fit the image. The network crops it again.
    """
    x_scale, _, shear, y_scale = (maps / maps.abs().sum(2).amax(1)[:, None, None]).flatten(1).T
    size = images.shape[2]
    coordinates = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    columns = coordinates / x_scale[:, None, None]
    rows = (coordinates[:, None] + shear[:, None, None] * columns) / y_scale[:, None, None]
    return grid_sample(images, torch.stack([columns.expand_as(rows), rows], 3), align_corners=False)
