"""Texture lookup: the nearest texel of a mipmap level."""

from typing import Literal

import numpy as np
from PIL import Image

WrapMode = Literal["repeat", "clamp", "mirror"]
WrapModes = tuple[WrapMode, WrapMode]  # for u and for v


class Texture:
    """An RGB image and its mipmaps. The origin of (u, v) is the bottom left corner."""

    def __init__(self, image: Image.Image, wrap_modes: WrapModes) -> None:
        levels = [image]
        while max(levels[-1].size) > 1:
            half_size = [max(side // 2, 1) for side in levels[-1].size]
            levels.append(levels[-1].resize((half_size[0], half_size[1]), Image.Resampling.BOX))
        self._wrap_modes = wrap_modes
        self._sizes = np.array([level.size for level in levels])
        self._offsets = self._sizes.prod(1).cumsum() - self._sizes.prod(1)
        self._texels = np.concatenate([np.asarray(level)[::-1].reshape(-1, 3) for level in levels])

    def sample_colors(self, uv: np.ndarray, footprints: np.ndarray) -> np.ndarray:
        """(N, 3) uint8 at `uv`, (N, 2), for pixels that cover areas `footprints` in uv space."""
        texels_per_pixel = np.maximum(footprints * self._sizes[0].prod(), 1)
        levels = np.minimum(np.log2(texels_per_pixel) / 2, len(self._sizes) - 1).astype(int)
        sizes = self._sizes[levels]
        column, row = (
            _wrap_indices(np.floor(uv[:, axis] * sizes[:, axis]).astype(int), sizes[:, axis], mode)
            for axis, mode in enumerate(self._wrap_modes)
        )
        return self._texels[self._offsets[levels] + row * sizes[:, 0] + column]


def _wrap_indices(indices: np.ndarray, sizes: np.ndarray, mode: WrapMode) -> np.ndarray:
    if mode == "clamp":
        return np.clip(indices, 0, sizes - 1)
    if mode == "mirror":
        return np.minimum(indices % (2 * sizes), (-1 - indices) % (2 * sizes))
    return indices % sizes
