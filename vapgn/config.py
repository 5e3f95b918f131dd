"""Every setting, as plain data. The command line's flags and help come from these classes."""

from dataclasses import dataclass
from typing import Literal

from vapgn.errors import UserError

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
GRID = 32
"""Voxels along each side of a shape's box."""
F_SCORE_DISTANCE = 0.02
RELATIVE_THRESHOLD = 0.01
"""The default F-score distance of `compare`, as a fraction of the reference's longest side."""
_IMAGE_SIZE_RANGE = 32, 1024
_SEED_RANGE = 0, 2**63 - 1


def _check_ranges(config: object, **ranges: tuple[float, float]) -> None:
    for name, (minimum, maximum) in ranges.items():
        value = getattr(config, name)
        if value is not None and not minimum <= value <= maximum:
            flag = name.replace("_", "-")
            raise UserError(f"--{flag} is {value} but must be from {minimum:,} to {maximum:,}")


def check_worker_count(workers: int | None) -> None:
    if workers is not None and workers < 1:
        raise UserError(f"--workers is {workers} but must be at least 1")


def _check_thresholds(thresholds: tuple[float, ...]) -> None:
    if not thresholds or not all(0 <= threshold < float("inf") for threshold in thresholds):
        raise UserError("--thresholds must be one or more non-negative distances")


@dataclass(frozen=True)
class GenerateConfig:
    count: int = 1400
    """The number of shapes, over all classes."""
    classes: tuple[str, ...] = ()
    """Only these classes."""
    seed: int = 0
    """For every choice. Each seed has its own file names, so one store can hold several."""

    def __post_init__(self) -> None:
        _check_ranges(self, count=(1, 10**6), seed=_SEED_RANGE)


@dataclass(frozen=True)
class PrepareConfig:
    views: int = 24
    """The maximum number of images per shape."""
    image_size: int = 137
    """The side of the stored images in pixels. Training resizes them."""
    points: int = 100_000
    """The maximum number of surface points per shape."""
    up: Literal["x", "y", "z"] | None = None
    """The meshes' up axis. By default y, and z for ModelNet."""
    classes: tuple[str, ...] = ()
    """Only these classes. The name "paper" stands for ShapeNet's usual 13."""
    split: tuple[float, float, float] | None = None
    """Ratios of train, val and test, which override the data set's lists. The paper has 50 30 20.
    Without lists, the default is 70 10 20."""
    seed: int = 0
    """For the cameras, the points, and any split that the data set does not give."""
    front: Literal["x", "y", "z", "-x", "-y", "-z"] | None = None
    """The axis that the meshes face. By default x, and -y if the up axis is x."""
    varied_views: bool = False
    """Vary the elevation, field of view, lighting, textures and shadows, as photos do."""

    def __post_init__(self) -> None:
        _check_ranges(
            self, views=(1, 1000), image_size=_IMAGE_SIZE_RANGE, points=(1, 10**7), seed=_SEED_RANGE
        )
        if self.split and not (min(self.split) >= 0 and 0 < sum(self.split) < float("inf")):
            raise UserError("--split must be three non-negative ratios, such as 50 30 20")


@dataclass(frozen=True)
class TrainConfig:
    model: Literal["full", "mobile"] = "full"
    """The encoder: ResNet34, or MobileNetV2."""
    recipe: Literal["paper", "plus", "photo"] = "plus"
    """The heads and the loss: the paper's; ours, which are more accurate; or the shipped model's,
    for thousands of shapes and varied views."""
    voxel_weight: float = 20.0
    """The weight of the voxel loss. At 0 there is no voxel head."""
    image_size: int = 224
    """The side in pixels of the images at the encoder's input."""
    steps: int | None = None
    """Train for this many steps. Without this or --minutes, for 20 epochs."""
    minutes: float | None = None
    """Train for this long, validation included."""
    batch_size: int = 32
    """Images per step."""
    learning_rate: float | None = None
    """The peak rate. By default 0.001 for the paper's recipe, 0.003 for plus and 0.004 for photo,
    and a fifth of that with --init."""
    pretrained: bool = True
    """Start the encoder from ImageNet weights, which are downloaded once."""
    seed: int = 0
    """For the initial weights and the order of the data."""

    def __post_init__(self) -> None:
        _check_ranges(self, voxel_weight=(0, 10**6), image_size=_IMAGE_SIZE_RANGE, seed=_SEED_RANGE)
        _check_ranges(self, steps=(1, 10**9), minutes=(0.001, 10**6))
        _check_ranges(self, batch_size=(2, 2**16), learning_rate=(0, 10**6))
        if self.steps is not None and self.minutes is not None:
            raise UserError("give --steps or --minutes, not both")


@dataclass(frozen=True)
class EvaluateConfig:
    thresholds: tuple[float, ...] = (F_SCORE_DISTANCE,)
    """Distances for F-score, as fractions of the longest side of the shape's bounding box."""
    points: int | None = None
    """Score only this many predicted points, against as many true ones. By default, all."""
    true_points: int | None = None
    """The number of true points, if it is not that of --points. Without either, 100,000."""

    def __post_init__(self) -> None:
        _check_ranges(self, points=(1, 10**7), true_points=(1, 10**7))
        _check_thresholds(self.thresholds)


@dataclass(frozen=True)
class CompareConfig:
    thresholds: tuple[float, ...] | None = None
    """Distances for precision, recall and F-score, in the units of the results. By default, 1% of
    the longest side of the reference's bounding box."""
    samples: int = 100_000
    """Points sampled from the surface of a mesh."""
    seed: int = 0
    """For sampling those points."""
    sampled: bool = False
    """Measure to a mesh's samples, as most papers do, and not to its triangles."""
    normalize: bool = False
    """Scale both shapes so that the longest side of the reference's bounding box is 1."""
    max_distance: float | None = None
    """Exclude points at this distance or more from the means, as DTU does, and count them."""
    emd: bool = False
    """Also compute the earth mover's distance, to within 0.1%, between equal numbers of points."""
    emd_points: int = 2048
    """The most points of each shape that --emd matches."""

    def __post_init__(self) -> None:
        _check_ranges(self, samples=(1, 10**8), emd_points=(1, 10**6), seed=_SEED_RANGE)
        if self.thresholds is not None:
            _check_thresholds(self.thresholds)
        if self.max_distance is not None and not self.max_distance > 0:
            raise UserError(f"--max-distance is {self.max_distance} but must be above 0")
