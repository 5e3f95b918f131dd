"""The `plus` network, for cameras at the standard elevation."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from vapgn.config import TrainConfig
from vapgn.model.box_network import (
    CODE_SIZE,
    PIXEL_CHANNELS,
    SUMMARY_SIZE,
    BoxNetwork,
    compute_half_extents,
    create_dense_block,
)
from vapgn.model.network import AuxiliaryOutputs, Prediction
from vapgn.model.viewpoint import ViewHead, create_small_init_linear
from vapgn.model.volume import BoxVoxelHead, DensePointHead, Volume

_SILHOUETTE_SIZE = 32


class PlusNetwork(BoxNetwork):
    def __init__(self, config: TrainConfig, pretrained: bool = False) -> None:
        super().__init__(config, pretrained)
        self.summary = create_dense_block(self.pooled_size, SUMMARY_SIZE)
        self.code = create_dense_block(SUMMARY_SIZE, CODE_SIZE)
        self.view_head = ViewHead(SUMMARY_SIZE)
        self.box_head = create_small_init_linear(SUMMARY_SIZE, 3)
        self.volume = Volume(CODE_SIZE, PIXEL_CHANNELS, silhouette_channels=2)
        self.point_head = DensePointHead(CODE_SIZE)
        self.voxel_head = BoxVoxelHead() if config.voxel_weight else None

    def decode(self, pooled: Tensor, features: Tensor, coverage: Tensor) -> Prediction:
        summary = self.summary(pooled)
        code, log_sides = self.code(summary), self.box_head(summary)
        sector_logits, views, view = self.view_head(summary)
        initial_box = compute_half_extents(log_sides)
        volume, correction = self.volume(
            code, features, _compute_silhouettes(coverage), view, initial_box.detach()
        )
        box = compute_half_extents(log_sides + correction)
        return Prediction(
            self.point_head(code, volume, box),
            None if self.voxel_head is None else self.voxel_head(volume, box.detach()),
            AuxiliaryOutputs(torch.stack([initial_box, box], 1), sector_logits, views),
        )


def _compute_silhouettes(coverage: Tensor) -> Tensor:
    """(B, 2, H, W): the object's silhouette, sharp and blurred."""
    sharp = avg_pool2d(coverage, coverage.shape[2] // _SILHOUETTE_SIZE)
    return 2 * torch.cat([sharp, avg_pool2d(sharp, 5, 1, 2)], 1)
