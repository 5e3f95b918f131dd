"""The base of the networks that predict the camera and bounding box, then the shape in the box."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from vapgn.config import TrainConfig
from vapgn.model.encoders import ShallowEncoder, create_encoder
from vapgn.model.network import VAPGN, Prediction
from vapgn.model.volume import DENSE_POINT_COUNT

SUMMARY_SIZE, CODE_SIZE, PIXEL_CHANNELS = 512, 256, 16
_MAX_REGIONS = 3  # pooling regions along each side of the image
_FOREGROUND_CONTRAST = 60  # 255 - value, summed over RGB, at which a pixel is fully foreground


class BoxNetwork(VAPGN):
    """Encodes the image. A subclass decodes it."""

    point_count = DENSE_POINT_COUNT

    def __init__(self, config: TrainConfig, pretrained: bool) -> None:
        backbone = create_encoder(config.model, pretrained)
        super().__init__(backbone, config.image_size)
        self.encoder = ShallowEncoder(backbone, freeze=config.pretrained)
        fine, coarse = self.encoder.channels
        side = math.ceil(config.image_size / 16)
        regions = min(_MAX_REGIONS, side)
        self.regions = nn.Sequential(
            *(nn.Conv2d(coarse, 96, 1), nn.BatchNorm2d(96), nn.ReLU()),
            nn.AvgPool2d(side - (regions - 1) * (side // regions), side // regions),
            nn.Flatten(),
        )
        self.pooled_size = 96 * regions**2 + coarse
        self.fine, self.coarse = (nn.Conv2d(c, PIXEL_CHANNELS, 1) for c in (fine, coarse))
        self.pixel_features = nn.Sequential(
            nn.BatchNorm2d(PIXEL_CHANNELS),
            nn.ReLU(),
            nn.Conv2d(PIXEL_CHANNELS, PIXEL_CHANNELS, 3, padding=1),
        )

    def forward(self, images: Tensor) -> Prediction:
        pixels = self.frame_pixels(images)
        fine, coarse = self.encoder(self.normalize_pixels(pixels))
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 would round coordinates
            fine, coarse = fine.float(), coarse.float()
            pooled = torch.cat([self.regions(coarse), coarse.mean((2, 3))], 1)
            upsampled = interpolate(self.coarse(coarse), fine.shape[2:], mode="bilinear")
            contrast = 3 * 255 - (pixels[:, :1] + pixels[:, 1:2] + pixels[:, 2:])
            coverage = (contrast / _FOREGROUND_CONTRAST).clamp(max=1)
            return self.decode(pooled, self.pixel_features(self.fine(fine) + upsampled), coverage)

    def decode(self, pooled: Tensor, features: Tensor, coverage: Tensor) -> Prediction:
        """`pooled` is (B, pooled_size), `features` (B, PIXEL_CHANNELS, size / 8, size / 8), and
        `coverage`, (B, 1, size, size), is 1 on the object and 0 on the background."""
        raise NotImplementedError


def create_dense_block(in_features: int, out_features: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(in_features, out_features), nn.BatchNorm1d(out_features), nn.ReLU()
    )


def compute_half_extents(log_sides: Tensor) -> Tensor:
    """The half extents of the box, scaled so that its longest side is 1."""
    return (log_sides - log_sides.amax(1, keepdim=True)).exp() / 2
