"""Boats, ships and submarines, from x = -0.5 to their bow at x = 0.5."""

import numpy as np
from numpy.random import Generator

from vapgn.synthetic.primitives import (
    ACCENT,
    BODY,
    DARK,
    FRAME,
    LIGHT,
    Parts,
    choose_option,
    create_body,
    create_box,
    create_lathe,
    create_loft,
    create_tube,
    mirror_part,
    sample_log_uniform,
    split_interval,
)


def build_vessel(rng: Generator) -> Parts:
    style = choose_option(
        rng, "rowing", "motor", "motor", "ship", "cargo", "sailing", "sailing", "submarine"
    )
    width = sample_log_uniform(rng, 0.06 if style in ("ship", "cargo", "submarine") else 0.11, 0.26)
    if style == "submarine":
        radius = width / 3 + 0.03
        profile = [(-0.5, 0.1), (-0.25, 0.9), (0.35, 1), (0.46, 0.7), (0.5, 0.2)]
        yield BODY, create_body([(x, -s * radius, s * radius, s * radius) for x, s in profile], 10)
        yield BODY, create_box((0.05, 0.2), (0, radius * rng.uniform(1.7, 2.4)), radius / 3, 0.02)
        yield (
            FRAME,
            np.r_[
                create_box((-0.47, -0.4), radius, 0.005), create_box((-0.47, -0.4), 0.005, radius)
            ],
        )
        return
    deck = width * rng.uniform(0.55, 1.1)
    stern, bow, sheer, taper = rng.uniform((0.4, 0.2, 1, 0.2), (1, 0.45, 1.45, 0.8))
    stations = [
        (-0.5, 0.3, 1, stern),
        (-0.3, 0, 1, 1),
        (0.5 - bow, 0, 1, 1),
        (0.5 - bow / 2.5, 0.15, (1 + sheer) / 2, 0.65),
        (0.5, 0.85, sheer, 0.04),
    ]
    if style == "rowing" or rng.random() < 0.2:  # an open hull
        for x in np.linspace(-0.3, 0.15, rng.integers(1, 4)):
            yield FRAME, create_box((x - 0.04, x + 0.04), (0.6 * deck, 0.7 * deck), 0.85 * width)
        outline = np.array(
            [(1, 1), (1, 0.88), (0.15, 0.85 * (1 - taper)), (0.15, 0), (0, 0), (0, 1 - taper)]
        )
        rings = [
            np.c_[
                np.full(6, x),
                deck * (low + (high - low) * outline[:, 0]),
                scale * width * outline[:, 1],
            ]
            for x, low, high, scale in stations
        ]
        yield BODY, mirror_part(create_loft(np.array(rings), capped=False))
        yield (
            BODY,
            create_body(
                [(x, 0.3 * deck, deck, stern * width) for x in (-0.5, -0.48)], taper=-taper
            ),
        )
    else:
        hull = [(x, low * deck, high * deck, scale * width) for x, low, high, scale in stations]
        yield BODY, create_body(hull, taper=-taper)
        yield LIGHT, create_body([(x, y, y + 0.003, 0.9 * z) for x, _, y, z in hull])
    if style == "sailing":
        yield from _build_rigging(rng, width, deck)
    elif style != "rowing":
        yield from _build_superstructure(rng, style, width, deck)


def _build_superstructure(rng: Generator, style: str, width: float, deck: float) -> Parts:
    rear, front = rng.uniform(
        *(((-0.45, -0.25), (-0.38, -0.15)) if style == "cargo" else ((-0.38, 0.05), (-0.1, 0.28)))
    )
    if style == "cargo":
        for x in split_interval(front + 0.03, 0.3, int(rng.integers(2, 6)), 0.01):
            yield (
                choose_option(rng, ACCENT, FRAME),
                create_box(x, (deck, deck + width * rng.uniform(0.1, 0.7)), 0.75 * width),
            )
    y, storey, slope = 0.9 * deck, width * rng.uniform(0.35, 0.8), rng.uniform(0, 0.4)
    for _ in range(rng.integers(1, 3 if style == "motor" else 4)):
        width *= rng.uniform(0.65, 0.85)
        top = front - slope * (front - rear)
        sections = [
            (rear, y, y + storey, width),
            (top, y, y + storey, width),
            (front + 0.002, y, y + storey / 4, 0.8 * width),
        ]
        yield choose_option(rng, LIGHT, ACCENT), create_body(sections, taper=0.1)
        if rng.random() < 0.4:
            yield (
                FRAME,
                create_box(
                    (rear - 0.02, top + 0.02), (y + storey, y + storey + 0.012), 1.1 * width
                ),
            )
        y, rear, front = (
            y + storey,
            rear + (top - rear) * rng.uniform(0, 0.3),
            top - (top - rear) * rng.uniform(0, 0.3),
        )
    for x in np.linspace(rear + 0.03, front - 0.03, choose_option(rng, 0, 0, 1, 2)):
        radius = choose_option(rng, 0.005, 0.4 * width)
        yield (
            DARK,
            create_lathe([(radius, y), (radius, y + rng.uniform(0.05, 0.14))], 8)
            + np.array([x, 0, 0]),
        )


def _build_rigging(rng: Generator, width: float, deck: float) -> Parts:
    top, is_square = rng.uniform(0.55, 1.25), rng.random() < 0.5
    masts = choose_option(rng, [0.0], [0.2, -0.15], [0.27, 0, -0.28]) if is_square else [0.1]
    if is_square:
        top = min(top, 0.95)
        yield FRAME, create_box((-0.5, -0.25), (deck, 1.6 * deck), 0.75 * width)
        yield FRAME, create_tube([(0.4, deck, 0), (0.62, deck + 0.1, 0)], 0.008, 4)
    for x in masts:
        height, boom = top * (1 - 0.7 * abs(x)), deck + 0.08
        yield FRAME, create_tube([(x, 0.2 * deck, 0), (x, height, 0)], rng.uniform(0.006, 0.016))
        if is_square:
            for index, y in enumerate(
                split_interval(boom, 0.95 * height, int(rng.integers(1, 3)), 0.03)
            ):
                yield LIGHT, create_box((x + 0.02, x + 0.026), y, width * (1.25 - 0.35 * index))
        else:
            for clew in choose_option(rng, [-0.42], [-0.42, 0.48], [-0.42, 0.48], []):
                yield LIGHT, np.array([[(x, boom, 0), (clew, boom, 0.01), (x, height, 0)]])
