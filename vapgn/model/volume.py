"""A feature grid over a shape's bounding box, and the heads that decode voxels and points."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, grid_sample

from vapgn.config import GRID
from vapgn.geometry.grids import scale_grids
from vapgn.model.viewpoint import View, create_small_init_linear, project_points

SIDE = 8  # cells along each side
_CHANNELS, FEATURES = 48, 64
SEED_COUNT, POINTS_PER_SEED = 512, 32
DENSE_POINT_COUNT = SEED_COUNT * POINTS_PER_SEED
_EMPTY_LOGIT = -6  # the logit of a voxel outside the box


def make_lattice(side: int) -> Tensor:
    """(side, side, side, 3): the centres of the cells of a cube from -1 to 1."""
    centres = (2 * torch.arange(side) + 1) / side - 1
    return torch.stack(torch.meshgrid(centres, centres, centres, indexing="ij"), 3)


def sample_image(image: Tensor, points: Tensor, view: View) -> tuple[Tensor, Tensor]:
    """(B, N, C) of `image` where `points` project, and their offsets towards the camera."""
    coordinates, depth_offset = project_points(points, view)
    return grid_sample(image, coordinates[:, None], align_corners=False)[:, :, 0].mT, depth_offset


def sample_volume(volume: Tensor, positions: Tensor, training: bool) -> Tensor:
    """(B, N, C) of `volume`, (B, X, Y, Z, C), interpolated at `positions` from -1 to 1.

    In training on the CPU this weighted sum of rows is several times faster than grid_sample. It
    has no gradient for `positions`.
    """
    if not (training and positions.is_cpu):
        grid = positions.flip(2)[:, None, None]
        return grid_sample(volume.movedim(4, 1), grid, "bilinear", "border", False).flatten(2).mT
    cells = ((positions.nan_to_num() + 1) * (SIDE / 2) - 0.5).clamp(0, SIDE - 1).flatten(0, 1).T
    low = cells.floor().clamp(max=SIDE - 2)
    x, y, z = torch.stack([1 - (cells - low), cells - low], 1)
    weights = (x[:, None, None] * y[:, None] * z).flatten(0, 2).T
    strides = torch.tensor([SIDE**2, SIDE, 1.0])
    starts = (strides @ low).long().view(len(volume), -1) + SIDE**3 * torch.arange(len(volume))[
        :, None
    ]
    rows = starts.view(-1, 1) + ((make_lattice(2).view(8, 3) + 0.5) @ strides).long()
    sampled = embedding_bag(
        rows, volume.flatten(0, 3), mode="sum", per_sample_weights=weights.contiguous()
    )
    return sampled.unflatten(0, positions.shape[:2])


def clamp_to_box(points: Tensor) -> Tensor:
    """A leaky clamp: points concentrate on the box's faces, as surfaces do, but keep a gradient."""
    return points + (points.detach().clamp(-1, 1) - points.detach()) * 0.9


