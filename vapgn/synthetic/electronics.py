"""Displays, loudspeakers and telephones. `depth` and `width` are half extents."""

import numpy as np
from numpy.random import Generator

from vapgn.synthetic.components import build_feet, build_pedestal
from vapgn.synthetic.primitives import (
    ACCENT,
    BODY,
    DARK,
    FRAME,
    LIGHT,
    Parts,
    Triangles,
    choose_option,
    create_body,
    create_box,
    create_curve,
    create_lathe,
    create_tube,
    mirror_part,
    rotate_part,
    sample_log_uniform,
    split_interval,
)


def _create_keys(x: tuple[float, float], y: float, width: float, columns: int) -> Triangles:
    """Four rows of keys on the plane at height `y`."""
    gap = 0.4 * width / columns
    keys = [
        create_box(row, (y, y + 0.008), column)
        for row in split_interval(*x, 4, gap)
        for column in split_interval(-width, width, columns, gap)
    ]
    return np.concatenate(keys)


def build_display(rng: Generator) -> Parts:
    style = choose_option(rng, "panel", "panel", "panel", "panel", "tube", "tube", "laptop")
    height, bezel = rng.uniform(0.52, 0.85), sample_log_uniform(rng, 0.012, 0.08)
    glass = choose_option(rng, DARK, DARK, ACCENT, LIGHT)
    if style == "tube":
        yield from _build_tube_display(rng, height + 0.08, bezel + 0.03)
        return
    thickness = sample_log_uniform(rng, 0.02, 0.04 if style == "laptop" else 0.11)
    low = 0.03 if style == "laptop" else choose_option(rng, 0, *rng.uniform(0.04, 0.28, 5))
    lean = rng.uniform(0, 30) if style == "laptop" else choose_option(rng, 0, 0, rng.uniform(0, 10))
    chin = bezel * choose_option(rng, 1, 1, 2.5)
    panel = [
        (BODY, create_box((-thickness, 0), (low, low + height), 0.5, choose_option(rng, 0, 0.01))),
        (glass, create_box((0, 0.002), (low + chin, low + height - bezel), 0.5 - bezel)),
    ]
    if style == "panel" and rng.random() < 0.4:
        bulge = (-thickness - rng.uniform(0.02, 0.07), -thickness)
        panel.append(
            (BODY, create_box(bulge, (low + 0.1, low + height - 0.1), rng.uniform(0.2, 0.42), 0.02))
        )
    for material, part in panel:
        yield material, rotate_part(part, "z", lean, (0, low, 0))
    if style == "laptop":
        yield BODY, create_box((-thickness, height), (0, low), 0.5)
        yield DARK, _create_keys((0.06, 0.55 * height), low, 0.43, 6)
    elif low:
        depth, width = rng.uniform((0.09, 0.14), (0.2, 0.33))
        if rng.random() < 0.15:
            yield FRAME, mirror_part(create_box(0.7 * depth, (0, 0.02), (0.33, 0.37)))
            yield FRAME, mirror_part(create_box((-thickness, 0), (0, low), (0.33, 0.37)))
            return
        foot = create_lathe(
            [(1, 0), (0.95, rng.uniform(0.012, 0.04))], choose_option(rng, 4, 4, 14)
        )
        yield FRAME, foot * (depth, 1, width) - np.array([thickness / 2, 0, 0])
        neck = (-thickness - rng.uniform(0, 0.05), -thickness / 2)
        yield FRAME, create_box(neck, (0, low + 0.4 * height), sample_log_uniform(rng, 0.03, 0.13))
        if rng.random() < 0.1:
            yield BODY, create_box((0.25, 0.55), (0, 0.025), 0.45)
            yield DARK, _create_keys((0.27, 0.53), 0.025, 0.42, 6)


def _build_tube_display(rng: Generator, height: float, bezel: float) -> Parts:
    depth, rear = rng.uniform(0.4, 1), choose_option(rng, 1, *rng.uniform(0.5, 0.85, 2))
    low, controls = choose_option(rng, 0, 0, 0.04, 0.12), choose_option(rng, 0, 0, 0.2)
    sections = [(-depth, rear), (-depth * rng.uniform(0.2, 0.6), 1), (0, 1)]
    body = [
        (x, low + (1 - s) * height / 4, low + height * (1 + 3 * s) / 4, s / 2) for x, s in sections
    ]
    yield BODY, create_body(body, *choose_option(rng, (4, 2), (12, 8)))
    screen = (low + bezel, low + height - bezel), (bezel - 0.5 + controls, 0.5 - bezel)
    yield choose_option(rng, DARK, LIGHT), create_box((-0.02, 0.012), *screen, bevel=0.01)
    if low:
        yield (
            FRAME,
            create_box((-0.75 * depth, -0.1 * depth), (0, low + 0.05), rng.uniform(0.22, 0.42)),
        )
    if rng.random() < 0.2:
        yield (
            DARK,
            mirror_part(
                create_tube(
                    [(-depth / 2, low + height, 0), (-depth / 2, low + height + 0.4, 0.25)],
                    0.008,
                    4,
                )
            ),
        )


