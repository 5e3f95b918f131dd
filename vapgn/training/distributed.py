"""The processes of a job: one, or as many as torchrun or accelerate launch started."""

import atexit
from functools import cache
from typing import Any, TypeVar

import torch
from accelerate import Accelerator
from torch import distributed, nn

from vapgn.console import console

T = TypeVar("T")


class DistributedContext:
    def __init__(self) -> None:
        self._accelerator = Accelerator(cpu=not torch.cuda.is_available(), mixed_precision="no")
        self.device: torch.device = self._accelerator.device
        self.rank: int = self._accelerator.process_index
        self.world_size: int = self._accelerator.num_processes
        self.is_main_process = self.rank == 0
        self.shard = slice(self.rank, None, self.world_size)
        """The elements of a sequence that this process handles."""
        console.quiet = not self.is_main_process
        if self.world_size > 1:
            # Small messages use a CPU group, which avoids a host-device synchronization.
            self._cpu_group: Any = distributed.new_group(backend="gloo")
            atexit.register(self._accelerator.end_training)

    def replicate(self, model: nn.Module) -> nn.Module:
        """Wraps `model` so that its gradients are averaged over the processes."""
        self._accelerator.free_memory()  # drops its references to earlier models
        replica: nn.Module = self._accelerator.prepare_model(model)
        return replica

    def broadcast_buffers(self, model: nn.Module) -> None:
        """Copies the main process's BatchNorm statistics to every replica."""
        for buffer in model.buffers() if self.world_size > 1 else ():
            distributed.broadcast(buffer, 0)

    def gather(self, value: T) -> list[T]:
        """Returns every process's `value`, by rank. It is also a barrier."""
        values: list[Any] = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value, self._cpu_group)
        return values


@cache
def get_distributed_context() -> DistributedContext:
    return DistributedContext()
