"""Opens a run directory for training, under a lock and without overwriting another run."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from vapgn.config import TrainConfig
from vapgn.data.holdout import exclude_trained_rows, select_rows, select_training_rows
from vapgn.data.store import Store
from vapgn.errors import UserError
from vapgn.io.files import list_visible_files, lock_directory
from vapgn.model import VAPGN, create_network
from vapgn.training.checkpoint import (
    BEST,
    LAST,
    RunState,
    load_checkpoint,
    read_state,
    restore_optimizer,
    save_checkpoint,
)
from vapgn.training.distributed import get_distributed_context
from vapgn.training.finetuning import hash_checkpoint, load_initial_network
from vapgn.training.step import create_optimizer


@dataclass(frozen=True)
class Run:
    directory: Path
    state: RunState
    model: VAPGN
    optimizer: torch.optim.Optimizer
    training_rows: np.ndarray
    validation_rows: np.ndarray

    def save_last(self) -> None:
        """No process returns before the main process has written the file."""
        if get_distributed_context().is_main_process:
            save_checkpoint(self.directory / LAST, self.state, self.model, self.optimizer)
        get_distributed_context().gather(None)


@contextmanager
def open_run(
    directory: Path, config: TrainConfig, store: Store, init: Path | None = None
) -> Iterator[Run]:
    """Resumes the run in `directory`, which must match `config` and `init`, or begins one."""
    if list_visible_files(directory) and not (directory / LAST).exists():
        raise UserError(f"{directory} is not empty and has no {LAST} to resume; choose a new --out")
    context = get_distributed_context()
    with lock_directory(directory, "train") if context.is_main_process else nullcontext():
        can_resume = context.gather(_has_saved_steps(directory))
        if any(can_resume) != all(can_resume):
            raise UserError(f"only some nodes see {directory / LAST}; put --out on a shared disk")
        start_run = _resume_run if all(can_resume) else _begin_run
        yield start_run(directory, config, store, init)


def _has_saved_steps(directory: Path) -> bool:
    """A checkpoint at step 0 holds no work, so a new run may replace it."""
    paths = directory / LAST, directory / BEST
    return any(path.exists() and read_state(path).step for path in paths)


def _begin_run(directory: Path, config: TrainConfig, store: Store, init: Path | None) -> Run:
    torch.manual_seed(config.seed)
    state = RunState(config, store.fingerprint, init=hash_checkpoint(init))
    if init:
        model, state.trained_shapes = load_initial_network(init, config, store)
    else:
        model = create_network(config, config.pretrained)
    model.to(get_distributed_context().device)
    run = Run(
        directory, state, model, create_optimizer(model, config), *_select_shapes(store, state)
    )
    run.save_last()
    return run


def _resume_run(directory: Path, config: TrainConfig, store: Store, init: Path | None) -> Run:
    model, state = load_checkpoint(directory / LAST)
    stored = asdict(state.config) | {"data": state.data, "init": state.init}
    requested = asdict(config) | {"data": state.data if state.data in store.versions else None}
    requested["init"] = hash_checkpoint(init)
    if changed := [key.replace("_", "-") for key in requested if requested[key] != stored[key]]:
        raise UserError(f"{directory} is a run with other {', '.join(changed)}; choose a new --out")
    if (directory / BEST).exists():  # a crash may have left it newer than LAST
        state.best_chamfer_l1 = read_state(directory / BEST).best_chamfer_l1
    optimizer = create_optimizer(model, config)
    restore_optimizer(directory / LAST, model, optimizer)
    return Run(directory, state, model, optimizer, *_select_shapes(store, state))


def _select_shapes(store: Store, state: RunState) -> tuple[np.ndarray, np.ndarray]:
    """The training and validation rows. Adds the training shapes to the record in `state`."""
    training_rows = select_training_rows(store, state.data)
    identities = [*(state.trained_shapes or []), *store.read_identities(training_rows)]
    state.trained_shapes = trained_shapes = np.unique(identities, axis=0).tolist()
    validation_rows = select_rows(store, "val", state.data)
    return training_rows, exclude_trained_rows(store, validation_rows, trained_shapes)
