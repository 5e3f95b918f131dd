"""Plots of point clouds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from vapgn.geometry.camera import compute_camera_axes

FRONT = compute_camera_axes(40, 25)
SIDE = compute_camera_axes(90, 0)
BACK = compute_camera_axes(220, 25)
_CELL_SIZE = 1.9  # inches
_MAX_PLOTTED_POINTS = 100_000

Panel = np.ndarray | tuple[np.ndarray, np.ndarray]
"""An image, or a cloud and the camera axes to project it with."""


def draw_grid(
    columns: Sequence[Mapping[str, Panel]], titles: Sequence[str] = (), transpose: bool = False
) -> Figure:
    """A column for each example and a row for each of its named panels.

    `transpose` puts each example in a row.
    """
    shape = len(columns[0]), len(columns)
    row_count, column_count = shape[::-1] if transpose else shape
    figure = Figure(
        (_CELL_SIZE * column_count, _CELL_SIZE * row_count + 0.4), dpi=110, layout="constrained"
    )
    grid = figure.subplots(row_count, column_count, squeeze=False)
    for i, (example, example_axes) in enumerate(
        zip(columns, grid if transpose else grid.T, strict=True)
    ):
        for (name, panel), axes in zip(example.items(), example_axes, strict=True):
            if isinstance(panel, tuple):
                _draw_cloud(axes, *panel)
            else:
                axes.imshow(panel)
            axes.set(xticks=[], yticks=[], frame_on=False)
            if i == 0:
                (axes.set_title if transpose else axes.set_ylabel)(name, fontsize=11)
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(title.encode(errors="replace").decode(), fontsize=11, parse_math=False)
    return figure


def rasterize_figure(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _draw_cloud(axes: Axes, points: np.ndarray, camera: np.ndarray) -> None:
    projected = points.astype(float) @ camera.T
    size = 5 if len(projected) <= 2048 else 2
    right, up, depth = projected[np.argsort(projected[:, 2])].T
    axes.scatter(right, up, c=depth, s=size, cmap="viridis", vmin=-0.55, vmax=0.55, linewidths=0)
    axes.set(xlim=(-0.72, 0.72), ylim=(-0.72, 0.72), aspect="equal")


def create_error_color_scale(errors: np.ndarray) -> ScalarMappable:
    """The scale ends at the 98th percentile, so that outliers do not compress it."""
    return ScalarMappable(Normalize(0, np.quantile(errors, 0.98) or errors.max() or 1), "turbo")


def save_error_plot(
    path: Path,
    names: Sequence[str],
    clouds: Sequence[np.ndarray],
    errors: Sequence[np.ndarray],
    scale: ScalarMappable,
) -> None:
    """Draws two clouds side by side. A flat one, such as a survey, is viewed along its normal."""
    low, high = np.quantile(np.concatenate(clouds), [0.01, 0.99], 0)
    thin, middle, _ = np.argsort(high - low)
    is_flat = (high - low)[thin] < (high - low)[middle] / 2
    camera = np.roll(np.eye(3), 2 - thin, 0) if is_flat else FRONT
    figure = Figure((12, 5.5), dpi=110, layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, name, points, error in zip(panels, names, clouds, errors, strict=True):
        indices = np.random.default_rng(0).permutation(len(points))[:_MAX_PLOTTED_POINTS]
        projected = (points[indices] - (low + high) / 2) @ camera.T
        order = np.argsort(projected[:, 2])
        size = np.clip(40_000 / len(indices), 1, 20)
        axes.scatter(
            *projected[order, :2].T, size, scale.to_rgba(error[indices][order]), linewidths=0
        )
        axes.set_title(name, parse_math=False)
        axes.set(xticks=[], yticks=[], frame_on=False, aspect="equal")
    figure.colorbar(scale, ax=panels, label="distance to the other shape", extend="max", shrink=0.8)
    figure.savefig(path)
