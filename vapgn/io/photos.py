"""Finds a user's photos, and separates the object from its background."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from vapgn.console import print_status
from vapgn.errors import UserError
from vapgn.io.background import clear_background, find_object_bounds, remove_shadows
from vapgn.io.files import list_visible_files
from vapgn.io.images import ImageSource, composite_on_white, describe_source, read_image
from vapgn.io.segmentation import can_segment, segment_object

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff")
_CROP_RADIUS = 0.6  # in lengths of the object, so the crop contains the network's frame


def find_photos(paths: Sequence[Path]) -> list[Path]:
    """Expands each directory in `paths` into its image files."""
    photos = []
    for path in paths:
        found = [path]
        if path.is_dir():
            found = [file for file in list_visible_files(path) if file.suffix.lower() in _SUFFIXES]
        if not found:
            raise UserError(f"{path} holds no image ({', '.join(_SUFFIXES)})")
        photos += found
    return photos


def find_masks(photos: Sequence[Path], mask: Path | None) -> list[Path | None]:
    """`mask` is one file for all `photos`, or a directory with a mask named like each."""
    if mask is None or not mask.is_dir():
        return [mask] * len(photos)
    masks = find_photos([mask])
    by_name = {file.stem: file for file in masks} | {file.name: file for file in masks}
    for photo in photos:
        if photo.name not in by_name and photo.stem not in by_name:
            raise UserError(f"{mask} has no mask for {photo}; name it {photo.stem}.png")
    return [by_name.get(photo.name) or by_name[photo.stem] for photo in photos]


def read_photo(
    photo: ImageSource, mask: ImageSource | None = None, input_size: int | None = None
) -> np.ndarray:
    """(H, W, 3) uint8: the object on white, downscaled for a network's `input_size` if given.

    It is found by `mask`, by the photo's alpha, by a plain background, or else by segmentation.
    """
    image = _isolate_object(photo, mask)
    return np.array(image if input_size is None else _reduce_around_object(image, 2 * input_size))


def _reduce_around_object(image: Image.Image, min_side: int) -> Image.Image:
    """Crops and downscales in uint8, since the network's own framing is slow on a large image."""
    left, top, right, bottom = find_object_bounds(image) or (0, 0, *image.size)
    side = max(right - left, bottom - top)
    x, y, radius = (left + right) // 2, (top + bottom) // 2, math.ceil(_CROP_RADIUS * side) + 2
    left, top = max(x - radius, 0), max(y - radius, 0)
    box = left, top, min(x + radius, image.width), min(y + radius, image.height)
    return image.reduce(max(1, side // min_side), box)


def _isolate_object(photo: ImageSource, mask: ImageSource | None) -> Image.Image:
    image = read_image(photo)
    min_alpha = image.getchannel("A").getextrema()[0]
    image = image.convert("RGB") if min_alpha == 255 else composite_on_white(image)
    if mask is not None:
        return _apply_mask(image, _read_mask(mask, image.size))
    if cleared := remove_shadows(image) if min_alpha == 0 else clear_background(image):
        return cleared
    if can_segment() and (segmented := segment_object(image)):
        return _apply_mask(image, segmented)
    advice = "" if can_segment() else ", or install the `segment` extra"
    print_status(
        f"{describe_source(photo)} has no plain background, so all of it counts as the object; "
        f"see --mask{advice}"
    )
    return image


def _apply_mask(image: Image.Image, mask: Image.Image) -> Image.Image:
    return Image.composite(image, Image.new("RGB", image.size, "white"), mask)


def _read_mask(source: ImageSource, size: tuple[int, int]) -> Image.Image:
    """The object is what is opaque or, in a mask without transparency, what is bright."""
    mask, name = read_image(source), describe_source(source, "the mask")
    if abs(mask.width * size[1] / (mask.height * size[0]) - 1) > 0.02:
        ratios = (
            f"{mask.width / mask.height:.2f} times as wide as high, not {size[0] / size[1]:.2f}"
        )
        raise UserError(f"{name} does not have its photo's aspect ratio: it is {ratios}")
    pixels = np.asarray(mask)
    levels = pixels[..., 3] if pixels[..., 3].min() == 0 else pixels[..., :3].max(2)
    if not levels.any():
        raise UserError(f"{name} is empty; a mask is white on the object and black elsewhere")
    return Image.fromarray((levels > levels.max() / 2) * np.uint8(255)).resize(size)
