"""Voxel BCE, forward and with backward, beside eager and compiled torch."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

import vapgn_ops as ops
from benchmarks.harness.options import parse_options
from benchmarks.harness.timing import Workload
from benchmarks.harness.voxel_runner import compile_for_case, run_voxel_benchmark
from benchmarks.harness.workloads import make_loss_workloads


def compute_torch_bce(logits: Tensor, target: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, target.to(logits.dtype))


def make_workloads(peer: str, logits: Tensor, target: Tensor) -> dict[str, Workload]:
    """Eager torch gets a target that is already floating, which favours it."""
    if peer == "torch":
        soft_target = target.to(logits.dtype)
        return make_loss_workloads(binary_cross_entropy_with_logits, logits, soft_target)
    loss = ops.voxel_bce if peer == "vapgn" else compile_for_case(compute_torch_bce)
    return make_loss_workloads(loss, logits, target)


if __name__ == "__main__":
    run_voxel_benchmark("voxel_bce", make_workloads, parse_options(__doc__))
