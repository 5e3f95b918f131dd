"""Starting a run from the weights of another."""

import hashlib
from dataclasses import replace
from pathlib import Path

from vapgn.config import TrainConfig
from vapgn.console import print_status
from vapgn.data.holdout import find_trained_shapes
from vapgn.data.store import Store
from vapgn.errors import UserError
from vapgn.model import VAPGN, create_network
from vapgn.training.checkpoint import find_checkpoint, load_checkpoint, read_state
from vapgn.training.recipes import RECIPES

_NETWORK_FIELDS = "model", "recipe", "image_size", "pretrained"
_RATE_FACTOR = 0.2  # on the recipe's default learning rate


def inherit_config(config: TrainConfig, init: Path) -> TrainConfig:
    """`config` with the network of the run `init`, and a lower default learning rate."""
    initial = read_state(find_checkpoint(init)).config
    inherited = {name: getattr(initial, name) for name in _NETWORK_FIELDS}
    for name, value in inherited.items():
        if getattr(config, name) not in (value, getattr(TrainConfig, name)):
            flag = name.replace("_", "-")
            raise UserError(f"--{flag} is {getattr(config, name)} but {init} has {value}; omit it")
    print_status(
        f"Starting from {init}: {initial.model}, {initial.recipe}, {initial.image_size} pixels"
    )
    rate = config.learning_rate
    rate = _RATE_FACTOR * RECIPES[initial.recipe].learning_rate if rate is None else rate
    return replace(config, learning_rate=rate, **inherited)


def hash_checkpoint(init: Path | None) -> str | None:
    return hashlib.sha256(find_checkpoint(init).read_bytes()).hexdigest() if init else None


def load_initial_network(
    init: Path, config: TrainConfig, store: Store
) -> tuple[VAPGN, list[list[float]] | None]:
    """The network of `init`, with a voxel head as `config` says, and the shapes it trained on."""
    initial_model, state = load_checkpoint(init)
    model = create_network(config)
    model.load_state_dict(initial_model.state_dict(), strict=False)  # only that head can differ
    trained_shapes = find_trained_shapes(store, state.data, state.trained_shapes)
    if trained_shapes is None:
        print_status(f"{init} has no record of its training shapes, so scores may include some")
    return model, trained_shapes
