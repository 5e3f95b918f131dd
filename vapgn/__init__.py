"""The Voxel-Assisted Points Generation Network: one image to a point cloud."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vapgn.model import VAPGN


def load_model(run: str | os.PathLike[str] | None = None) -> "VAPGN":
    """Loads a network in evaluation mode, on a GPU if there is one. It needs no connection.

    Args:
        run: A training run's directory or a checkpoint file. By default, the shipped model.

    Example:
        >>> points = vapgn.load_model().predict_points("chair.jpg")  # (16384, 3)
    """
    from vapgn.training.checkpoint import SHIPPED_WEIGHTS, load_checkpoint

    return load_checkpoint(SHIPPED_WEIGHTS if run is None else Path(run))[0]
