"""Table, floor, desk, street, pendant, ceiling and wall lamps, and chandeliers."""

import numpy as np
from numpy.random import Generator

from vapgn.synthetic.components import build_pedestal, create_turned_column
from vapgn.synthetic.primitives import (
    BODY,
    FRAME,
    LIGHT,
    Parts,
    Triangles,
    choose_option,
    create_box,
    create_curve,
    create_lathe,
    create_tube,
    repeat_radially,
    rotate_part,
    sample_log_uniform,
)


def build_lamp(rng: Generator) -> Parts:
    standing, hanging = _build_standing_lamp, _build_pendant
    others = _build_desk_lamp, _build_street_lamp, _build_chandelier, _build_fixture
    return choose_option(rng, standing, standing, standing, hanging, hanging, *others)(rng)


def _create_shade(rng: Generator, radius: float, height: float) -> Triangles:
    """A cone, drum, dome, globe or bowl from y = 0 to `height`."""
    fractions, style = (
        np.linspace(0, 1, 5),
        choose_option(rng, *["cone"] * 4, "dome", "globe", "bowl"),
    )
    if style == "cone":
        fractions = fractions[[0, -1]]
        radii = np.array([1, choose_option(rng, 1, *rng.uniform(0.2, 0.9, 3))])
    else:
        radii = np.sqrt(
            1.02
            - {"dome": fractions, "globe": 2 * fractions - 1, "bowl": 1 - fractions}[style] ** 2
        )
    sides, capped = choose_option(rng, 4, 6, 8, 14, 14, 14), rng.random() < 0.3
    return create_lathe(np.c_[radius * radii, height * fractions], sides, capped=capped)


def _build_standing_lamp(rng: Generator) -> Parts:
    radius = sample_log_uniform(rng, 0.07, 0.42)
    height = min(radius * rng.uniform(0.9, 2.4), 0.65)
    stem = 1 - height * rng.uniform(0.3, 1)
    yield BODY, _create_shade(rng, radius, height) + np.array([0, 1 - height, 0])
    if rng.random() < 0.5:
        yield LIGHT, create_turned_column(rng, stem, stem + height / 4, radius / 5, 6)
    if radius > 0.18 and rng.random() < 0.45:  # a vase
        yield FRAME, create_turned_column(rng, 0, 0.95 - height, radius * rng.uniform(0.3, 0.6), 10)
        yield FRAME, create_lathe([(0.015, 0), (0.015, stem)], 6)
    elif rng.random() < 0.12:
        leg = create_tube([(radius * rng.uniform(0.8, 1.4), 0, 0), (0, stem, 0)], 0.012, 4)
        yield FRAME, repeat_radially(leg, 3)
    else:
        spread, low = radius * rng.uniform(0.5, 1.1), min(stem, radius)
        thickness = radius * sample_log_uniform(rng, 0.06, 0.2)
        yield from build_pedestal(rng, spread, low, thickness)
        yield FRAME, create_lathe([(thickness, low), (thickness, stem)], 6)


def _build_pendant(rng: Generator) -> Parts:
    radius = sample_log_uniform(rng, 0.07, 0.5)
    height = min(radius * rng.uniform(0.7, 2.2), 0.7)
    count = choose_option(rng, 1, 1, 1, 3) if radius < 0.18 else 1
    shade, canopy = _create_shade(rng, radius, height), radius * rng.uniform(0.25, 0.9)
    cord = sample_log_uniform(rng, 0.004, 0.025)
    for z in (np.arange(count) - (count - 1) / 2) * radius * rng.uniform(2.2, 3.5):
        yield BODY, shade + np.array([0, 0, z])
        yield FRAME, create_tube([(0, height / 2, z), (0, 1, z)], cord, 4)
    if count == 1:
        yield (
            FRAME,
            create_lathe([(canopy * rng.uniform(0.4, 1), rng.uniform(0.93, 0.99)), (canopy, 1)]),
        )
    else:
        yield FRAME, create_box(canopy / 2, (0.97, 1), z + canopy)


