"""Timers. Every time is in milliseconds."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import TypeVar

import torch

Workload = Callable[[], object]
Key = TypeVar("Key")

MIN_SAMPLE_MS = 3
MAX_CALLS_PER_GRAPH = 50
GRAPH_REPLAY_COUNT = 7


def get_synchronized_time() -> float:
    """Reads the host clock after all queued GPU work has finished."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() * 1e3


def time_call(workload: Workload, call_count: int = 1) -> float:
    """The mean wall time of `call_count` calls, queued without synchronization between them."""
    start = get_synchronized_time()
    for _ in range(call_count):
        workload()
    return (get_synchronized_time() - start) / call_count


def measure_wall_time(workload: Workload, budget_ms: float = 300) -> float:
    """The median time per call, over as many samples as fit `budget_ms` and at least 3.

    A sample is a run of calls that lasts about MIN_SAMPLE_MS, or one call if that takes longer.
    """
    first = time_call(workload)
    call_count = math.ceil(min(MIN_SAMPLE_MS, budget_ms) / first)
    samples = [first] if call_count == 1 else []
    while len(samples) < 3 or sum(samples) * call_count < budget_ms:
        samples.append(time_call(workload, call_count))
    return statistics.median(samples)


def time_interleaved(workloads: Mapping[Key, Workload], budget_ms: float = 300) -> dict[Key, float]:
    """Each workload's wall time after a warm-up, in alternating rounds so that drift cancels."""
    for workload in workloads.values():
        workload()
    rounds = [
        {key: measure_wall_time(workload, budget_ms / 3) for key, workload in workloads.items()}
        for _ in range(3)
    ]
    return {key: statistics.median(times[key] for times in rounds) for key in workloads}


def find_fastest(workloads: Mapping[Key, Workload], budget_ms: float) -> tuple[Key, float]:
    """The fastest workload's key and time. One that exceeds `budget_ms` is not sampled again."""

    def estimate_time(workload: Workload) -> float:
        if torch.cuda.is_initialized():
            workload()  # GPU libraries load or compile their kernels in the first call
        first = time_call(workload)
        return first if first > budget_ms else measure_wall_time(workload, budget_ms / 10)

    times = {key: estimate_time(workload) for key, workload in workloads.items()}
    return min(times.items(), key=lambda item: item[1])


def use_side_stream() -> None:
    """Makes a new stream current, as `measure_device_time` requires.

    The default stream cannot be captured. Call this before any forward pass whose backward is to be
    captured, because a backward pass runs on the stream of its forward pass.
    """
    torch.cuda.set_stream(torch.cuda.Stream())


def measure_device_time(workload: Workload) -> float:
    """The GPU's median time per call, from events between replays of a CUDA graph.

    The graph holds several calls and the replays are queued together, which hides the host's cost.
    """
    workload()
    call_count = min(math.ceil(MIN_SAMPLE_MS / time_call(workload)), MAX_CALLS_PER_GRAPH)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for _ in range(call_count):
            workload()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(GRAPH_REPLAY_COUNT + 1)]
    for event in events:  # the first replay, which uploads the graph, precedes every event
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    replay_times: list[float] = [start.elapsed_time(end) for start, end in pairwise(events)]
    return statistics.median(replay_times) / call_count
