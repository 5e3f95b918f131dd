"""The base class and the outputs of both recipes' networks."""

from typing import NamedTuple

import numpy as np
import timm
import torch
from torch import Tensor, nn

from vapgn.io.images import ImageSource
from vapgn.io.photos import read_photo
from vapgn.model.framing import frame_images


class AuxiliaryOutputs(NamedTuple):
    """Intermediate predictions that the loss supervises."""

    boxes: Tensor  # (B, 2, 3): the bounding box's half extents, before and after refinement
    sector_logits: Tensor  # (B, SECTOR_COUNT): for the camera's azimuth sector
    views: Tensor  # (B, SECTOR_COUNT, 5 or 6): the View, given each sector


class Prediction(NamedTuple):
    points: Tensor  # (B, point_count, 3)
    voxels: Tensor | None  # (B, GRID, GRID, GRID) logits, if there is a voxel head
    auxiliary: AuxiliaryOutputs | None = None


class VAPGN(nn.Module):
    """Maps images of objects on white, (B, H, W, 3) in [0, 255] at any size, to a Prediction."""

    point_count: int
    voxel_head: nn.Module | None
    mean: Tensor
    deviation: Tensor

    def __init__(self, encoder: nn.Module, image_size: int) -> None:
        super().__init__()
        self.image_size = image_size
        statistics = timm.data.resolve_model_data_config(encoder)
        self.register_buffer("mean", 255 * torch.tensor(statistics["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", 255 * torch.tensor(statistics["std"]).view(3, 1, 1))

    @torch.inference_mode()
    def predict_points(self, image: ImageSource, mask: ImageSource | None = None) -> np.ndarray:
        """Predicts the points, (point_count, 3) float32, of the one object in `image`.

        Args:
            image: A path, a PIL image, or a uint8 array of shape (H, W) or (H, W, channels).
            mask: An image of the same kinds that is white, or opaque, on the object.
        """
        pixels = torch.from_numpy(read_photo(image, mask, self.image_size))
        return np.asarray(self(pixels[None].to(self.mean.device)).points[0].cpu())

    def frame_pixels(self, images: Tensor) -> Tensor:  # to (B, 3, size, size)
        return frame_images(images, self.image_size).permute(0, 3, 1, 2)

    def normalize_pixels(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.deviation
