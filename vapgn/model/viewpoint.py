"""The projection of a shape into its framed image, and a head that predicts its parameters."""

import math

import torch
from torch import Tensor, nn

from vapgn.geometry.camera import (
    ELEVATION,
    FIELD_OF_VIEW,
    compute_camera_axes,
    compute_fitting_distance,
)
from vapgn.model.framing import FILL_FRACTION

SECTOR_COUNT = 24
SECTOR_DEGREES = 360 / SECTOR_COUNT  # degrees

View = Tensor
"""(..., 5 or 6): the azimuth in degrees; the silhouette's centre (right, up); the logarithms of the
silhouette's longer side and of the camera's distance; and the elevation, in units of ELEVATION.
Without the last, the elevation is ELEVATION."""


def compute_sector_centres(device: torch.device | None = None) -> Tensor:
    return (torch.arange(SECTOR_COUNT, device=device) + 0.5) * SECTOR_DEGREES


def compute_true_view(points: Tensor, cameras: Tensor) -> View:
    """The View, (B, 6), of `points`, (B, N, 3), from `cameras` as a store holds them."""
    azimuth, elevation = cameras[:, :2].unbind(1)
    field_of_view = (
        cameras[:, 2] if cameras.shape[1] > 2 else torch.full_like(azimuth, FIELD_OF_VIEW)
    )
    radius = compute_point_extents(points).norm(dim=1)
    distance = compute_fitting_distance(radius, field_of_view, torch)
    projected, _ = _apply_perspective(points, azimuth, elevation, distance)
    low, high = projected.amin(2), projected.amax(2)
    rest = [(high - low).amax(1).log(), distance.log(), elevation / ELEVATION]
    return torch.cat([cameras[:, :1], (low + high) / 2, torch.stack(rest, 1)], 1)


def compute_point_extents(points: Tensor) -> Tensor:
    """(B, 3): the half extents of centred `points`. A contiguous axis reduces much faster."""
    return points.mT.contiguous().abs().amax(2)


def project_points(points: Tensor, view: View) -> tuple[Tensor, Tensor]:
    """Maps (B, N, 3) to grid_sample coordinates, and offsets towards the camera, (B, N, 1)."""
    azimuth, (side, distance) = view[:, 0], view[:, 3:5].exp().unbind(1)
    elevation = ELEVATION * (view[:, 5] if view.shape[1] > 5 else torch.ones_like(azimuth))
    plane, depth_offset = _apply_perspective(points, azimuth, elevation, distance)
    right, up = ((plane - view[:, 1:3, None]) * (2 * FILL_FRACTION / side[:, None, None])).unbind(1)
    return torch.stack([right, -up], 1).mT, depth_offset.mT


def _apply_perspective(
    points: Tensor, azimuth: Tensor, elevation: Tensor, distance: Tensor
) -> tuple[Tensor, Tensor]:
    """(B, 2, N) on the image plane, and (B, 1, N) offsets towards the camera."""
    plane, depth_offset = (compute_camera_axes(azimuth, elevation, torch) @ points.mT).split(2, 1)
    return plane / (1 - depth_offset / distance[:, None, None]).clamp(min=0.2), depth_offset


class ViewHead(nn.Module):
    """Classifies the often ambiguous azimuth into sectors, and regresses a View for each.

    The logits are a sum of harmonics. Each image therefore trains every sector, and the azimuth is
    learned modulo 90 degrees long before the front is told from the other sides.
    """

    harmonics: Tensor
    base_views: Tensor
    view_scales: Tensor

    def __init__(self, in_features: int, predicts_elevation: bool = False) -> None:
        super().__init__()
        centres = compute_sector_centres()
        angles = torch.tensor([1, 2, 3, 4, 8])[:, None] * centres * (math.pi / 180)
        size = 6 if predicts_elevation else 5
        base_views = torch.tensor([0, 0, 0, 0, 0.5, 1])[:size].repeat(SECTOR_COUNT, 1)
        base_views[:, 0] = centres
        self.register_buffer("harmonics", 2 * torch.cat([angles.cos(), angles.sin()]), False)
        self.register_buffer("base_views", base_views, False)
        self.register_buffer(
            "view_scales", torch.tensor([SECTOR_DEGREES] + [1] * (size - 1)), False
        )
        self.scores = create_small_init_linear(in_features, len(self.harmonics))
        self.views = create_small_init_linear(in_features, base_views.numel())
        # Every image trains this term, whereas a sector's own term sees one image in eight.
        self.shared = create_small_init_linear(in_features, size) if predicts_elevation else None

    def forward(self, code: Tensor) -> tuple[Tensor, View, View]:
        """Returns the sectors' logits and views, and the most probable view, detached."""
        logits = self.scores(code) @ self.harmonics
        offsets = self.views(code).unflatten(1, (SECTOR_COUNT, -1))
        if self.shared is not None:
            offsets = offsets + self.shared(code)[:, None]
        views = self.base_views + self.view_scales * offsets
        best_sector = logits.argmax(1)[:, None, None].expand(-1, 1, views.shape[2])
        return logits, views, views.detach().gather(1, best_sector)[:, 0]


def create_small_init_linear(in_features: int, out_features: int) -> nn.Linear:
    """A linear layer whose initial output is close to its bias."""
    layer = nn.Linear(in_features, out_features)
    layer.weight.data *= 0.1
    return layer
