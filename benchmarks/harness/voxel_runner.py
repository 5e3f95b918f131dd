"""The grids, the check and the timing loop that the voxel ops' benchmarks share."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor

from benchmarks.harness.options import Options
from benchmarks.harness.results import Row
from benchmarks.harness.runner import run_benchmark
from benchmarks.harness.timing import Workload, measure_device_time, use_side_stream
from benchmarks.harness.workloads import Loss, compare_with_each

# (peer, logits, bool target) to that peer's workloads.
WorkloadFactory = Callable[[str, Tensor, Tensor], dict[str, Workload]]
PEERS = "torch", "torch compiled"
BATCH_SIZE = 32
# The tolerance relative to each value, and that relative to the largest value.
TOLERANCES = {torch.float32: (1e-4, 1e-5), torch.bfloat16: (2e-2, 1e-2)}


def compile_for_case(function: Loss) -> Loss:
    """Compiles `function` for one shape. The reset avoids dynamo's limit on recompilations."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def check_agreement(workloads_by_peer: dict[str, dict[str, Workload]], dtype: torch.dtype) -> None:
    def run_workload(workload: Workload) -> Tensor:
        output = workload()
        return torch.as_tensor(output[0] if isinstance(output, tuple) else output).float()

    rtol, scaled_atol = TOLERANCES[dtype]
    reference, *peers = workloads_by_peer.values()
    for column, workload in reference.items():
        expected = run_workload(workload)
        atol = scaled_atol * expected.abs().max().item()
        for peer in peers:
            torch.testing.assert_close(run_workload(peer[column]), expected, rtol=rtol, atol=atol)


def measure_case(
    make_workloads: WorkloadFactory, side: int, dtype: torch.dtype, options: Options
) -> Iterator[Row]:
    shape = BATCH_SIZE, side, side, side
    logits = (3 * torch.randn(shape, device=options.device)).to(dtype)
    target = torch.rand(shape, device=options.device) < 0.2
    peers = "vapgn", *filter(options.includes_peer, PEERS)
    workloads_by_peer = {peer: make_workloads(peer, logits, target) for peer in peers}
    check_agreement(workloads_by_peer, dtype)
    for row in compare_with_each(workloads_by_peer, options.budget_ms):
        if logits.is_cuda:
            workloads = workloads_by_peer[row["peer"]]
            for column in sorted(workloads.keys() & {"forward_ms", "with_backward_ms"}):
                row[f"device_{column}"] = measure_device_time(workloads[column])
            if row["peer"] == "vapgn":
                row |= measure_bandwidths(logits, target, row["device_forward_ms"])
        yield row


def measure_bandwidths(logits: Tensor, target: Tensor, forward_ms: float) -> Row:
    """The forward pass's read bandwidth, and that of a copy of `logits`: reads plus writes."""
    copy_ms = measure_device_time(partial(torch.empty_like(logits).copy_, logits))
    return {
        "forward_gb_per_s": (logits.nbytes + target.nbytes) / forward_ms / 1e6,
        "copy_gb_per_s": 2 * logits.nbytes / copy_ms / 1e6,
    }


def run_voxel_benchmark(name: str, make_workloads: WorkloadFactory, options: Options) -> None:
    if options.device == "cuda":
        use_side_stream()
    cases = {
        f"{BATCH_SIZE} x {side}^3, {str(dtype).removeprefix('torch.')}": partial(
            measure_case, make_workloads, side, dtype, options
        )
        for side, dtype in product([8] if options.quick else [32, 128], TOLERANCES)
    }
    run_benchmark(name, cases, options)
