"""Clouds to test on, and reference implementations to compare the kernels with."""

import numpy as np
import torch
from hypothesis import strategies as st
from scipy.spatial import KDTree

METRICS = ("squared", "euclidean", "manhattan")
# Either side of every vector, chunk, warp, tile and block.
TILE_EDGE_SIZES = [n + step for n in (4, 8, 16, 32, 64, 128, 256, 512, 1024) for step in (-1, 0, 1)]


def make_cloud(distribution, shape, rng):
    if distribution == "lattice":  # exact arithmetic, and many ties
        return rng.integers(-4, 5, shape).astype(float)
    if distribution == "offset":  # where the dot-product form loses every digit
        return 1000 + rng.normal(0, 0.05, shape)
    if distribution == "collapsed":
        return rng.normal(0, 1e-4, shape)
    return rng.normal(0, 1, shape)


@st.composite
def cloud_batches(draw, distributions=("normal", "lattice", "offset", "collapsed"), max_size=600):
    """x, y and their lengths, which may be None. Padding holds NaN."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    batch, dim = draw(st.integers(1, 3)), draw(st.sampled_from([3, 3, 3, 1, 2, 4, 7]))
    dtype = draw(st.sampled_from([torch.float32, torch.float64]))
    clouds, lengths = [], []
    for _ in "xy":
        size = draw(
            st.integers(1, max_size)
            | st.sampled_from([n for n in TILE_EDGE_SIZES if n <= max_size])
        )
        cloud = make_cloud(draw(st.sampled_from(distributions)), (batch, size, dim), rng)
        used_rows = rng.integers(1, size + 1, batch) if draw(st.booleans()) else None
        if used_rows is not None:
            cloud[np.arange(size) >= used_rows[:, None]] = np.nan
        clouds.append(torch.tensor(cloud, dtype=dtype))
        lengths.append(None if used_rows is None else torch.tensor(used_rows))
    return *clouds, *lengths


def strip_padding(cloud, lengths):
    return [rows if lengths is None else rows[: lengths[b]] for b, rows in enumerate(cloud)]


def get_tolerance(dtype):
    return 2e-6 if dtype == torch.float32 else 1e-13


def query_kd_tree(queries, targets, metric):
    """SciPy's nearest distances, in float64."""
    queries, targets = (cloud.detach().double().cpu().numpy() for cloud in (queries, targets))
    distances = KDTree(targets).query(queries, p=1 if metric == "manhattan" else 2)[0]
    return torch.tensor(distances**2 if metric == "squared" else distances)


def compute_distances(a, b, metric):
    """Distances between matching rows, in float64. The gradient at distance 0 is 0."""
    difference = a.double() - b.double()
    if metric == "squared":
        return difference.square().sum(-1)
    return torch.linalg.vector_norm(difference, 1 if metric == "manhattan" else 2, dim=-1)


def assert_gradients_close(actual, expected, scale=1):
    """Terms may cancel, so errors are measured against the largest gradient."""
    for gradient, reference in zip(actual, expected, strict=True):
        bound = scale * 5 * get_tolerance(gradient.dtype) * reference.abs().max().item()
        torch.testing.assert_close(gradient, reference, rtol=0, atol=bound)
