"""The `photo` network, which also predicts the camera's elevation. See docs/photo.md."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from vapgn.config import TrainConfig
from vapgn.model.box_network import (
    CODE_SIZE,
    PIXEL_CHANNELS,
    SUMMARY_SIZE,
    BoxNetwork,
    compute_half_extents,
    create_dense_block,
)
from vapgn.model.framing import MIN_BRIGHTNESS
from vapgn.model.network import AuxiliaryOutputs, Prediction
from vapgn.model.viewpoint import View, ViewHead, create_small_init_linear
from vapgn.model.volume import (
    FEATURES,
    POINTS_PER_SEED,
    SEED_COUNT,
    SIDE,
    BoxVoxelHead,
    clamp_to_box,
    make_lattice,
    sample_image,
    sample_volume,
)

_SILHOUETTE_SIZE, _PROFILE_SIZE = 64, 32
_LINE_CHANNELS = 16
_WHITENING_RAMP = 6  # levels, which keeps the output continuous in the pixels
_PROBE_DISTANCE = 0.025  # of a seed's silhouette samples, along each axis


class PhotoNetwork(BoxNetwork):
    def __init__(self, config: TrainConfig, pretrained: bool = False) -> None:
        super().__init__(config, pretrained)
        self.profile_norm = nn.BatchNorm1d(6 * _PROFILE_SIZE)
        self.summary = create_dense_block(self.pooled_size + 6 * _PROFILE_SIZE, SUMMARY_SIZE)
        self.residual = nn.Sequential(
            create_dense_block(SUMMARY_SIZE, CODE_SIZE), nn.Linear(CODE_SIZE, SUMMARY_SIZE)
        )
        self.code = create_dense_block(SUMMARY_SIZE, CODE_SIZE)
        self.view_head = ViewHead(SUMMARY_SIZE, predicts_elevation=True)
        self.box_head = create_small_init_linear(SUMMARY_SIZE, 3)
        self.volume = _LineVolume()
        self.box_correction = create_small_init_linear(CODE_SIZE, 3)
        self.point_head = _RefiningPointHead()
        self.voxel_head = BoxVoxelHead() if config.voxel_weight else None

    def frame_pixels(self, images: Tensor) -> Tensor:
        """Also whitens the background, or an off-white one would count as a faint silhouette."""
        inverted = 255 - super().frame_pixels(images)
        red, green, blue = inverted.split(1, 1)  # amax is slow on interleaved channels
        excess = red.maximum(green).maximum(blue) - (255 - MIN_BRIGHTNESS)
        return 255 - inverted * (excess / _WHITENING_RAMP).clamp(0, 1)

    def decode(self, pooled: Tensor, features: Tensor, coverage: Tensor) -> Prediction:
        silhouette = interpolate(coverage.contiguous(), _SILHOUETTE_SIZE, mode="bilinear")
        profiles = self.profile_norm(_compute_profiles(silhouette))
        summary = self.summary(torch.cat([pooled, profiles], 1))
        summary = summary + self.residual(summary)
        log_sides = self.box_head(summary)
        sector_logits, views, view = self.view_head(summary)
        initial_box = compute_half_extents(log_sides)
        volume, code = self.volume(
            self.code(summary), features, silhouette, view, initial_box.detach()
        )
        box = compute_half_extents(log_sides + self.box_correction(code))
        return Prediction(
            self.point_head(code, volume, features, silhouette, view, box),
            None if self.voxel_head is None else self.voxel_head(volume, box.detach()),
            AuxiliaryOutputs(torch.stack([initial_box, box], 1), sector_logits, views),
        )


def _compute_profiles(silhouette: Tensor) -> Tensor:
    """(B, 6 * _PROFILE_SIZE): the margins and the covered length of each row and each column.

    They give the proportions more exactly than ImageNet features, which tolerate deformation.
    """
    lines = torch.cat([silhouette[:, 0], silhouette[:, 0].mT], 1)
    margins = [side.cumsum(2).clamp(max=1).mean(2) for side in (lines, lines.flip(2))]
    profiles = torch.cat([*margins, lines.mean(2)], 1)
    return profiles.unflatten(1, (6 * _PROFILE_SIZE, -1)).mean(2)


class _LineVolume(nn.Module):
    """A grid of features over the box, from the code and from the image at each cell."""

    cell_centres: Tensor
    octant_centres: Tensor

    def __init__(self) -> None:
        super().__init__()
        cell_centres = make_lattice(SIDE).view(-1, 3)
        octant_centres = cell_centres[:, None] + make_lattice(2).view(-1, 3) / SIDE
        self.register_buffer("cell_centres", cell_centres, False)
        self.register_buffer("octant_centres", octant_centres.flatten(0, 1), False)
        self.prior = nn.Linear(CODE_SIZE, 2 * SIDE**3)
        self.embedding = nn.Parameter(0.3 * torch.randn(SIDE, SIDE, SIDE, FEATURES))
        self.bias = create_small_init_linear(CODE_SIZE, FEATURES)
        self.projection = nn.Linear(2 * (PIXEL_CHANNELS + 1 + 8) + 2, FEATURES)
        self.blocks = nn.Sequential(_LineMixer(), _LineMixer())
        self.out = nn.Sequential(nn.LayerNorm(FEATURES), nn.Linear(FEATURES, FEATURES), nn.ReLU())
        self.reduce = nn.Linear(FEATURES, 8)
        self.code_update = create_dense_block(8 * (SIDE // 2) ** 3, CODE_SIZE)

    def forward(
        self, code: Tensor, features: Tensor, silhouette: Tensor, view: View, box: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The features, (B, X, Y, Z, C), and `code` updated from them."""
        pixels, depth_offset = sample_image(features, self.cell_centres * box[:, None], view)
        coverage, _ = sample_image(silhouette, self.octant_centres * box[:, None], view)
        samples = [pixels, 3 * depth_offset, 2 * coverage.unflatten(1, (-1, 8)).flatten(2) - 1]
        sampled = torch.cat(samples, 2).unflatten(1, (SIDE,) * 3)
        prior = self.prior(code).unflatten(1, (SIDE, SIDE, SIDE, 2))
        # Most objects are symmetric, so the mirrored cell's features stand in for occluded ones.
        grid = self.projection(torch.cat([sampled, sampled.flip(3), prior], 4))
        volume = self.out(self.blocks(grid + self.embedding + self.bias(code)[:, None, None, None]))
        pooled = self.reduce(volume).reshape(-1, *[SIDE // 2, 2] * 3, 8).mean((2, 4, 6))
        return volume, code + self.code_update(pooled.flatten(1))


class _LineMixer(nn.Module):
    """A residual block with a dense layer along each line of cells, for each of the three axes."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(FEATURES)
        self.expand = nn.Linear(FEATURES, 6 * _LINE_CHANNELS)
        line_size = SIDE * _LINE_CHANNELS
        self.lines = nn.ModuleList(nn.Linear(line_size, line_size) for _ in range(3))
        self.contract = nn.Linear(6 * _LINE_CHANNELS, FEATURES)

    def forward(self, grid: Tensor) -> Tensor:  # (B, X, Y, Z, C)
        *parts, local = (
            self.expand(self.norm(grid))
            .relu()
            .split([*[_LINE_CHANNELS] * 3, 3 * _LINE_CHANNELS], 4)
        )
        mixed = [
            layer(part.movedim(axis, 3).flatten(3)).relu().unflatten(3, (SIDE, -1)).movedim(3, axis)
            for axis, (layer, part) in enumerate(zip(self.lines, parts, strict=True), 1)
        ]
        return grid + self.contract(torch.cat([*mixed, local], 4))


class _RefiningPointHead(nn.Module):
    """Predicts seeds from the code, moves them by the volume, and splits them by the image too."""

    probe_offsets: Tensor

    def __init__(self) -> None:
        super().__init__()
        probe_offsets = _PROBE_DISTANCE * torch.cat([torch.eye(3), -torch.eye(3)])
        self.register_buffer("probe_offsets", probe_offsets, False)
        self.seeds = create_small_init_linear(CODE_SIZE, SEED_COUNT * 3)
        self.embedding = nn.Parameter(0.3 * torch.randn(SEED_COUNT, FEATURES))
        self.bias = create_small_init_linear(CODE_SIZE, FEATURES)
        self.first = nn.Linear(3 + FEATURES, FEATURES)
        self.movements = create_small_init_linear(FEATURES, 3)
        self.second = nn.Linear(3 + FEATURES + PIXEL_CHANNELS + 1 + len(probe_offsets), FEATURES)
        self.split = nn.Sequential(nn.ReLU(), nn.Linear(FEATURES, FEATURES), nn.ReLU())
        self.offsets = nn.Linear(FEATURES, POINTS_PER_SEED * 3)
        nn.init.uniform_(self.seeds.bias, -0.7, 0.7)
        nn.init.normal_(self.offsets.bias, 0, 0.3)

    def forward(
        self,
        code: Tensor,
        volume: Tensor,
        features: Tensor,
        silhouette: Tensor,
        view: View,
        box: Tensor,
    ) -> Tensor:
        """(B, DENSE_POINT_COUNT, 3): each seed's first child, then each one's second, and so on."""
        seeds = self.seeds(code).unflatten(1, (SEED_COUNT, 3))
        positions = seeds.detach().clamp(-1, 1)
        hidden = self.first(
            torch.cat([positions, sample_volume(volume, positions, self.training)], 2)
        )
        hidden = hidden + self.embedding + self.bias(code)[:, None]
        seeds = seeds + 0.3 * self.movements(hidden.relu())

        positions = seeds.detach().clamp(-1, 1)
        centres = positions * box.detach()[:, None]
        pixels, depth_offset = sample_image(features, centres, view)
        probes = (centres[:, :, None] + self.probe_offsets).flatten(1, 2)
        coverage = sample_image(silhouette, probes, view)[0].unflatten(1, (SEED_COUNT, -1))
        samples = [
            sample_volume(volume, positions, self.training),
            pixels,
            3 * depth_offset,
            2 * coverage.flatten(2) - 1,
        ]
        hidden = hidden + self.second(torch.cat([positions, *samples], 2))
        # The children's coordinates stay in one long axis, where elementwise operations vectorize.
        points = seeds.repeat(1, 1, POINTS_PER_SEED) + 0.15 * self.offsets(self.split(hidden))
        points = clamp_to_box(points) * box.repeat(1, POINTS_PER_SEED)[:, None]
        return points.unflatten(2, (POINTS_PER_SEED, 3)).transpose(1, 2).flatten(1, 2)
