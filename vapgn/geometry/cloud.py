"""A point cloud in memory."""

from typing import NamedTuple

import numpy as np


class Cloud(NamedTuple):
    points: np.ndarray  # (N, 3)
    normals: np.ndarray | None = None  # (N, 3)
    dropped: int = 0  # the number of the file's points or faces that were excluded
    warnings: tuple[str, ...] = ()  # for the user, about how the file was interpreted

    def record_dropped(self, count: int, description: str) -> "Cloud":
        """Adds `count` to `dropped`, with a warning that has the excluded items' `description`."""
        warnings = (f"dropped {count} {description}",) if count else ()
        return self._replace(dropped=self.dropped + count, warnings=self.warnings + warnings)