class Volume(nn.Module):
    """Each cell combines features of the global code with image features at its projection."""

    cell_centres: Tensor
    octant_centres: Tensor

    def __init__(self, code_size: int, pixel_channels: int, silhouette_channels: int) -> None:
        super().__init__()
        octant_centres = make_lattice(2 * SIDE).view(*[SIDE, 2] * 3, 3).permute(0, 2, 4, 1, 3, 5, 6)
        self.register_buffer("cell_centres", make_lattice(SIDE).view(-1, 3), False)
        self.register_buffer("octant_centres", octant_centres.reshape(-1, 3), False)
        self.seed = nn.Linear(code_size, 32 * (SIDE // 2) ** 3)
        self.grow = nn.Sequential(
            nn.BatchNorm3d(32), nn.ReLU(), nn.ConvTranspose3d(32, _CHANNELS, 4, 2, 1)
        ).to(memory_format=torch.channels_last_3d)
        # These attribute names are checkpoint keys. `places` is a positional embedding,
        # `everywhere` a bias for all cells, and `seen` the projection of the image features.
        self.places = nn.Parameter(0.3 * torch.randn(SIDE, SIDE, SIDE, _CHANNELS))
        self.everywhere = create_small_init_linear(code_size, _CHANNELS)
        self.seen = nn.Linear(2 * (pixel_channels + 1 + 8 * silhouette_channels), _CHANNELS)
        self.mix = _AxialMixer(_CHANNELS)
        self.box = create_small_init_linear(_CHANNELS, 3)
        self.out = nn.Sequential(
            nn.BatchNorm1d(_CHANNELS), nn.ReLU(), nn.Linear(_CHANNELS, FEATURES), nn.ReLU()
        )

    def forward(
        self, code: Tensor, features: Tensor, silhouettes: Tensor, view: View, box: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The features, (B, X, Y, Z, C), and a correction to the logarithms of the box's sides."""
        pixels, depth_offset = sample_image(features, self.cell_centres * box[:, None], view)
        coverage, _ = sample_image(silhouettes, self.octant_centres * box[:, None], view)
        samples = [pixels, 3 * depth_offset, coverage.unflatten(1, (-1, 8)).flatten(2)]
        sampled = torch.cat(samples, 2).unflatten(1, (SIDE,) * 3)
        seed = self.seed(code).unflatten(1, (*(SIDE // 2,) * 3, -1))
        grid = self.grow(seed.movedim(4, 1)).movedim(1, 4) + self.places
        grid = grid + self.everywhere(code)[:, None, None, None]
        # Most objects are symmetric, so the mirrored cell's features stand in for occluded ones.
        grid = self.mix(grid + self.seen(torch.cat([sampled, sampled.flip(3)], 4)))
        out = self.out(grid.flatten(0, 3)).view(-1, SIDE, SIDE, SIDE, FEATURES)
        return out, self.box(grid.mean((1, 2, 3)))


class _AxialMixer(nn.Module):
    """Convolves the grid's mean along each axis. That gives a large receptive field cheaply."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.planes = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(channels), nn.Conv2d(channels, channels, 3, padding=1))
            for _ in range(3)
        )
        self.first, self.second = nn.Linear(channels, channels), nn.Linear(channels, channels)

    def forward(self, grid: Tensor) -> Tensor:  # (B, X, Y, Z, C)
        hidden = self.first(grid)
        for axis, plane in enumerate(self.planes, 1):
            hidden = hidden + plane(grid.mean(axis).movedim(3, 1)).movedim(1, 3).unsqueeze(axis)
        return grid + self.second(hidden.relu())


class BoxVoxelHead(nn.Module):
    """Decodes each cell into a block of logits, then resamples the box into the unit cube."""

    def __init__(self) -> None:
        super().__init__()
        self.logits = nn.Linear(FEATURES, (GRID // SIDE) ** 3)

    def forward(self, volume: Tensor, box: Tensor) -> Tensor:
        blocks = self.logits(volume).unflatten(4, (GRID // SIDE,) * 3)
        logits = blocks.permute(0, 1, 4, 2, 5, 3, 6).reshape(-1, GRID, GRID, GRID)
        # The surface occupies each voxel that it touches, so the voxels extend past the box.
        return scale_grids(logits - _EMPTY_LOGIT, 2 * box + 1 / GRID) + _EMPTY_LOGIT


class DensePointHead(nn.Module):
    """Predicts seed points from the code, then splits each by the volume's features at it."""

    def __init__(self, code_size: int) -> None:
        super().__init__()
        self.seeds = create_small_init_linear(code_size, SEED_COUNT * 3)
        # Checkpoint keys: `identities` are seed embeddings, `surroundings` the input projection.
        self.identities = nn.Parameter(0.3 * torch.randn(SEED_COUNT, FEATURES))
        self.surroundings = nn.Linear(3 + FEATURES, FEATURES)
        self.split = nn.Sequential(nn.ReLU(), nn.Linear(FEATURES, FEATURES), nn.ReLU())
        self.offsets = nn.Linear(FEATURES, POINTS_PER_SEED * 3)
        nn.init.uniform_(self.seeds.bias, -0.7, 0.7)
        nn.init.normal_(self.offsets.bias, 0, 0.3)

    def forward(self, code: Tensor, volume: Tensor, box: Tensor) -> Tensor:
        """(B, DENSE_POINT_COUNT, 3): each seed's first child, then each one's second, and so on."""
        seeds = self.seeds(code).unflatten(1, (SEED_COUNT, 3))
        positions = seeds.detach()
        hidden = self.surroundings(
            torch.cat([positions, sample_volume(volume, positions, self.training)], 2)
        )
        offsets = self.offsets(self.split(hidden + self.identities)).unflatten(
            2, (POINTS_PER_SEED, 3)
        )
        points = (seeds[:, None] + 0.2 * offsets.transpose(1, 2)).flatten(1, 2)
        return clamp_to_box(points) * box[:, None]
