"""The pairs of clouds that the searches are timed on."""

import io
import tarfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness.options import Options

NOISE = 0.01
DEGENERATE_DISTRIBUTIONS = (
    "collapsed",
    "identical",
    "zero-padded",
    "outlier",
    "far apart",
    "blob in sphere",
)
SCAN_LOSSES = {"LiDAR": 0.232792, "room": 0.8902647, "outdoor": 0.00432562}  # SciPy's, in float64
_SAMPLING_CHUNK_SIZE = 2_000_000

Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class ChamferCase:
    kind: str  # "ordinary", "degenerate", "scaling", or "held-out" from all tuning
    make_pair: Callable[[], Pair]
    expected_loss: float | None = None


@dataclass(frozen=True)
class KnnCase:
    k: int
    make_pair: Callable[[], Pair]


def to_tensors(pair: Pair, device: str) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(pair[0]).to(device), torch.from_numpy(pair[1]).to(device)


@dataclass
class CloudGenerator:
    """Surfaces are synthetic, unless `data_directory` has meshes.tar.xz and scans in clouds/."""

    data_directory: Path | None
    seed: int = 0
    size_divisor: int = 1

    @classmethod
    def from_options(cls, options: Options) -> "CloudGenerator":
        return cls(options.data, options.seed, 2000 if options.quick else 1)

    def list_chamfer_cases(self) -> dict[str, ChamferCase]:
        noisy, volume = self.make_noisy_pair, self.make_volume_pair
        ordinary = {
            "1 x 256 x 256": partial(noisy, 1, 256, 256),
            "1 x 4096 x 4096": partial(noisy, 1, 4096, 4096),
            "1 x 16384 x 16384": partial(noisy, 1, 16384, 16384),
            "4864 x 32 x 32": partial(self.make_patch_pair, 4864, 32),
            **{f"32 x {n} x {n}": partial(noisy, 32, n, n) for n in (1024 << i for i in range(5))},
            "32 x 1024 x 100k": partial(noisy, 32, 1024, 100_000),
            "100k": partial(noisy, 1, 100_000, 100_000),
            "1M": partial(noisy, 1, 10**6, 10**6),
        }
        cases = {name: ChamferCase("ordinary", make) for name, make in ordinary.items()}
        cases["10M"] = ChamferCase("scaling", partial(noisy, 1, 10**7, 10**7))
        for name, loss in SCAN_LOSSES.items() if self.data_directory else ():
            cases[name] = ChamferCase("ordinary", partial(self.load_scan_pair, name), loss)
        held_out = {
            "7 x 600 x 450": partial(noisy, 7, 600, 450),
            "3 x 333k x 41k": partial(noisy, 3, 333_000, 41_000),
            "cube, 50k": partial(volume, "uniform", 1, 50_000, 50_000),
            "Gaussian, 5 x 3000 x 9000": partial(volume, "normal", 5, 3000, 9000),
        }
        cases |= {name: ChamferCase("held-out", make) for name, make in held_out.items()}
        degenerate = {d: partial(self.make_degenerate_pair, d) for d in DEGENERATE_DISTRIBUTIONS}
        degenerate["blob in sphere, batch 32"] = partial(degenerate["blob in sphere"], batch=32)
        return cases | {name: ChamferCase("degenerate", make) for name, make in degenerate.items()}

    def list_knn_cases(self) -> dict[str, KnnCase]:
        surfaces = {
            "32 x 1024 x 1024": ((32, 1024, 1024), [20]),
            "32 x 2048 x 2048": ((32, 2048, 2048), [4, 16]),
            "32 x 8192 x 8192": ((32, 8192, 8192), [16]),
            "32 x 512 x 1024": ((32, 512, 1024), [32]),
            "32 x 512 x 2048": ((32, 512, 2048), [128]),
            "32 x 2048 x 16384": ((32, 2048, 16384), [32]),
            "8 x 2048 x 2048": ((8, 2048, 2048), [8, 16]),
            "100k": ((1, 100_000, 100_000), [8, 16]),
            "1M": ((1, 10**6, 10**6), [4, 16]),
        }
        cases = {
            f"{name}, k = {k}": KnnCase(self.scale_size(k), partial(self.make_noisy_pair, *shape))
            for name, (shape, counts) in surfaces.items()
            for k in counts
        }
        for dim in 64, 128:
            make_features = partial(self.make_volume_pair, "normal", 32, 1024, 1024, dim)
            cases[f"32 x 1024 x 1024, k = 20, D = {dim}"] = KnnCase(
                self.scale_size(20), make_features
            )
        return cases

    def list_knn_grid(self) -> dict[str, KnnCase]:
        """Every k and D on Gaussian clouds, with fewer queries where the peers are slower."""
        max_queries_by_k = {1: 20_000, 16: 20_000, 256: 1024, 4000: 256}
        max_queries_by_dim = {2: 20_000, 3: 20_000, 4: 20_000, 8: 2048, 16: 512, 64: 512, 128: 512}
        shapes = [
            (1, min(k_limit, dim_limit), 20_000, dim, k)
            for dim, dim_limit in max_queries_by_dim.items()
            for k, k_limit in max_queries_by_k.items()
        ]
        shapes += [(1, 20_000, 100_000, 6, 8), (1, 1000, 100_000, 12, 8)]
        shapes += [(8, 1024, 1024, dim, 20) for dim in (3, 64, 128)]  # DGCNN's layers
        return {
            f"{batch} x {n} x {m}, k = {k}, D = {dim}": KnnCase(
                self.scale_size(k), partial(self.make_volume_pair, "normal", batch, n, m, dim)
            )
            for batch, n, m, dim, k in shapes
        }

    def scale_size(self, size: int) -> int:
        return max(size // self.size_divisor, min(size, 16))

    def make_noisy_pair(self, batch: int, n: int, m: int) -> Pair:
        """A noisy prediction and a clean target, sampled separately from the same surfaces."""
        rng = np.random.default_rng(self.seed)
        n, m = self.scale_size(n), self.scale_size(m)
        clouds = np.stack([self._sample_surface(self.seed * 1000 + b, n + m) for b in range(batch)])
        noise = NOISE * rng.standard_normal((batch, n, 3), np.float32)
        return clouds[:, :n] + noise, clouds[:, n:].copy()

    def make_patch_pair(self, batch: int, size: int) -> Pair:
        """Many small clouds, as in Point-MAE's loss: subsets of 32 noisy surfaces."""
        surface_size = batch // 32 * size
        x, y = self.make_noisy_pair(32, surface_size, surface_size)
        return x.reshape(-1, size, 3), y.reshape(-1, size, 3)

    def make_volume_pair(self, distribution: str, batch: int, n: int, m: int, dim: int = 3) -> Pair:
        """`distribution` names a method of NumPy's random generator."""
        sample = getattr(np.random.default_rng(self.seed), distribution)
        x, y = (sample(size=(batch, self.scale_size(size), dim)) for size in (n, m))
        return x.astype(np.float32), y.astype(np.float32)

    def make_degenerate_pair(self, distribution: str, batch: int = 2, size: int = 16384) -> Pair:
        """Clouds on which a tree prunes poorly. See DEGENERATE_DISTRIBUTIONS."""
        x, y = self.make_noisy_pair(batch, size, size)
        rng = np.random.default_rng(self.seed)
        blob, direction = rng.standard_normal((2, *x.shape), np.float32)
        if distribution == "collapsed":
            x = 1e-3 * blob
        elif distribution == "identical":
            x[:], y[:] = 0.25, -0.25
        elif distribution == "zero-padded":
            x[:, x.shape[1] // 2 :] = y[:, y.shape[1] // 2 :] = 0
        elif distribution == "outlier":
            x[:, 0], y[:, 0] = 1e6, -1e6
        elif distribution == "far apart":
            x += 100
        else:
            x, y = 1e-3 * blob, direction / np.linalg.norm(direction, axis=2, keepdims=True)
        return x, y

    def load_scan_pair(self, name: str) -> Pair:
        import trimesh

        assert self.data_directory
        directory = self.data_directory / "clouds"
        if name == "LiDAR":
            x, y = (trimesh.load(directory / f"lidar_{s}.ply").vertices for s in "ab")  # type: ignore
        elif name == "room":
            x, y = (np.load(directory / f"room_{side}.npy") for side in "ab")
        else:
            points = np.load(directory / "outdoor.npy")
            x, y = points[0::2], points[1::2]
        return np.array([x], np.float32), np.array([y], np.float32)

    def _sample_surface(self, seed: int, count: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        if not self.data_directory:
            return _sample_boxes_and_ellipsoids(rng, count)
        import trimesh

        mesh_file = self._mesh_files[rng.integers(len(self._mesh_files))]

        def sample_chunk(start: int) -> np.ndarray:
            mesh = trimesh.load_mesh(io.BytesIO(mesh_file), "ply")
            size = min(count - start, _SAMPLING_CHUNK_SIZE)
            points = trimesh.sample.sample_surface(mesh, size, seed=seed + start)[0]
            return np.asarray(points, np.float32)

        with ThreadPoolExecutor() as pool:
            return np.concatenate([*pool.map(sample_chunk, range(0, count, _SAMPLING_CHUNK_SIZE))])

    @cached_property
    def _mesh_files(self) -> list[bytes]:
        assert self.data_directory
        contents = read_mesh_files(self.data_directory)
        return [contents[name] for name in sorted(contents)]


def read_mesh_files(data_directory: Path) -> dict[str, bytes]:
    """The contents of each PLY file in meshes.tar.xz, by its path within meshes/."""
    contents = {}
    with tarfile.open(data_directory / "meshes.tar.xz") as archive:
        for member in archive:  # in one pass, because seeking back decompresses again
            if member.name.endswith(".ply") and (file := archive.extractfile(member)):
                contents[member.name.partition("meshes/")[2]] = file.read()
    return contents


def _sample_boxes_and_ellipsoids(rng: np.random.Generator, count: int) -> np.ndarray:
    radii, centres = rng.uniform(0.05, 0.3, (6, 3)), rng.uniform(-0.2, 0.2, (6, 3))
    part, points = rng.integers(6, size=count), rng.uniform(-1, 1, (count, 3))
    norm = np.where(part % 2, np.abs(points).max(1), np.linalg.norm(points, axis=1))
    return np.asarray(points / norm[:, None] * radii[part] + centres[part], np.float32)
