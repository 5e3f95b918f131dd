"""A run's metrics, as JSON Lines and for TensorBoard."""

import json
from pathlib import Path

import numpy as np

from vapgn.io.files import write_atomically
from vapgn.io.strict_json import format_json

METRICS_FILE = "metrics.jsonl"


def read_metrics(run: Path) -> list[dict[str, float]]:
    """One entry per validation. A last line that a crash truncated is ignored."""
    text = (run / METRICS_FILE).read_text() if (run / METRICS_FILE).exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1] if line.strip()]


class MetricsLogger:
    def __init__(self, run: Path, step: int) -> None:
        """Entries after `step` are dropped: the run will repeat those steps."""
        from torch.utils.tensorboard import SummaryWriter

        self._path = run / METRICS_FILE
        lines = [format_json(entry) + "\n" for entry in read_metrics(run) if entry["step"] <= step]
        with write_atomically(self._path) as temporary:
            temporary.write_text("".join(lines))
        self._tensorboard = SummaryWriter(run / "tensorboard", purge_step=step + 1)

    def write(self, entry: dict[str, float], plot: np.ndarray) -> None:
        with self._path.open("a") as log:
            print(format_json(entry), file=log)
        for name in entry.keys() - {"step"}:
            self._tensorboard.add_scalar(name, entry[name], entry["step"])
        self._tensorboard.add_image("reconstructions", plot, entry["step"], dataformats="HWC")
        self._tensorboard.flush()

    def close(self) -> None:
        self._tensorboard.close()
