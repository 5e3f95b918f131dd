"""A random shape of a class, with random colours."""

import colorsys
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from vapgn.geometry.mesh import DEFAULT_COLOR, Mesh, create_mesh, normalize_mesh
from vapgn.synthetic import (
    airplanes,
    cars,
    electronics,
    firearms,
    furniture,
    lamps,
    seating,
    vessels,
)
from vapgn.synthetic.primitives import ACCENT, BODY, DARK, FRAME, LIGHT, Material, Parts

BUILDERS: dict[str, Callable[[Generator], Parts]] = {
    "airplane": airplanes.build_airplane,
    "bed": furniture.build_bed,
    "bench": seating.build_bench,
    "cabinet": furniture.build_cabinet,
    "car": cars.build_car,
    "chair": seating.build_chair,
    "display": electronics.build_display,
    "lamp": lamps.build_lamp,
    "loudspeaker": electronics.build_loudspeaker,
    "rifle": firearms.build_rifle,
    "sofa": seating.build_sofa,
    "table": furniture.build_table,
    "telephone": electronics.build_telephone,
    "vessel": vessels.build_vessel,
}


def generate_shape(category: str, rng: Generator) -> Mesh:
    """A mesh in the canonical frame, with one colour for each face."""
    materials, parts = zip(*BUILDERS[category](rng), strict=True)
    colors = _sample_palette(rng)[np.repeat(materials, [len(part) for part in parts])]
    triangles = np.concatenate(parts) * np.exp(rng.normal(0, 0.05, 3) * (category != "lamp"))
    return normalize_mesh(create_mesh(triangles, colors[:, None]), np.eye(3))


def _sample_palette(rng: Generator) -> np.ndarray:
    """(len(Material), 3). Many real meshes have no colours, or one for several parts."""

    def sample_color() -> np.ndarray:
        hue = rng.uniform(0.04, 0.11) if rng.random() < 0.35 else rng.random()  # often wood
        saturation = rng.uniform(0.2, 0.8) if rng.random() < 0.6 else rng.uniform(0, 0.1)
        return 255 * np.array(colorsys.hsv_to_rgb(hue, saturation, rng.uniform(0.01, 1) ** 0.6))

    palette = np.stack([sample_color() for _ in Material])
    if rng.random() < 0.2:
        return np.tile(DEFAULT_COLOR if rng.random() < 0.6 else palette[BODY], (len(Material), 1))
    palette[DARK], palette[LIGHT] = (
        rng.uniform(10, 80),
        0.15 * palette[LIGHT] + rng.uniform(140, 215),
    )
    for material in FRAME, ACCENT:
        if rng.random() < 0.5:
            palette[material] = palette[BODY] * rng.uniform(0.85, 1.05)
    return palette
