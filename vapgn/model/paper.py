"""The paper's network. The paper specifies each head's layer count, but not the widths."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from vapgn.config import GRID, TrainConfig
from vapgn.model.encoders import create_encoder
from vapgn.model.network import VAPGN, Prediction

SPARSE_POINT_COUNT = 1024
_SEED_GRID_SIZE = GRID // 2**3  # three deconvolutions double it to GRID
_WIDTHS = {"full": ((1024, 1024, 1024), (256, 160)), "mobile": ((1024, 1024, 512), (128, 144))}


class PaperNetwork(VAPGN):
    point_count = SPARSE_POINT_COUNT

    def __init__(self, config: TrainConfig, pretrained: bool = False) -> None:
        encoder = create_encoder(config.model, pretrained)
        super().__init__(encoder, config.image_size)
        channels = encoder.num_features
        point_widths, voxel_widths = _WIDTHS[config.model]
        self.encoder = encoder
        self.point_head = PointHead(channels, point_widths, config.model == "mobile")
        self.voxel_head = VoxelHead(channels, voxel_widths) if config.voxel_weight else None

    def forward(self, images: Tensor) -> Prediction:
        features = self.encode(images)
        voxels = None if self.voxel_head is None else self.voxel_head(features)
        return Prediction(self.point_head(features), voxels)

    def encode(self, images: Tensor) -> Tensor:
        features: Tensor = self.encoder(self.normalize_pixels(self.frame_pixels(images)))
        return features


class PointHead(nn.Module):
    """Four dense layers, which in the mobile model are 1 x 1 convolutions."""

    def __init__(self, in_channels: int, widths: Sequence[int], convolutional: bool) -> None:
        super().__init__()

        def create_dense(in_width: int, out_width: int) -> nn.Module:
            return (
                nn.Conv2d(in_width, out_width, 1)
                if convolutional
                else nn.Linear(in_width, out_width)
            )

        self.convolutional = convolutional
        self.hidden = nn.Sequential(nn.Dropout(0.3))
        for in_width, out_width in pairwise((in_channels, *widths)):
            self.hidden.extend([create_dense(in_width, out_width), nn.ReLU()])
        self.out = create_dense(widths[-1], SPARSE_POINT_COUNT * 3)
        # Spreads the initial points over the box: Chamfer loss barely separates coincident points.
        nn.init.uniform_(self.out.get_parameter("bias"), -0.3, 0.3)

    def forward(self, features: Tensor) -> Tensor:  # (B, F) to (B, SPARSE_POINT_COUNT, 3)
        hidden = self.hidden(features[..., None, None] if self.convolutional else features)
        # bfloat16 would round coordinates to 1/500 of the box.
        with torch.autocast(features.device.type, enabled=False):
            return self.out(hidden.float()).reshape(-1, SPARSE_POINT_COUNT, 3)


class VoxelHead(nn.Module):
    """Three convolutions and three deconvolutions, wide only where the grid is coarse."""

    def __init__(self, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__()

        def add_norm_relu(layer: nn.Conv3d | nn.ConvTranspose3d) -> nn.Module:
            return nn.Sequential(layer, nn.BatchNorm3d(layer.out_channels), nn.ReLU())

        def create_conv(in_width: int, out_width: int) -> nn.Module:
            return add_norm_relu(nn.Conv3d(in_width, out_width, 3, padding=1, bias=False))

        def create_deconv(in_width: int, out_width: int) -> nn.Module:
            return add_norm_relu(
                nn.ConvTranspose3d(in_width, out_width, 4, 2, padding=1, bias=False)
            )

        first_width, second_width = widths
        self.layers = nn.Sequential(
            create_conv(in_channels // _SEED_GRID_SIZE**3, first_width),
            create_conv(first_width, second_width),
            create_deconv(second_width, 64),
            create_conv(64, 32),
            create_deconv(32, 16),
            nn.ConvTranspose3d(16, 1, 4, 2, padding=1),
        )

    def forward(self, features: Tensor) -> Tensor:  # (B, F) to (B, GRID, GRID, GRID) logits
        seed = features.unflatten(1, (-1, _SEED_GRID_SIZE, _SEED_GRID_SIZE, _SEED_GRID_SIZE))
        return self.layers(seed.contiguous(memory_format=torch.channels_last_3d)).squeeze(1)
