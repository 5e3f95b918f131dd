"""Decoding images of more than 8 bits per sample."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from vapgn.io.images import read_image


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *[("u2", 0, white) for white in (255, 4095, 65535)],
        *[("i4", 0, white) for white in (255, 1023, 65535, 2**31 - 1)],
        *[("f4", 0, white) for white in (1, 255, 65535)],
        ("u4", 0, 2**32 - 1),
        ("f2", 0, 1),
        ("f8", -1, 1),
        ("i2", -32768, 32767),
    ],
)
def test_any_tiff_sample_type_gives_the_8_bit_values(tmp_path, dtype, black, white, channel_count):
    ramp = np.arange(256).reshape(8, 32, 1).repeat(channel_count, 2).squeeze()
    samples = black + ramp / 255 * (white - black)
    samples = samples if dtype[0] == "f" else samples.round()
    photometric = "rgb" if channel_count == 3 else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", samples.astype(dtype), photometric=photometric)
    pixels = np.asarray(read_image(tmp_path / "a.tif"))
    assert (pixels[..., :3] == np.atleast_3d(ramp)).all() and (pixels[..., 3] == 255).all()


def test_float_highlights_are_clipped_and_nan_is_black(tmp_path):
    samples = np.array([[-0.02, 0.5, 1, 3.5, np.inf, np.nan]], np.float32)
    Image.fromarray(samples).save(tmp_path / "a.tiff")
    assert np.asarray(read_image(tmp_path / "a.tiff"))[0, :, 0].tolist() == [
        0,
        128,
        255,
        255,
        255,
        0,
    ]


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
def test_a_16_bit_png_keeps_its_transparency(tmp_path, channel_count):
    """The object is dark, and differs from the transparent color only in the low byte."""
    is_object = np.tri(6, 9, dtype=bool)
    color = np.dstack([np.where(is_object, 1001, 1000)] * (1 if channel_count < 3 else 3))
    if channel_count % 2:
        content = imagecodecs.png_encode(color.astype("u2"))
        chunk = b"tRNS" + struct.pack(">H", 1000) * channel_count
        chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        content = content[:33] + chunk + content[33:]
    else:
        content = imagecodecs.png_encode(np.dstack([color, is_object * 65535]).astype("u2"))
    (tmp_path / "a.png").write_bytes(content)
    pixels = np.asarray(read_image(tmp_path / "a.png"))
    assert (pixels[..., 3] == is_object * 255).all() and (pixels[is_object, :3] == 3).all()