def _build_desk_lamp(rng: Generator) -> Parts:
    radius, reach = sample_log_uniform(rng, 0.08, 0.2), rng.uniform(0.15, 0.7)
    head = np.array([reach, rng.uniform(0.75, 1), 0])
    path = np.stack([np.zeros(3), rng.uniform((-0.3, 0.5, 0), (0.1, 1.2, 0)), head])
    if rng.random() < 0.6:
        path = create_curve(path[[0, 1, 1, 2]], 7)
    height = radius * rng.uniform(1, 2)
    shade = _create_shade(rng, radius, height) - np.array([0, height, 0])
    yaw = choose_option(rng, 0, 0, 0, 90, -90)
    yield (
        FRAME,
        create_lathe(
            [(radius * 1.2, 0), (radius * 1.1, rng.uniform(0.02, 0.07))],
            choose_option(rng, 4, 12, 12),
        ),
    )
    yield FRAME, rotate_part(create_tube(path, sample_log_uniform(rng, 0.008, 0.03)), "y", yaw)
    yield BODY, rotate_part(rotate_part(shade, "z", rng.uniform(0, 55)) + head, "y", yaw)


def _build_street_lamp(rng: Generator) -> Parts:
    pole, radius = sample_log_uniform(rng, 0.008, 0.03), sample_log_uniform(rng, 0.035, 0.1)
    yield FRAME, create_lathe([(1.3 * pole, 0), (pole, 0.9)], choose_option(rng, 4, 8))
    yield FRAME, create_turned_column(rng, 0, rng.uniform(0.03, 0.3), pole * rng.uniform(1.8, 3))
    lantern = np.r_[
        create_lathe(
            [(0.6 * radius, 0), (radius, 1.6 * radius)], sides := choose_option(rng, 4, 6, 10)
        ),
        create_lathe([(1.2 * radius, 1.6 * radius), (0.1 * radius, 2.4 * radius)], sides),
    ]
    arm_count, reach = choose_option(rng, 0, 0, 1, 1, 2, 4), radius + rng.uniform(0.03, 0.2)
    if not arm_count:
        yield BODY, lantern + np.array([0, 0.88, 0])
        return
    if rng.random() < 0.5:
        lantern = create_box(1.2 * radius, (1.8 * radius, 2.5 * radius), 0.6 * radius)
    start = 0 if arm_count == 1 else 90
    arm = create_tube(create_curve([(0, 0.85, 0), (0, 1, 0), (reach, 0.97, 0)], 4), 0.8 * pole, 4)
    yield FRAME, repeat_radially(arm, arm_count, start)
    yield (
        BODY,
        repeat_radially(lantern + np.array([reach, 0.97 - 2.3 * radius, 0]), arm_count, start),
    )


def _build_chandelier(rng: Generator) -> Parts:
    top, radius, count = rng.uniform(0.3, 1.3), rng.uniform(0.04, 0.13), int(rng.integers(3, 7))
    yield FRAME, create_turned_column(rng, -0.1, rng.uniform(0.1, 0.3), rng.uniform(0.03, 0.1))
    yield FRAME, create_lathe([(0.012, 0), (0.012, top - 0.06), (rng.uniform(0.06, 0.2), top)], 8)
    arm = create_curve([(0, 0, 0), (0.3, rng.uniform(-0.3, 0.15), 0), (0.4, 0.03, 0)], 4)
    yield FRAME, repeat_radially(create_tube(arm, rng.uniform(0.008, 0.022), 4), count)
    shade = _create_shade(rng, radius, 0.18) + np.array([0.4, choose_option(rng, 0.03, -0.15), 0])
    yield BODY, repeat_radially(shade, count)


def _build_fixture(rng: Generator) -> Parts:
    """A lamp that mounts on a ceiling, or on a wall at -X."""
    height = sample_log_uniform(rng, 0.15, 1)
    shade = _create_shade(rng, 0.5, height)
    if rng.random() < 0.55:
        yield BODY, shade * (1, -1, 1)
        mount = rng.uniform(0.2, 0.55)
        yield (
            FRAME,
            create_lathe(
                [(mount, -0.01), (mount, rng.uniform(0.03, 0.2))], choose_option(rng, 4, 14, 14)
            ),
        )
        return
    wall, drop = -rng.uniform(0.5, 1), rng.uniform(-0.5, height / 2)
    yield BODY, shade
    yield (
        FRAME,
        create_tube(
            create_curve([(wall, drop, 0), (0, drop - 0.2, 0), (0, height / 2, 0)], 4), 0.05
        ),
    )
    yield FRAME, create_box((wall - 0.08, wall), (drop - 0.3, drop + 0.3), rng.uniform(0.15, 0.3))
