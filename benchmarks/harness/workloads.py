"""Workloads for a differentiable function, and the ways to compare workloads."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness.results import Row
from benchmarks.harness.timing import Workload, find_fastest, time_call, time_interleaved

Loss = Callable[[Tensor, Tensor], Any]
MAX_REPEATED_MS = 1500  # a baseline that takes longer is timed by a single call


def make_backward_workload(
    loss: Loss, x: Tensor, y: Tensor, grad_output: Tensor | None = None
) -> Workload:
    """Computes `loss(x, y)` and its gradient with respect to x."""
    leaf = x.detach().requires_grad_()
    return lambda: torch.autograd.grad(loss(leaf, y), leaf, grad_output)


def run_on_calling_thread(workload: Workload) -> object:
    """Runs a CUDA backward pass without the handoff to autograd's device thread."""
    with torch.autograd.set_multithreading_enabled(False):
        return workload()


def make_loss_workloads(
    loss: Loss, x: Tensor, y: Tensor, grad_output: Tensor | None = None
) -> dict[str, Workload]:
    """The eager workloads of `loss(x, y)`, keyed by their column in the results."""
    with_backward = make_backward_workload(loss, x, y, grad_output)
    workloads: dict[str, Workload] = {"forward_ms": partial(loss, x, y)}
    workloads["with_backward_ms"] = with_backward
    if x.is_cuda:
        workloads["with_backward_one_thread_ms"] = partial(run_on_calling_thread, with_backward)
    return workloads


def compare_with_each(
    workloads_by_peer: Mapping[str, Mapping[str, Workload]], budget_ms: float
) -> Iterator[Row]:
    """Yields a row for each peer, with the wall time of each of its workloads."""
    flattened = {
        (peer, column): workload
        for peer, workloads in workloads_by_peer.items()
        for column, workload in workloads.items()
    }
    times = time_interleaved(flattened, budget_ms)
    for peer, workloads in workloads_by_peer.items():
        yield {"peer": peer} | {column: times[peer, column] for column in workloads}


def compare_with_fastest(
    workload: Workload, baselines: Mapping[str, Workload], budget_ms: float
) -> Row:
    """The wall times of `workload` and of the fastest of `baselines`, if there is one."""
    if not baselines:
        return time_interleaved({"ms": workload}, budget_ms)
    name, baseline_ms = find_fastest(baselines, budget_ms)
    if baseline_ms > MAX_REPEATED_MS:
        times = {"ms": time_call(workload), "baseline_ms": baseline_ms}
    else:
        times = time_interleaved({"ms": workload, "baseline_ms": baselines[name]}, budget_ms)
    return {"baseline": name, **times}
