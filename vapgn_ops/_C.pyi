"""The types of csrc/module.cpp. Each kernel's contract is in its header under csrc/."""

from collections.abc import Callable, Sequence
from enum import IntEnum

from torch import Tensor

class Metric(IntEnum):
    squared = ...
    euclidean = ...
    manhattan = ...

class Reduction(IntEnum):
    none = ...
    mean = ...
    sum = ...
    max = ...

class Algorithm(IntEnum):
    auto = ...
    brute_force = ...
    bvh = ...

# Each pair's row of saved_indices starts with a header: its size, and the offsets of its fields.
HEADER_WORDS: int
HEADER_LENGTHS: int
HEADER_IS_INVALID: int
HEADER_MAX_POSITION: int

MAX_BVH_DIM: int
MAX_FACES: int
CORNER_BITS: int
INVALID_FEATURE: int
MAX_THRESHOLDS: int

class Backend:
    def __init__(self, address: int) -> None: ...

cpu_backends: dict[str, Backend]
cuda_backend: Backend | None
cuda_build: str | None

def use_torch_thread_pool(parallel_for: int, get_num_threads: int) -> None: ...
def use_openmp_thread_pool(parallel: int, get_num_threads: int) -> None: ...
def get_thread_count() -> int: ...

class Launcher:
    """Runs kernels on contiguous tensors. It checks nothing and allocates only scratch."""

    def __init__(
        self,
        backend: Backend,
        device: int = 0,
        stream: int = 0,
        allocate_scratch: Callable[[int], Tensor] | None = None,
    ) -> None: ...
    def get_bvh_bytes(self, size: int, is_float64: bool) -> int: ...
    def build_bvh(self, points: Tensor, lengths: Tensor | None, bvh: Tensor) -> None: ...
    def knn(
        self,
        x: Tensor,
        y: Tensor,
        x_lengths: Tensor | None,
        y_lengths: Tensor | None,
        y_bvh: Tensor | None,
        dist: Tensor,
        index: Tensor,
        saved_indices: Tensor,
        metric: Metric,
        k: int,
        max_distance: float,
        algorithm: Algorithm,
    ) -> None: ...
    def knn_backward(
        self,
        x: Tensor,
        y: Tensor,
        saved_indices: Tensor,
        x_grad_output: Tensor | None,
        y_grad_output: Tensor | None,
        x_grad: Tensor | None,
        y_grad: Tensor | None,
        metric: Metric,
        sides: int,
        k: int,
        point_reduction: Reduction,
        batch_reduction: Reduction,
    ) -> None: ...
    def query_ball(
        self,
        x: Tensor,
        y: Tensor,
        x_lengths: Tensor | None,
        y_lengths: Tensor | None,
        dist: Tensor,
        index: Tensor,
        saved_indices: Tensor,
        radius: float,
        k: int,
        algorithm: Algorithm,
    ) -> None: ...
    def sample_farthest_points(
        self,
        x: Tensor,
        lengths: Tensor | None,
        starts: Tensor | None,
        samples: Tensor,
        start: int,
        algorithm: Algorithm,
    ) -> None: ...
    def chamfer(
        self,
        x: Tensor,
        y: Tensor,
        x_lengths: Tensor | None,
        y_lengths: Tensor | None,
        x_dist: Tensor,
        y_dist: Tensor,
        x_index: Tensor,
        y_index: Tensor,
        saved_indices: Tensor,
        metric: Metric,
        algorithm: Algorithm,
    ) -> None: ...
    def chamfer_distance(
        self,
        x: Tensor,
        y: Tensor,
        x_lengths: Tensor | None,
        y_lengths: Tensor | None,
        loss: Tensor,
        saved_indices: Tensor,
        metric: Metric,
        sides: int,
        point_reduction: Reduction,
        batch_reduction: Reduction,
        max_distance: float,
        algorithm: Algorithm,
    ) -> None: ...
    def pairwise_chamfer(
        self,
        x_bvh: Tensor,
        y_bvh: Tensor,
        partial_losses: Tensor,
        x_size: int,
        y_size: int,
        is_float64: bool,
        metric: Metric,
    ) -> None: ...
    def get_mesh_index_bytes(self, face_count: int, is_float64: bool) -> int: ...
    def build_mesh_index(self, vertices: Tensor, faces: Tensor, index: Tensor) -> None: ...
    def point_mesh_distance(
        self,
        points: Tensor,
        vertices: Tensor,
        faces: Tensor,
        lengths: Tensor | None,
        index: Tensor | None,
        dist: Tensor,
        face: Tensor,
        barycentric: Tensor,
        saved_features: Tensor,
        metric: Metric,
    ) -> None: ...
    def point_mesh_distance_backward(
        self,
        points: Tensor,
        vertices: Tensor,
        faces: Tensor,
        saved_features: Tensor,
        grad_output: Tensor,
        points_grad: Tensor | None,
        vertices_grad: Tensor | None,
        metric: Metric,
    ) -> None: ...
    def match_points(
        self,
        x: Tensor,
        y: Tensor,
        lengths: Tensor | None,
        dist: Tensor,
        index: Tensor,
        saved_indices: Tensor,
        metric: Metric,
        tolerance: float,
        max_bids_per_point: int,
    ) -> None: ...
    def run_auction_rounds(
        self, x: Tensor, y: Tensor, index: Tensor, epsilon: float, round_count: int
    ) -> None: ...
    def voxel_bce(
        self,
        logits: Tensor,
        target: Tensor,
        pos_weight: Tensor | None,
        loss: Tensor,
        pos_scale: float,
        reduction: Reduction,
    ) -> None: ...
    def voxel_bce_backward(
        self,
        logits: Tensor,
        target: Tensor,
        pos_weight: Tensor | None,
        grad_output: Tensor,
        logits_grad: Tensor,
        pos_scale: float,
        reduction: Reduction,
    ) -> None: ...
    def voxel_iou(
        self,
        prediction: Tensor,
        target: Tensor,
        iou: Tensor,
        thresholds: Sequence[float],
        from_logits: bool,
    ) -> None: ...
