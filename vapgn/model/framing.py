"""Cropping and resizing, so that the encoder always sees the object centred and at one size.

It is part of the network, so training, prediction and an exported model preprocess identically.
"""

import torch
from torch import Tensor

FILL_FRACTION = 0.9  # of the square's side, for the longer side of the object
MIN_BRIGHTNESS = 243  # of background in every channel, which allows for JPEG noise


def frame_images(images: Tensor, size: int) -> Tensor:
    """Maps objects on white, (B, H, W, 3) in [0, 255], to float32 (B, size, size, 3)."""
    inverted = 255 - images.float()  # the background is 0, like the padding
    height, width = inverted.shape[1:3]
    top, bottom = _find_extent(inverted.flatten(2).amax(2))
    left, right = _find_extent(inverted.flatten(2).amax(1).unflatten(1, (width, 3)).amax(2))
    step = torch.maximum(bottom - top, right - left) / (FILL_FRACTION * size)
    row_weights = _compute_resampling_weights((top + bottom) / 2, step, height, size)
    column_weights = _compute_resampling_weights((left + right) / 2, step, width, size)
    resized_rows = (row_weights @ inverted.flatten(2)).unflatten(2, (width, 3)).transpose(1, 2)
    framed = (column_weights @ resized_rows.flatten(2)).unflatten(2, (size, 3)).transpose(1, 2)
    return 255 - framed.float().contiguous()


def _find_extent(inverted: Tensor) -> tuple[Tensor, Tensor]:
    """The object's begin and end along one axis, as (B, 1, 1). A blank image spans the axis."""
    is_object = (inverted > 255 - MIN_BRIGHTNESS).float()
    begin, end = is_object.argmax(1), inverted.shape[1] - is_object.flip(1).argmax(1)
    return begin.float().view(-1, 1, 1), end.float().view(-1, 1, 1)


def _compute_resampling_weights(centre: Tensor, step: Tensor, length: int, size: int) -> Tensor:
    """(B, size, length): the fraction of each output pixel that each input pixel covers.

    An output pixel is at least as wide as an input pixel, which makes upsampling bilinear.
    """
    input_edges = torch.arange(length, device=step.device).float()
    offsets = torch.arange(size, device=step.device)[:, None] + (1 - size) / 2
    output_centres = centre + step * offsets
    width = step.clamp(min=1)
    begin = torch.maximum(input_edges, output_centres - width / 2)
    end = torch.minimum(input_edges + 1, output_centres + width / 2)
    return (end - begin).clamp(min=0) / width