def build_loudspeaker(rng: Generator) -> Parts:
    width = choose_option(
        rng, *rng.uniform(0.09, 0.36, 3), rng.uniform(0.35, 0.55), rng.uniform(0.6, 1.6)
    )
    depth = min(width, 0.5) * rng.uniform(0.7, 1.4)
    low = choose_option(rng, 0, 0, 0, 0.04, rng.uniform(0.3, 2) if width < 0.4 else 0)
    if low > 0.1:
        yield from build_pedestal(
            rng, width * rng.uniform(1, 1.5), low, width * rng.uniform(0.1, 0.3)
        )
    elif low:
        yield from build_feet(rng, depth, width, low)
    if width < 0.5 and rng.random() < 0.1:
        yield (
            BODY,
            create_lathe(
                [
                    (0.9 * width, low),
                    (width, low + 0.1),
                    (width, low + 0.9),
                    (0.9 * width, low + 1),
                ],
                14,
            ),
        )
        return
    rear = choose_option(rng, 1, 1, 1, rng.uniform(0.6, 0.9))
    if rear < 1:
        yield (
            BODY,
            create_body(
                [(-depth, low, low + (1 + rear) / 2, rear * width), (depth, low, low + 1, width)]
            ),
        )
    else:
        yield BODY, create_box(depth, (low, low + 1), width, choose_option(rng, 0, 0, 0.02, 0.05))
    if rng.random() < 0.5:
        yield (
            choose_option(rng, DARK, FRAME),
            create_box((depth, depth + 0.012), (low + 0.03, low + 0.97), 0.9 * width),
        )
    top, radius = low + 0.95, min(0.8 * width, 0.4)
    for scale in choose_option(rng, [1.0], [0.45, 1], [0.45, 1, 1], [1.0, 1]):
        if top - 2 * scale * radius < low:
            break
        cone = create_lathe(
            np.array([(1, 0), (0.92, 0.12), (0.3, 0.02), (0.01, 0.1)]) * scale * radius,
            capped=False,
        )
        cone = rotate_part(cone, "z", -90) + np.array([depth + 0.014, top - scale * radius, 0])
        yield (
            choose_option(rng, DARK, LIGHT),
            mirror_part(cone + np.array([0, 0, width - 0.48])) if width > 0.9 else cone,
        )
        top -= 2.2 * scale * radius


def build_telephone(rng: Generator) -> Parts:
    style = choose_option(rng, "upright", "upright", "flat", "cradle", "desk", "desk")
    if style == "desk":
        yield from _build_desk_telephone(rng)
        return
    # The handset is built lying on its back, with its top at -X.
    has_keys = style == "cradle" or rng.random() < 0.35
    width, thickness = rng.uniform(
        *(((0.14, 0.1), (0.23, 0.2)) if has_keys else ((0.23, 0.045), (0.3, 0.12)))
    )
    outline = create_lathe([(1, 0), (1, thickness)], 16, rng.uniform(5, 16)) * (0.5, 1, width)
    screen = (-rng.uniform(0.35, 0.46), -0.02 if has_keys else rng.uniform(0.34, 0.46))
    parts = [
        (BODY, outline),
        (
            choose_option(rng, DARK, ACCENT),
            create_box(screen, (thickness, thickness + 0.003), 0.84 * width),
        ),
    ]
    if has_keys:
        parts.append((LIGHT, _create_keys((0.05, 0.42), thickness, 0.75 * width, 3)))
        if rng.random() < 0.35:
            parts.append(
                (DARK, create_tube([(x, thickness / 2, 0.6 * width) for x in (-0.5, -0.7)], 0.025))
            )
    angle = {"upright": -90, "flat": 0, "cradle": -rng.uniform(65, 88)}[style]
    for material, part in parts:
        yield material, rotate_part(part, "z", angle, (0.5, 0, 0))
    if style == "cradle":
        depth, half_width = rng.uniform((0.25, width + 0.05), (0.5, 0.45))
        sections = [(0.55 - depth, -0.1, 0.2, half_width), (0.55 + depth, -0.1, 0.05, half_width)]
        yield FRAME, create_body(sections, 8, 5, taper=0.2)


def _build_desk_telephone(rng: Generator) -> Parts:
    depth, width, rear, front = rng.uniform((0.36, 0.33, 0.2, 0.07), (0.52, 0.5, 0.48, 0.16))
    crest = -depth * rng.uniform(0.1, 0.9)
    sections = [(-depth, 0, rear, width), (crest, 0, rear, width), (depth, 0, front, width)]
    yield BODY, create_body(sections, taper=choose_option(rng, 0, 0.25))
    slope, pivot = -np.degrees(np.arctan2(rear - front, depth - crest)), (depth, front, 0)
    is_across = rng.random() < 0.5
    if is_across and rng.random() < 0.6:
        controls = create_lathe([(0.2, front), (0.2, front + 0.03)]) + np.array(
            [depth - 0.27, 0, 0]
        )
    else:
        controls = _create_keys((depth - 0.42, depth - 0.05), front, 0.17, 3) - np.array(
            [0, 0, 0 if is_across else 0.12]
        )
    yield LIGHT, rotate_part(controls, "z", slope, pivot)
    grip = create_curve([(-0.42, 0.08, 0), (0, 0.24, 0), (0.42, 0.08, 0)], 5)
    earpiece = create_lathe([(0.11, -0.03), (0.07, 0.12)], 8) + np.array([0.4, 0, 0])
    handset = np.r_[create_tube(grip, 0.055), mirror_part(earpiece, "x")]
    if is_across:
        yield (
            FRAME,
            rotate_part(handset * (1.1, 1, 1), "y", 90)
            + np.array([(crest - depth) / 2, rear - 0.03, 0]),
        )
    else:
        yield (
            FRAME,
            rotate_part(
                handset + np.array([depth - 0.5, front + 0.02, width - 0.12]), "z", slope, pivot
            ),
        )
