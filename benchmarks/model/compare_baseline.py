"""Scores two directories with SciPy and trimesh, samples against samples, on every core.

The trees have the fastest of the settings that were tried. Each is queried in the order of the
other's leaves, which nearly halves the time of a search.
"""

import json
import sys
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial import KDTree

SAMPLE_COUNT = 100_000


def load_points(path: Path, seed: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The points, and a mesh's normals."""
    shape = trimesh.load(path, process=False)
    if isinstance(shape, trimesh.Trimesh):
        points, faces = trimesh.sample.sample_surface(shape, SAMPLE_COUNT, seed=seed)[:2]
        return np.asarray(points), shape.face_normals[faces]
    assert isinstance(shape, trimesh.PointCloud)
    return np.asarray(shape.vertices), None


def score_pair(*paths: Path) -> list[float]:
    """Chamfer-L1, the F-score at 1% of the reference's longest side, and normal consistency."""
    clouds, normals = zip(*map(load_points, paths, range(2)), strict=True)
    trees = [KDTree(points, leafsize=32, balanced_tree=False) for points in clouds]
    threshold = 0.01 * (trees[1].maxes - trees[1].mins).max()
    scores = []
    for source, target in (0, 1), (1, 0):
        order, cosine = trees[source].indices, 0
        distances, indices = trees[target].query(clouds[source][order])
        if all(n is not None for n in normals):
            products = np.einsum("ij,ij->i", normals[source][order], normals[target][indices])
            cosine = np.abs(products).mean()
        scores.append([distances.mean(), (distances <= threshold).mean(), cosine])
    means, (precision, recall), cosines = np.transpose(scores)
    return [means.mean(), 2 * precision * recall / (precision + recall or 1), cosines.mean()]


def main() -> None:
    a, b, process_count = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    pairs = [(a / path.relative_to(b), path) for path in sorted(b.glob("*/*.ply"))]
    with Pool(process_count) as pool:
        print(json.dumps(np.mean(pool.starmap(score_pair, pairs, chunksize=1), 0).tolist()))


if __name__ == "__main__":
    main()
