"""Rifles and pistols."""

import numpy as np
from numpy.random import Generator

from vapgn.synthetic.primitives import (
    ACCENT,
    BODY,
    DARK,
    FRAME,
    Parts,
    Triangles,
    choose_option,
    create_body,
    create_box,
    create_tube,
    rotate_part,
    sample_log_uniform,
)


def build_rifle(rng: Generator) -> Parts:
    """The muzzle is at x = 0.5, and the barrel is on the X axis."""
    is_pistol = rng.random() < 0.25
    scale = rng.uniform(2, 3) if is_pistol else sample_log_uniform(rng, 0.65, 2)
    height, width, barrel = scale * rng.uniform((0.028, 0.015, 0.008), (0.045, 0.03, 0.016))
    rear, front = (
        (-0.45, rng.uniform(0.1, 0.48)) if is_pistol else rng.uniform((-0.3, 0.05), (-0.18, 0.38))
    )
    bevel, middle = choose_option(rng, 0, width / 2), (rear + front) / 2
    yield BODY, create_box((rear, middle), (-1.3 * height, 0.7 * height), width, bevel)
    guard = create_box(
        (middle, front),
        (-height * rng.uniform(0.5, 1.3), 0.6 * height),
        width * rng.uniform(0.8, 1.2),
        bevel,
    )
    yield choose_option(rng, BODY, FRAME, ACCENT), guard
    yield DARK, create_tube([(front, 0, 0), (0.5, 0, 0)], barrel, 8)
    if rng.random() < 0.4:
        yield (
            DARK,
            create_tube([(0.5 - rng.uniform(0.04, 0.2), 0, 0), (0.5, 0, 0)], 1.6 * barrel, 8),
        )

    def create_handle(x: float, length: float, half_length: float, degrees: float) -> Triangles:
        handle = create_box(
            (x - half_length, x + half_length), (-height - length, -height / 2), 0.8 * width, bevel
        )
        return rotate_part(handle, "z", degrees, (x, -height, 0))

    grip_x, grip = rear + 0.035 * scale, scale**0.8 * rng.uniform(0.1, 0.15)
    has_grip = is_pistol or rng.random() < 0.75
    if has_grip:
        yield (
            FRAME,
            create_handle(
                grip_x + 0.02, grip * (1.3 if is_pistol else 1), 0.024 * scale, -rng.uniform(5, 28)
            ),
        )
    trigger = [
        (grip_x, -2.1 * height, 0),
        (grip_x + 0.09 * scale, -2.3 * height, 0),
        (grip_x + 0.1 * scale, -height, 0),
    ]
    yield DARK, create_tube(trigger, 0.004 * scale, 4)
    if has_grip and rng.random() < (0.2 if is_pistol else 0.75):
        x = grip_x + min(0.17 * scale, 0.4)
        yield (
            DARK,
            create_handle(x, grip * rng.uniform(0.6, 1.5), 0.028 * scale**0.5, rng.uniform(0, 20)),
        )
    if not is_pistol and rng.random() < 0.9:
        drop = 0 if has_grip else height * rng.uniform(0.5, 1.5)
        butt = (-0.5, -height * rng.uniform(2, 3.2) - drop, 0.5 * height - drop, 0.8 * width)
        neck = (
            rear - 0.05,
            -height * rng.uniform(0.3, 1.4) - drop / 2,
            0.4 * height - drop / 2,
            0.7 * width,
        )
        yield (
            FRAME,
            create_body([butt, neck, (rear, -1.1 * height, 0.5 * height, 0.8 * width)], 8, 4),
        )
    if rng.random() < (0.1 if is_pistol else 0.5):  # a scope
        y, x = (
            height + 0.025 * scale,
            rear + np.array([0, 0.06, 0.14, 0.22]) * rng.uniform(0.7, 1.4),
        )
        yield (
            DARK,
            create_tube(
                np.c_[x, np.full(4, y), np.zeros(4)],
                scale * np.array([0.018, 0.012, 0.012, 0.021]),
                8,
            ),
        )
        yield DARK, create_box((x[1], x[2]), (0, y), 0.4 * width)
    else:
        for x in rear + 0.03, choose_option(rng, front - 0.02, 0.46):
            yield (
                DARK,
                create_box(
                    (x - 0.012, x + 0.012), (0, height * rng.uniform(0.9, 1.5)), 0.3 * width
                ),
            )
