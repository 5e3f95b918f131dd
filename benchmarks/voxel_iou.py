"""Voxel IoU beside eager and compiled torch."""

from functools import partial

import torch
from torch import Tensor

import vapgn_ops as ops
from benchmarks.harness.options import parse_options
from benchmarks.harness.timing import Workload
from benchmarks.harness.voxel_runner import compile_for_case, run_voxel_benchmark


def compute_torch_iou(logits: Tensor, target: Tensor) -> Tensor:
    """Sums in int32, which is faster than the default int64 or `count_nonzero`."""
    occupied = logits >= 0
    intersection = (occupied & target).flatten(1).sum(1, dtype=torch.int32)
    return intersection / (occupied | target).flatten(1).sum(1, dtype=torch.int32)


def make_workloads(peer: str, logits: Tensor, target: Tensor) -> dict[str, Workload]:
    if peer == "vapgn":
        return {"forward_ms": partial(ops.voxel_iou, logits, target, from_logits=True)}
    compute_iou = compute_torch_iou if peer == "torch" else compile_for_case(compute_torch_iou)
    return {"forward_ms": partial(compute_iou, logits, target)}


if __name__ == "__main__":
    run_voxel_benchmark("voxel_iou", make_workloads, parse_options(__doc__))
