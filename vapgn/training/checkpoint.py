"""Checkpoints: safetensors files with the config in their metadata. See docs/training.md."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialize
from torch import Tensor

from vapgn.config import TrainConfig
from vapgn.devices import get_default_device
from vapgn.errors import UserError
from vapgn.io.files import write_atomically
from vapgn.io.strict_json import format_json
from vapgn.model import VAPGN, create_network

FORMAT = 1
BEST, LAST = "best.safetensors", "last.safetensors"
SHIPPED_NAME = "shipped"
"""As a run's path, this stands for the weights in the package, unless such a path exists."""
SHIPPED_WEIGHTS = Path(__file__).parents[1] / "weights" / "mobile.safetensors"


@dataclass
class RunState:
    config: TrainConfig
    data: str  # the fingerprint of the store that it trains on
    step: int = 0
    seconds: float = 0.0
    best_chamfer_l1: float | None = None  # on validation data
    iou_threshold: float = 0.5  # chosen on validation data, for these weights
    trained_shapes: list[list[float]] | None = field(default=None, repr=False)
    """The identity of each training shape. Version 0.1.0 recorded none."""
    init: str | None = None  # the SHA-256 of the checkpoint that it started from


def save_checkpoint(
    path: Path, state: RunState, model: VAPGN, optimizer: torch.optim.Optimizer | None = None
) -> None:
    tensors = {f"model.{name}": value for name, value in model.state_dict().items()}
    if optimizer:
        for name, parameter in model.named_parameters():
            moments = optimizer.state.get(parameter, {})
            tensors |= {f"optimizer.{name}.{key}": value for key, value in moments.items()}
    header = format_json({"format": FORMAT, **asdict(state)})
    content = serialize({k: v.cpu().contiguous() for k, v in tensors.items()}, {"vapgn": header})
    with write_atomically(path) as temporary:
        temporary.write_bytes(content)


def _read_checkpoint(path: Path, prefix: str | None = None) -> tuple[RunState, dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["vapgn"])
            if (version := header.pop("format")) != FORMAT:
                raise UserError(f"{path} has format {version}; it needs a newer vapgn")
            tensors = {
                name.removeprefix(prefix): file.get_tensor(name)
                for name in list(file.keys())
                if prefix and name.startswith(prefix)
            }
        return RunState(**header | {"config": TrainConfig(**header["config"])}), tensors
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} is damaged, or is not a safetensors file: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a vapgn checkpoint") from error


def read_state(path: Path) -> RunState:
    return _read_checkpoint(path)[0]


def find_checkpoint(run: Path) -> Path:
    """`run` if it is a file, a run directory's best checkpoint, or the shipped one."""
    if run == Path(SHIPPED_NAME) and not run.exists():
        return SHIPPED_WEIGHTS
    path = run if run.is_file() else run / BEST
    if not path.is_file():
        raise UserError(f"{run} is not a training run: it has no {BEST}; see vapgn train")
    return path


def load_checkpoint(run: Path) -> tuple[VAPGN, RunState]:
    """Loads the checkpoint that `find_checkpoint` finds, in evaluation mode."""
    path = find_checkpoint(run)
    state, weights = _read_checkpoint(path, "model.")
    model = create_network(state.config)
    if _get_shapes(weights) != _get_shapes(model.state_dict()):
        raise UserError(f"{path} does not hold the weights of the network that it describes")
    model.load_state_dict(weights)
    return model.to(get_default_device()).eval(), state


def _get_shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def restore_optimizer(path: Path, model: VAPGN, optimizer: torch.optim.Optimizer) -> None:
    parameters = dict(model.named_parameters())
    for full_name, value in _read_checkpoint(path, "optimizer.")[1].items():
        name, key = full_name.rsplit(".", 1)
        # A fused optimizer needs its moments to have the parameter's memory layout.
        parameter = parameters[name]
        moment = torch.empty_like(parameter) if value.dim() else value.to(parameter.device)
        optimizer.state[parameter][key] = moment.copy_(value)
