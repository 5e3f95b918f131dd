"""Measures what a call allocates."""

import torch


def count_allocated_bytes(function):
    """The total size of the CPU tensors that `function` allocates."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        function()
    # The raw events: torch 2.0 attributes one by its microsecond, so at times to two operators.
    events = profile.kineto_results.events()
    return sum(max(event.nbytes(), 0) for event in events if event.name() == "[memory]")
