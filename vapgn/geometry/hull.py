"""The convex hull of a region of an image."""

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull


def compute_hull_mask(mask: np.ndarray) -> np.ndarray:
    """The pixels within the convex hull of the true pixels in `mask`, (H, W) bool."""
    rows = np.flatnonzero(mask.any(1))
    if not len(rows):
        return mask
    begins, ends = mask[rows].argmax(1), mask.shape[1] - 1 - mask[rows, ::-1].argmax(1)
    centres = np.r_[np.c_[begins, rows], np.c_[ends, rows]]
    # Each pixel is a small triangle, since Qhull rejects points on one line.
    corners = (centres[:, None] + np.array([(0, 0), (0.25, 0), (0, 0.25)])).reshape(-1, 2)
    hull = Image.fromarray(mask)
    ImageDraw.Draw(hull).polygon(corners[ConvexHull(corners).vertices].ravel().tolist(), fill=1)
    return np.asarray(hull.convert("L")) > 0
