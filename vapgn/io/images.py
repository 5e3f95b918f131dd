"""Decodes image files, and composites them on the white background that the network expects."""

import io
import math
import os
import warnings
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile, ImageOps
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from vapgn.errors import check_declared_count, check_limit, wrap_read_errors
from vapgn.io.bit_depth import convert_to_8_bits

MAX_PIXELS = 2**28
MAX_IMAGE_SIDE = 1024  # larger images are downscaled; the encoder's input is smaller still
_MAX_PIXELS_PER_BYTE = {"PNG": 8256, "JPEG": 1024, "BMP": 128}  # by compression limits
_ORIENTATION = ExifTags.Base.Orientation
_TIFF_CHANNEL_COUNTS: dict[int, int] = {
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.RGB: 3,
}

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a phone's 200 megapixels


ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray
"""A file; a PIL image; or a uint8 or bool array, (H, W) or (H, W, channels), as Pillow gives."""


def read_image(source: ImageSource) -> Image.Image:
    """`source` as upright RGBA, no longer than MAX_IMAGE_SIDE."""
    if isinstance(source, np.ndarray):
        source = _convert_array(source)
    elif not isinstance(source, str | os.PathLike | Image.Image):
        raise TypeError(
            f"an image is a path, a PIL image or a NumPy array, not {type(source).__name__}"
        )
    with wrap_read_errors(describe_source(source)):
        if isinstance(source, Image.Image):
            image = _convert_to_rgba(source)
        else:
            with Path(source).open("rb") as file:
                image = decode_image(file)
        ImageOps.exif_transpose(image, in_place=True)
        image.thumbnail((MAX_IMAGE_SIDE,) * 2)
        return image


def describe_source(source: ImageSource, default: str = "the image") -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else default


def _convert_array(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype not in (np.uint8, bool):
        raise TypeError(f"an image array has dtype {pixels.dtype}; convert it to uint8, 0 to 255")
    if pixels.ndim not in (2, 3) or np.atleast_3d(pixels).shape[2] > 4 or not pixels.size:
        raise ValueError(
            f"an image array has shape {pixels.shape}, not (height, width) or (height, width, "
            "channels) with up to 4 channels"
        )
    pixels = pixels * np.uint8(255) if pixels.dtype == bool else pixels
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def decode_image(file: BinaryIO) -> Image.Image:
    """RGBA with the pixels as stored, and with the file's orientation tag."""
    is_tiff = file.read(2) in (b"II", b"MM")
    file.seek(0)
    return (_decode_high_depth_tiff(file) if is_tiff else None) or _decode_with_pillow(file)


def _decode_with_pillow(file: BinaryIO) -> Image.Image:
    file_size = file.seek(0, io.SEEK_END)
    with _open_image(file) as image:
        capacity = _MAX_PIXELS_PER_BYTE.get(image.format or "", MAX_PIXELS) * file_size
        check_declared_count(image.width * image.height, capacity, "pixels")
        scale = MAX_IMAGE_SIDE / max(image.size)  # a JPEG can be decoded at a smaller size
        image.draft(None, (math.ceil(scale * image.width), math.ceil(scale * image.height)))
        if image.format == "PNG" and str(image.tile[0][3]).endswith(";16B"):
            file.seek(0)
            return _convert_to_rgba(image, imagecodecs.png_decode(file.read()))
        return _convert_to_rgba(image)


def _convert_to_rgba(image: Image.Image, samples: np.ndarray | None = None) -> Image.Image:
    """A copy with the orientation tag. `samples` replace pixels that Pillow would truncate."""
    if samples is None and image.mode[0] in "IF":
        samples = np.asarray(image)
    rgba = image.convert("RGBA") if samples is None else convert_to_8_bits(samples)
    rgba.getexif()[_ORIENTATION] = image.getexif().get(_ORIENTATION, 1)
    return rgba


def _decode_high_depth_tiff(file: BinaryIO) -> Image.Image | None:
    """The first page as RGBA, with its orientation tag, if it is grey or RGB of over 8 bits."""
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        if page.bitspersample in range(9) or page.photometric not in _TIFF_CHANNEL_COUNTS:
            return None
        check_limit(page.imagewidth * page.imagelength, MAX_PIXELS, "pixels")
        planes = page.asarray(squeeze=False)[:, 0]  # (separate channels, H, W, interleaved ones)
        samples = np.concatenate(planes, 2)
        alpha_type = next(iter(page.extrasamples), EXTRASAMPLE.UNSPECIFIED)
        channel_count = _TIFF_CHANNEL_COUNTS[page.photometric] + bool(alpha_type)
        rgba = convert_to_8_bits(samples[..., :channel_count], alpha_type == EXTRASAMPLE.ASSOCALPHA)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            rgba.frombytes((np.asarray(rgba) ^ np.array([255, 255, 255, 0], np.uint8)).data)
        rgba.getexif()[_ORIENTATION] = int(page.tags.valueof(_ORIENTATION, 1))
        return rgba


def _open_image(file: BinaryIO) -> ImageFile.ImageFile:
    """Raises above MAX_PIXELS, where Pillow would only warn until twice that."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        try:
            return Image.open(file)
        except Image.UnidentifiedImageError as error:
            raise ValueError("its image format is unknown") from error
        except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
            raise ValueError(f"it has more pixels than the limit of {MAX_PIXELS:,}") from error


def composite_on_white(image: Image.Image) -> Image.Image:
    """RGBA to RGB. Dropping alpha would expose the arbitrary colours of transparent pixels."""
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def pad_to_white_square(image: Image.Image, size: int) -> np.ndarray:
    """(size, size, 3) uint8."""
    square = ImageOps.pad(
        composite_on_white(image), (size, size), Image.Resampling.BILINEAR, "white"
    )
    return np.asarray(square)
