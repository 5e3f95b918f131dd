"""Finds the main object in a cluttered photo with Segment Anything 2: the `segment` extra."""

import os
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from PIL import Image

from vapgn.console import print_status
from vapgn.errors import UserError

MODEL_VARIABLE, _DEFAULT_MODEL = "VAPGN_SEGMENTATION_MODEL", "facebook/sam2.1-hiera-tiny"
_BOX_MARGINS = 0.03, 0.12, 0.22  # as fractions of the photo's sides
_POINT_POSITIONS = 0.25, 0.375, 0.5, 0.625, 0.75
_MIN_AREA, _MAX_BORDER_FRACTION, _MIN_QUALITY, _MIN_STABILITY = 0.02, 0.1, 0.5, 0.8


def can_segment() -> bool:
    return find_spec("transformers") is not None


@cache
def _load_segmenter(name: str) -> tuple[Any, Any]:
    import transformers

    print_status(f"Finding the object with {name}; check its outline in the plot")
    try:
        model = transformers.Sam2Model.from_pretrained(name)
        return transformers.Sam2Processor.from_pretrained(name), model
    except (OSError, AttributeError) as error:  # the latter if transformers is too old
        raise UserError(
            f"the segmentation model {name} could not be loaded; connect once with the `segment` "
            f"extra installed, set {MODEL_VARIABLE} to its directory, or give --mask"
        ) from error


@torch.no_grad()
def segment_object(image: Image.Image) -> Image.Image | None:
    """The mask of a large object that RGB `image` shows whole, or None if there is none.

    Boxes and points around the centre are the prompts. Of the masks that the model is confident
    in and that stay clear of the border, the choice favours the largest.
    """
    processor, model = _load_segmenter(os.environ.get(MODEL_VARIABLE, _DEFAULT_MODEL))
    pixels = processor(images=image, return_tensors="pt")["pixel_values"]
    embeddings, size = model.get_image_embeddings(pixels), pixels.shape[-1]
    boxes = torch.tensor([[margin, margin, 1 - margin, 1 - margin] for margin in _BOX_MARGINS])
    points = torch.cartesian_prod(*[torch.tensor(_POINT_POSITIONS)] * 2)
    prompts = {"input_boxes": size * boxes[None]}, {"input_points": size * points[None, :, None]}
    outputs = [model(image_embeddings=embeddings, **prompt) for prompt in prompts]
    logits = torch.cat([output.pred_masks.flatten(0, 2) for output in outputs])
    qualities = torch.cat([output.iou_scores.flatten() for output in outputs])
    best = select_mask(logits.numpy(), qualities.numpy())
    if best is None:
        return None
    resized = Image.fromarray(logits[best].numpy()).resize(image.size, Image.Resampling.BILINEAR)
    return Image.fromarray(np.asarray(resized) > 0).convert("L")


def select_mask(logits: np.ndarray, qualities: np.ndarray) -> int | None:
    """The index of the main object among masks with `logits`, (N, H, W), and predicted IoUs."""
    masks = logits > 0
    borders = np.concatenate([masks[:, 1], masks[:, -2], masks[:, :, 1], masks[:, :, -2]], 1)
    areas = masks.mean((1, 2))
    # A mask that shrinks much when its threshold rises is a guess between regions.
    stabilities = (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clip(1)
    is_valid = (areas > _MIN_AREA) & (borders.mean(1) < _MAX_BORDER_FRACTION)
    is_valid &= (qualities > _MIN_QUALITY) & (stabilities > _MIN_STABILITY)
    return int((is_valid * qualities * areas).argmax()) if is_valid.any() else None
