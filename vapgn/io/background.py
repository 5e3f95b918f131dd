"""Clears a plain background, and the soft shadow that an object casts on it."""

import numpy as np
from PIL import Image, ImageChops
from scipy import ndimage

from vapgn.geometry.hull import compute_hull_mask

_BACKGROUND_TOLERANCE = 28  # per channel, around the median colour of the border
_WHITE, _MIN_WHITE = (255, 255, 255), 250
_MIN_CONTRAST = 12  # of anything that framing counts as the object
_WORKING_SIZE = 128  # shadows are found at one to two times this many pixels
_EDGE_RADIUS = 4  # in those pixels
_MIN_RELATIVE_SHARPNESS = 0.7
_MIN_SHADOW_BRIGHTNESS, _MAX_SHADOW_TINT = 0.25, 20
_MIN_KEPT_CONTRAST = 0.3  # the fraction within the hull. With less, the object itself is blurred


def clear_background(image: Image.Image) -> Image.Image | None:
    """RGB `image` with the border's colour made white, or None if the border is not plain."""
    width, height = image.size
    sides = [(0, 0, width, 1), (0, height - 1, width, height)]
    sides += [(0, 0, 1, height), (width - 1, 0, width, height)]
    border = np.concatenate([np.asarray(image.crop(side)).reshape(-1, 3) for side in sides])
    color = np.median(border, 0).astype(np.int16)
    if color.min() >= _MIN_WHITE:
        return remove_shadows(image)
    if (np.abs(border - color).max(1) <= _BACKGROUND_TOLERANCE).mean() < 0.75:
        return None
    image = remove_shadows(image, tuple(color.tolist()))
    is_object = _compute_contrast(image, tuple(color.tolist())) > _BACKGROUND_TOLERANCE
    labels, component_count = ndimage.label(is_object)
    if not component_count:
        return None
    areas = np.bincount(labels.ravel())
    areas[0] = 0
    is_background = np.take(areas < areas.max() / 100, labels)  # specks would enlarge the crop
    return Image.composite(
        Image.new("RGB", image.size, "white"), image, Image.fromarray(is_background)
    )


def find_object_bounds(
    image: Image.Image, color: tuple[int, ...] = _WHITE
) -> tuple[int, int, int, int] | None:
    """(left, top, right, bottom) of the pixels of the RGB `image` that differ from `color`."""
    is_object = np.abs(np.arange(256) - np.array(color)[:, None]) > _MIN_CONTRAST
    return image.point(is_object.ravel().astype(int).tolist()).getbbox()


def remove_shadows(image: Image.Image, color: tuple[int, ...] = _WHITE) -> Image.Image:
    """Fills the RGB `image` with its background `color` outside the object's convex hull.

    An object has a sharp outline and a soft shadow has none, so that hull is the one around the
    sharp edges. A flood fill would leak into a face wherever the shadow beside it is equally grey.
    Training images have shadows within the hull. An image with no shadow is returned as it is.
    """
    if (bounds := find_object_bounds(image, color)) is None:
        return image
    left, top, right, bottom = bounds
    factor = max(1, max(right - left, bottom - top) // _WORKING_SIZE)
    margin = _EDGE_RADIUS * factor
    left, top = max(left - margin, 0), max(top - margin, 0)
    box = left, top, min(right + margin, image.width), min(bottom + margin, image.height)
    small = image.reduce(factor, box)
    contrast = _compute_contrast(small, color)
    hull = compute_hull_mask(_find_sharp_edges(contrast) | _find_unlike_shadow(small, color))
    is_outside = ~ndimage.maximum_filter(hull, 2 * _EDGE_RADIUS + 1)
    has_shadow = (contrast[is_outside] > _MIN_CONTRAST).any()
    if not has_shadow or contrast[hull].sum() < _MIN_KEPT_CONTRAST * contrast.sum():
        return image
    background, region = Image.new("RGB", image.size, color), image.crop(box)
    mask = Image.fromarray(hull).resize((factor * small.width, factor * small.height))
    background.paste(region, (left, top), mask.crop((0, 0, *region.size)))
    return background


def _compute_contrast(image: Image.Image, color: tuple[int, ...]) -> np.ndarray:
    """(H, W) uint8: each pixel's largest difference from `color` in any channel."""
    red, green, blue = ImageChops.difference(image, Image.new("RGB", image.size, color)).split()
    return np.asarray(ImageChops.lighter(ImageChops.lighter(red, green), blue))


def _find_sharp_edges(contrast: np.ndarray) -> np.ndarray:
    """Where 3 pixels hold most of the nearby change, relative to the image's sharpest edges."""
    near, far = (
        ndimage.morphological_gradient(contrast, size) for size in (3, 2 * _EDGE_RADIUS + 1)
    )
    is_edge, sharpness = near > _MIN_CONTRAST, near / far.clip(1)
    if not is_edge.any():
        return np.asarray(is_edge)
    return np.asarray(
        is_edge & (sharpness > _MIN_RELATIVE_SHARPNESS * np.quantile(sharpness[is_edge], 0.9))
    )


def _find_unlike_shadow(image: Image.Image, color: tuple[int, ...]) -> np.ndarray:
    """The pixels that are not a darker shade of `color`."""
    channels, levels = np.asarray(image).transpose(2, 0, 1).astype("f4", "C"), np.array(color, "f4")
    brightness = (channels.sum(0) / max(sum(color), 1)).clip(_MIN_SHADOW_BRIGHTNESS, 1)
    return np.asarray(
        np.abs(channels - brightness * levels[:, None, None]).max(0) > _MAX_SHADOW_TINT
    )
