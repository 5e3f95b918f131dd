"""Fixture meshes. They are apart from `vapgn.synthetic`, since tests pin their seeded splits."""

from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import trimesh
from numpy.random import Generator
from trimesh import Trimesh

Vector3 = Sequence[float]
ShapeBuilder = Callable[[Generator], list[Trimesh]]
_CORNERS = list(product((-1, 1), repeat=2))


def _create_box(size: Vector3, centre: Vector3) -> Trimesh:
    return trimesh.creation.box(size).apply_translation(centre)


def _create_cylinder(start: Vector3, end: Vector3, radius: float) -> Trimesh:
    return trimesh.creation.cylinder(radius, segment=[start, end], sections=16)


def _create_legs(depth: float, width: float, height: float, radius: float) -> list[Trimesh]:
    feet = [(i * (depth / 2 - radius), k * (width / 2 - radius)) for i, k in _CORNERS]
    return [_create_cylinder((x, 0, z), (x, height, z), radius) for x, z in feet]


def _build_chair(rng: Generator) -> list[Trimesh]:
    depth, width, seat, back = rng.uniform((0.4, 0.4, 0.25, 0.25), (0.6, 0.9, 0.6, 0.7))
    parts = [
        _create_box((depth, 0.06, width), (0, seat, 0)),
        _create_box((0.05, back, width), (0.025 - depth / 2, seat + back / 2, 0)),
        *_create_legs(depth, width, seat, rng.uniform(0.02, 0.04)),
    ]
    if rng.random() < 0.5:
        parts += [_create_box((depth, 0.2, 0.05), (0, seat + 0.1, k * width / 2)) for k in (-1, 1)]
    return parts


def _build_table(rng: Generator) -> list[Trimesh]:
    depth, width, height = rng.uniform((0.4, 0.8, 0.3), (0.8, 1.2, 0.8))
    if rng.random() < 0.6:
        top = _create_box((depth, 0.05, width), (0, height, 0))
        return [top, *_create_legs(depth, width, height, rng.uniform(0.02, 0.05))]
    return [
        _create_cylinder((0, height, 0), (0, height + 0.04, 0), width / 2),
        _create_cylinder((0, 0, 0), (0, height, 0), 0.05),
        _create_cylinder((0, 0, 0), (0, 0.03, 0), depth / 3),
    ]


def _build_lamp(rng: Generator) -> list[Trimesh]:
    height, top, rim, shade = rng.uniform((0.3, 0.05, 0.18, 0.2), (1.0, 0.17, 0.35, 0.4))
    cone = trimesh.creation.revolve([(rim, height), (top, height + shade)], sections=16)
    cone.update_faces(cone.face_normals[:, 2] > 0)  # trimesh 4 also generates the inner faces
    return [
        cone.apply_transform(trimesh.geometry.align_vectors((0, 0, 1), (0, 1, 0))),
        _create_cylinder((0, 0, 0), (0, height + shade / 2, 0), 0.02),
        _create_cylinder((0, 0, 0), (0, 0.04, 0), rng.uniform(0.1, 0.2)),
    ]


def _build_car(rng: Generator) -> list[Trimesh]:
    width, body, cabin, roof = rng.uniform((0.35, 0.1, 0.3, 0.1), (0.5, 0.25, 0.7, 0.22))
    radius = rng.uniform(0.07, 0.12)
    return [
        _create_box((1, body, width), (0, body / 2, 0)),
        _create_box((cabin, roof, 0.9 * width), (-0.12, body + roof / 2, 0)),
        *(
            _create_cylinder(
                (0.3 * i, 0, k * (width / 2 - 0.05)), (0.3 * i, 0, k * (width / 2 + 0.03)), radius
            )
            for i, k in _CORNERS
        ),
    ]


def _build_airplane(rng: Generator) -> list[Trimesh]:
    radius, span, chord, wing = rng.uniform((0.04, 0.6, 0.1, -0.05), (0.09, 1.3, 0.25, 0.2))
    return [
        _create_cylinder((-0.5, 0, 0), (0.5, 0, 0), radius),
        _create_box((chord, 0.02, span), (wing, 0, 0)),
        _create_box((0.1, 0.02, span / 3), (-0.45, 0, 0)),
        _create_box((0.1, 0.2, 0.02), (-0.45, 0.1, 0)),
    ]


SHAPE_BUILDERS: dict[str, ShapeBuilder] = {
    "airplane": _build_airplane,
    "car": _build_car,
    "chair": _build_chair,
    "lamp": _build_lamp,
    "table": _build_table,
}


def generate_shape(category: str, rng: Generator) -> Trimesh:
    parts, color = SHAPE_BUILDERS[category](rng), rng.uniform(40, 220, 3)
    colors = [np.tile(color + rng.uniform(-30, 30, 3), (len(part.faces), 1)) for part in parts]
    shape = sum(parts[1:], parts[0])
    return Trimesh(shape.vertices, shape.faces, face_colors=np.concatenate(colors).astype(np.uint8))


def write_shapes(directory: Path, count_per_class: int, seed: int = 0) -> None:
    """Writes random shapes as `directory`/<class>/<index>.ply."""
    rng = np.random.default_rng(seed)
    for category in SHAPE_BUILDERS:
        (directory / category).mkdir(parents=True, exist_ok=True)
        for index in range(count_per_class):
            generate_shape(category, rng).export(directory / category / f"{index:03}.ply")
