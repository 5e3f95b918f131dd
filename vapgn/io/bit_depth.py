"""Images with more than 8 bits per sample, which Pillow would truncate, clip or refuse."""

import numpy as np
from PIL import Image

# Files do not record how much of their sample type's range they use: masks hold 0 and 1, cameras
# write 10 or 12 bits into 16, and array libraries save 8-bit values in any type.
_WHITE_LEVELS = 1, 255, 1023, 4095, 65535
_MAX_FLOAT_HIGHLIGHT = 16  # floating-point samples up to this are highlights on a scale of 0 to 1
_MAX_OVERSHOOT = 0.1  # of the white level, by which resampling may have left the range


def convert_to_8_bits(samples: np.ndarray, is_premultiplied: bool = False) -> Image.Image:
    """RGBA from `samples` of any numeric type: (H, W), or (H, W, C) as L, LA, RGB or RGBA."""
    samples = np.atleast_3d(samples)
    has_alpha = samples.shape[2] in (2, 4)
    color = samples[..., :-1] if has_alpha else samples
    rgba = np.full((*samples.shape[:2], 4), 255, np.uint8)
    black, white = _find_range(color)
    if has_alpha:
        _, opaque = _find_range(samples[..., -1])
        rgba[..., 3] = _rescale(samples[..., -1], 0, opaque)
        if rgba[..., 3].min() == 0:  # a dark cutout has no bright pixel to show its range
            white = max(white, opaque)
    rgba[..., :3] = _rescale(color, black, white)
    mode = "RGBa" if is_premultiplied else "RGBA"
    return Image.frombytes(mode, samples.shape[1::-1], rgba.data).convert("RGBA")


def _find_range(samples: np.ndarray) -> tuple[float, float]:
    """The sample values of black and white."""
    is_finite, is_float = np.isfinite(samples), samples.dtype.kind == "f"
    low = float(samples.min(initial=0, where=is_finite))
    high = float(samples.max(initial=0, where=is_finite))
    headroom = 1 + _MAX_OVERSHOOT * is_float
    white = next((level for level in _WHITE_LEVELS if high <= level * headroom), high)
    if is_float and high <= _MAX_FLOAT_HIGHLIGHT:
        white = 1
    return (low, high) if low < -_MAX_OVERSHOOT * max(high, 1) else (0, white)


def _rescale(samples: np.ndarray, black: float, white: float) -> np.ndarray:
    """Floats are rounded, with NaN as black. Integers keep their high bits."""
    fractions = (samples.astype(float) - black) / (white - black)
    levels = fractions * 255 + 0.5 if samples.dtype.kind == "f" else fractions * 256
    return np.asarray(np.nan_to_num(levels.clip(0, 255), copy=False), np.uint8)
