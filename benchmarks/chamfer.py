"""The Chamfer loss beside every installed peer: eager time, also with backward, and peak memory."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

import vapgn_ops as ops
from benchmarks.harness.cases import ChamferCase, CloudGenerator, to_tensors
from benchmarks.harness.memory import track_peak_memory
from benchmarks.harness.options import Options, parse_options
from benchmarks.harness.peers import MAX_RELATIVE_ERROR, Peer, find_installed_peers
from benchmarks.harness.results import Row
from benchmarks.harness.runner import run_benchmark
from benchmarks.harness.timing import (
    find_fastest,
    get_synchronized_time,
    time_call,
    time_interleaved,
)
from benchmarks.harness.workloads import MAX_REPEATED_MS, Loss, make_loss_workloads

VAPGN = Peer("vapgn", "vapgn_ops", [ops.chamfer_distance])


def measure_single_call(loss: Loss, x: Tensor, y: Tensor) -> Row:
    x = x.detach().requires_grad_()
    with track_peak_memory(x.device.type) as get_peak_mb:
        start = get_synchronized_time()
        value = loss(x, y)
        row = {"forward_ms": get_synchronized_time() - start}
        torch.autograd.grad(value, x)
        row["with_backward_ms"] = get_synchronized_time() - start
        return row | {"peak_mb": get_peak_mb(), "loss": value.item()}


def measure_peer(peer: Peer, x: Tensor, y: Tensor, budget_ms: float) -> Row:
    """Times the peer's fastest setting, and moves it to the front of `peer.losses`.

    A peer that exceeds MAX_REPEATED_MS runs only at the setting that was fastest in the last case.
    """
    settings = peer.losses
    if x.is_cuda:
        measure_single_call(settings[0], x, y)  # loads or compiles the kernels
    row = measure_single_call(settings[0], x, y)
    if row["forward_ms"] > MAX_REPEATED_MS and peer is not VAPGN:
        return row
    if len(settings) > 1:
        candidates = {index: partial(loss, x, y) for index, loss in enumerate(settings)}
        settings.insert(0, settings.pop(find_fastest(candidates, budget_ms)[0]))
        row = measure_single_call(settings[0], x, y)
    workloads = make_loss_workloads(settings[0], x, y)
    if row["forward_ms"] > budget_ms and peer is not VAPGN:
        return row | {column: time_call(workload) for column, workload in workloads.items()}
    return row | time_interleaved(workloads, budget_ms)


def is_known_to_crash(peer: Peer, x: Tensor) -> bool:
    """pynanoflann's threads abort the process on clouds of one repeated point."""
    return peer.name == "pynanoflann" and torch.get_num_threads() > 1 and bool(x.min() == x.max())


def measure_case(case: ChamferCase, peers: Sequence[Peer], options: Options) -> Iterator[Row]:
    """Yields vapgn's row, then one for each peer that can run the case."""
    x, y = to_tensors(case.make_pair(), options.device)
    exact_loss = ops.chamfer_distance(x.double(), y.double()).item()
    description = {"kind": case.kind, "points": (x.numel() + y.numel()) // 3}

    def measure_and_check(peer: Peer) -> Row:
        row = measure_peer(peer, x, y, options.budget_ms)
        agrees = abs(row["loss"] - exact_loss) <= MAX_RELATIVE_ERROR * exact_loss
        return description | {"peer": peer.name, "agrees": agrees} | row

    row = measure_and_check(VAPGN)
    assert row["agrees"], f"the loss is {row['loss']} in float32 but {exact_loss} in float64"
    if case.expected_loss is not None:
        torch.testing.assert_close(row["loss"], case.expected_loss, rtol=1e-5, atol=0)
    yield row
    for peer in peers:
        if peer.accepts(x, y) and not is_known_to_crash(peer, x):
            try:
                yield measure_and_check(peer)
            except Exception as error:
                print(f"{peer.name} failed: {error!r:.200}")


def main() -> None:
    options = parse_options(__doc__)
    peers = find_installed_peers(options)
    cases = CloudGenerator.from_options(options).list_chamfer_cases()
    measurements = {name: partial(measure_case, c, peers, options) for name, c in cases.items()}
    run_benchmark("chamfer", measurements, options)


if __name__ == "__main__":
    main()
