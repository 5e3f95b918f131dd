"""The training loop, single-process or distributed."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vapgn.config import TrainConfig
from vapgn.console import create_progress_bar, print_status
from vapgn.data.batches import iterate_training_batches
from vapgn.data.holdout import select_training_rows
from vapgn.data.store import Store
from vapgn.devices import tune_for_training
from vapgn.errors import UserError, wrap_memory_errors
from vapgn.evaluate import validate
from vapgn.scores import BATCH_SIZE
from vapgn.training.checkpoint import BEST, RunState, save_checkpoint
from vapgn.training.distributed import get_distributed_context
from vapgn.training.finetuning import inherit_config
from vapgn.training.metrics_log import MetricsLogger
from vapgn.training.recipes import RECIPES
from vapgn.training.run_directory import Run, open_run
from vapgn.training.step import run_training_step
from vapgn.viz.examples import draw_examples
from vapgn.viz.plots import rasterize_figure

_DEFAULT_EPOCHS = 20
_WARMUP_FRACTION = 0.03
_VALIDATION_COUNT = 10  # per run, at least
_MAX_VALIDATION_INTERVAL = 600  # seconds
_PLOTTED_SHAPE_COUNT = 6


def train(
    data: Path,
    out: Path,
    config: TrainConfig | None = None,
    compile: bool = False,
    init: Path | None = None,
) -> RunState:
    """Trains in the directory `out`, resuming any unfinished run there with the same `config`.

    `init` is a run to fine-tune. It supplies the initial weights and the network's settings.
    """
    config, store, context = config or TrainConfig(), Store(data), get_distributed_context()
    config = inherit_config(config, init) if init else config
    split = store.shapes[select_training_rows(store, store.fingerprint)[0]].split
    if split != "train":
        print_status(f"{data} has no train shapes, so this run trains on its {split} shapes")
    if config.batch_size % context.world_size or config.batch_size < 2 * context.world_size:
        raise UserError(
            f"--batch-size is {config.batch_size} but must be a multiple of the process count, "
            f"{context.world_size}, with at least 2 images per process"
        )
    tune_for_training(context.device)
    advice = f" to train with --batch-size {config.batch_size}; lower it or --image-size"
    with (
        wrap_memory_errors(advice),
        open_run(out, config, store, init) as run,
        ExitStack() as stack,
    ):
        logger = None
        if context.is_main_process:
            logger = stack.enter_context(closing(MetricsLogger(out, run.state.step)))
        _run_loop(run, store, logger, compile, stack.enter_context(_catch_stop_signals()))
    print_status(
        f"{out} is trained: {run.state.step} steps in {run.state.seconds / 60:.1f} minutes"
    )
    return run.state


def _run_loop(
    run: Run, store: Store, logger: MetricsLogger | None, compile: bool, stop: threading.Event
) -> None:
    state, config, context = run.state, run.state.config, get_distributed_context()
    image_count = len(run.training_rows) * store.config.views
    steps = config.steps or math.ceil(_DEFAULT_EPOCHS * image_count / config.batch_size)

    def get_progress() -> float:
        return state.seconds / (60 * config.minutes) if config.minutes else state.step / steps

    if state.data != store.fingerprint:
        if get_progress() >= 1:
            raise UserError(f"{run.directory} finished before its data changed; choose a new --out")
        print_status(f"{run.directory} resumes without the shapes that were added since it began")
    model: Any = context.replicate(run.model.train())
    model = torch.compile(model) if compile else model
    batches = iterate_training_batches(
        store,
        run.training_rows,
        config.batch_size,
        RECIPES[config.recipe].true_point_count,
        config.seed,
        context.device,
        state.step,
        context.shard,
    )
    peak_rate = run.optimizer.defaults["lr"]
    start_time, saved_seconds, losses = time.monotonic() - state.seconds, state.seconds, []
    with create_progress_bar() as bar:
        task = bar.add_task("Training", total=1)
        while (progress := get_progress()) < 1:
            run.optimizer.param_groups[0]["lr"] = peak_rate * _compute_rate_factor(progress)
            rng = np.random.default_rng([config.seed, 2, state.step, context.rank])
            losses.append(run_training_step(model, run.optimizer, next(batches), config, rng))

            # All processes use the main one's clock, so that they validate at the same step.
            statuses = context.gather((time.monotonic() - start_time, stop.is_set()))
            state.step, state.seconds = state.step + 1, statuses[0][0]
            should_stop = any(is_stop_requested for _, is_stop_requested in statuses)
            bar.update(task, completed=get_progress(), description=f"Training, step {state.step}")
            should_validate = (
                int(get_progress() * _VALIDATION_COUNT) > int(progress * _VALIDATION_COUNT)
                or state.seconds - saved_seconds > _MAX_VALIDATION_INTERVAL
            )
            if should_validate or should_stop:
                loss = float(np.mean(context.gather(torch.stack(losses).mean().item())))
                context.broadcast_buffers(run.model)
                _check_finite(run, loss)
                if should_validate:
                    _validate_and_log(run, store, logger, loss)
                run.save_last()
                losses, saved_seconds = [], state.seconds
            if should_stop:
                print_status(f"Saved at step {state.step}; the same command resumes")
                raise KeyboardInterrupt


def _compute_rate_factor(progress: float) -> float:
    """A linear warm-up from 0.1, multiplied by a cosine decay to 0."""
    return min(1, 0.1 + progress / _WARMUP_FRACTION) * (1 + math.cos(math.pi * progress)) / 2


@contextmanager
def _catch_stop_signals() -> Iterator[threading.Event]:
    """Yields an event that SIGINT or SIGTERM sets, so that the step can finish and be saved."""
    event = threading.Event()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in signal.SIGINT, signal.SIGTERM:
                previous_handler = signal.signal(signal_number, lambda *_: event.set())
                stack.callback(signal.signal, signal_number, previous_handler)
        yield event


def _check_finite(run: Run, loss: float) -> None:
    weights = run.model.state_dict().values()
    if not math.isfinite(loss) or not all(value.isfinite().all() for value in weights):
        raise UserError(f"training diverged by step {run.state.step}; lower --learning-rate")


def _validate_and_log(run: Run, store: Store, logger: MetricsLogger | None, loss: float) -> None:
    """Also saves the weights if they are the best so far."""
    state, model, rows = run.state, run.model.eval(), run.validation_rows
    entry = {"step": state.step, "seconds": round(state.seconds, 1), "loss": loss}
    is_best = True
    if len(rows):
        # Without gradients, this needs no more memory than a training step.
        batch_size = min(
            BATCH_SIZE, 4 * state.config.batch_size // get_distributed_context().world_size
        )
        chamfer_l1, iou, state.iou_threshold = validate(model, store, rows, batch_size)
        _check_finite(run, chamfer_l1)
        entry |= {"val_chamfer_l1": chamfer_l1} | ({} if iou is None else {"val_iou": iou})
        if is_best := state.best_chamfer_l1 is None or chamfer_l1 < state.best_chamfer_l1:
            state.best_chamfer_l1 = chamfer_l1
    if logger:
        if is_best:
            save_checkpoint(run.directory / BEST, state, model)
        rows = store.interleave_by_class(rows if len(rows) else run.training_rows)
        figure = draw_examples({"prediction": model}, store, rows[:_PLOTTED_SHAPE_COUNT])
        logger.write(entry, rasterize_figure(figure))
    model.train()
    print_status("  ".join(f"{key} {round(value, 4)}" for key, value in entry.items()))
