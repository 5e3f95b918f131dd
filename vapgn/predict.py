"""From image files to point clouds."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

import numpy as np
import torch

from vapgn.console import create_progress_bar, print_status
from vapgn.errors import UserError
from vapgn.io.mesh_formats.ply import write_ply
from vapgn.io.photos import find_masks, find_photos, read_photo
from vapgn.model import SPARSE_POINT_COUNT, VAPGN
from vapgn.model.framing import frame_images
from vapgn.training.checkpoint import (
    BEST,
    LAST,
    SHIPPED_NAME,
    SHIPPED_WEIGHTS,
    load_checkpoint,
    read_state,
)
from vapgn.viz.plots import BACK, FRONT, SIDE, Panel, draw_grid

_PREVIEW_SIZE = 224


@torch.no_grad()
def predict_points(model: VAPGN, images: np.ndarray) -> np.ndarray:
    """Maps objects on white, (B, H, W, 3) uint8, to points (B, point_count, 3)."""
    return np.asarray(model(torch.tensor(images, device=model.mean.device)).points.cpu())


def split_run_and_images(paths: Sequence[Path]) -> tuple[Path | None, Sequence[Path]]:
    """Parses `[RUN] IMAGE...`. A missing first path is an error, since it may be a mistyped RUN."""
    if not paths or _is_run(paths[0]):
        return next(iter(paths), None), paths[1:]
    if not paths[0].exists():
        raise UserError(f"{paths[0]} is neither a training run nor an image: it does not exist")
    return None, paths


def _is_run(path: Path) -> bool:
    if not path.is_file():
        is_shipped = path == Path(SHIPPED_NAME) and not path.exists()
        return is_shipped or any((path / name).exists() for name in (BEST, LAST))
    try:
        read_state(path)
    except UserError:
        return path.suffix == ".safetensors"  # loading it reports the damage
    return True


def predict(
    run: Path | None,
    images: Sequence[Path],
    out: Path,
    mask: Path | None = None,
    mesh: bool = False,
) -> list[Path]:
    """Write <name>.ply and <name>.png for each image, and return the PLY files.

    With `run` None, the shipped model predicts. `mesh` adds <name>-mesh.ply. No file is
    overwritten: a name in use gets a numeric suffix. An unreadable image raises an error after all
    the others have been processed.
    """
    if not images:
        raise UserError("give at least one image")
    photos = find_photos(images)
    masks = find_masks(photos, mask)
    model, _ = load_checkpoint(run or SHIPPED_WEIGHTS)
    written, failures = [], []
    with create_progress_bar() as bar:
        for photo, mask_path in zip(
            bar.track(photos, description="Predicting"), masks, strict=True
        ):
            try:
                image = read_photo(photo, mask_path, model.image_size)
            except UserError as error:
                failures.append(error)
            else:
                written += _write_results(model, image, _find_unused_paths(out, photo.stem), mesh)
    for failure in failures[1:]:
        print_status(str(failure))
    if failures:
        note = f"; {len(photos) - len(failures)} other images are done, in {out}" if written else ""
        raise UserError(f"{failures[0]}{note}")
    return written


def _write_results(model: VAPGN, image: np.ndarray, paths: list[Path], mesh: bool) -> list[Path]:
    cloud_path, mesh_path, plot_path = paths
    [points] = predict_points(model, image[None])
    [framed] = frame_images(torch.tensor(image[None]), _PREVIEW_SIZE)
    panels: dict[str, Panel] = {
        "input": framed.round().byte().numpy(),
        "front": (points, FRONT),
        "side": (points, SIDE),
        "back": (points, BACK),
    }
    cloud_path.parent.mkdir(parents=True, exist_ok=True)
    if mesh:
        from vapgn.geometry.surface import reconstruct_surface, render_surface

        surface = reconstruct_surface(points[:SPARSE_POINT_COUNT])  # a dense cloud is far slower
        surface.export(mesh_path)
        panels["surface"] = render_surface(surface, FRONT, 2 * _PREVIEW_SIZE)
    write_ply(cloud_path, points)
    draw_grid([panels], transpose=True).savefig(plot_path)
    return [cloud_path, mesh_path] if mesh else [cloud_path]


def _find_unused_paths(directory: Path, stem: str) -> list[Path]:
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    suffixes = ".ply", "-mesh.ply", ".png"
    candidates = ([directory / f"{name}{suffix}" for suffix in suffixes] for name in names)
    return next(paths for paths in candidates if not any(path.exists() for path in paths))
