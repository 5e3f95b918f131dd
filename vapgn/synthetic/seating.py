"""Chairs, benches and sofas. `depth` and `width` are half extents."""

import numpy as np
from numpy.random import Generator

from vapgn.synthetic.components import (
    build_backrest,
    build_feet,
    build_legs,
    build_open_arms,
    build_pedestal,
    build_side_supports,
)
from vapgn.synthetic.primitives import (
    ACCENT,
    BODY,
    FRAME,
    Parts,
    choose_option,
    create_box,
    create_lathe,
    create_loft,
    create_tube,
    mirror_part,
    rotate_part,
    sample_log_uniform,
    split_interval,
)


def build_chair(rng: Generator) -> Parts:
    style = choose_option(
        rng, *["side"] * 9, *["upholstered"] * 4, "stool", "stool", "shell", "shell", "lounger"
    )
    if style == "upholstered":
        yield from _build_upholstered_seat(rng, rng.uniform(0.3, 0.55), 1)
        return
    if style == "lounger":
        yield from _build_lounger(rng)
        return
    depth = rng.uniform(0.19, 0.28)
    width = depth * rng.uniform(0.85, 1.25)
    height = rng.uniform(0.3, 0.8) if style == "stool" else rng.choice([0.3, 0.42, 0.42, 0.45, 0.7])
    height *= rng.uniform(0.85, 1.15)
    radius, thickness = sample_log_uniform(rng, 0.009, 0.045), sample_log_uniform(rng, 0.02, 0.13)
    support = choose_option(rng, "legs", "legs", "legs", "legs", "pedestal", "sides")
    is_round = rng.random() < (0.55 if style in ("stool", "shell") else 0.12)
    if support == "pedestal":
        yield from build_pedestal(
            rng, width * rng.uniform(0.8, 1.4), height, rng.uniform(0.02, 0.04)
        )
    else:
        build_support = build_legs if support == "legs" else build_side_supports
        scale = 0.78 if is_round else 1
        yield from build_support(rng, scale * depth, scale * width, height, radius)
    seat = height + thickness
    if is_round:
        profile = [(0.95, height), (1, height + thickness / 2), (0.95, seat)]
        yield BODY, create_lathe(profile, choose_option(rng, 8, 12)) * (depth, 1, width)
    else:
        yield BODY, create_box(depth, (height, seat), width, choose_option(rng, 0, thickness / 3))
        if support == "legs" and rng.random() < 0.3:
            yield FRAME, create_box(0.93 * depth, (height - 0.05, height), 0.93 * width)
    top = seat + rng.uniform(0.22, 0.65)
    if style == "shell":
        yield from _build_shell(rng, depth, width, height, top)
    elif style == "side":
        back_thickness = choose_option(rng, radius, radius, rng.uniform(0.015, 0.06))
        yield from build_backrest(
            rng, depth, width * rng.uniform(0.85, 1), height, top, back_thickness
        )
        if rng.random() < (0.7 if support == "pedestal" else 0.25):
            yield from build_open_arms(
                rng, depth, width, height, seat + rng.uniform(0.15, 0.25), radius
            )


def _build_shell(rng: Generator, depth: float, width: float, low: float, high: float) -> Parts:
    """A back that curves around the seat, and falls towards the front."""
    angles = np.linspace(-1, 1, 9) * rng.uniform(0.9, 2.1)
    directions = np.c_[-np.cos(angles), 0 * angles, np.sin(angles)]
    directions /= (np.abs(directions) ** (power := rng.uniform(2, 4))).sum(1, keepdims=True) ** (
        1 / power
    )
    heights = high - (high - low) * rng.uniform(0, 0.7) * (angles / angles[-1]) ** 2
    flare, thickness = rng.uniform(1, 1.35), sample_log_uniform(rng, 0.05, 0.35)
    corners = [
        directions * (depth * scale, 0, width * scale) + np.outer(y + 0 * angles, (0, 1, 0))
        for scale, y in [
            (1, low),
            (flare, heights),
            (flare - thickness, heights),
            (1 - thickness, low),
        ]
    ]
    yield BODY, create_loft(np.stack(corners, 1))


def _build_lounger(rng: Generator) -> Parts:
    depth, width, height = rng.uniform((0.35, 0.25, 0.15), (0.7, 0.38, 0.35))
    thickness, length = sample_log_uniform(rng, 0.02, 0.12), rng.uniform(0.55, 0.85)
    build_support = choose_option(rng, build_legs, build_side_supports)
    yield from build_support(rng, depth, width, height, rng.uniform(0.012, 0.03))
    yield BODY, create_box(depth, (height, height + thickness), width, thickness / 3)
    back = create_box((-depth, thickness - depth), (height, height + length), width, thickness / 3)
    yield BODY, rotate_part(back, "z", rng.uniform(20, 60), (-depth, height, 0))


def build_bench(rng: Generator) -> Parts:
    depth, width, height = rng.uniform((0.15, 0.5, 0.28), (0.3, 1.1, 0.48))
    radius, thickness = sample_log_uniform(rng, 0.015, 0.055), sample_log_uniform(rng, 0.025, 0.11)
    build_support = choose_option(rng, build_legs, build_side_supports)
    yield from build_support(rng, depth, width * rng.uniform(0.8, 1), height, radius)
    slat_count = choose_option(rng, 1, 1, 2, 3, 4, 6)
    for x in split_interval(-depth, depth, slat_count, rng.uniform(0.01, 0.035)):
        yield BODY, create_box(x, (height, height + thickness), width)
    if rng.random() < 0.3:
        return
    top = height + rng.uniform(0.35, 0.6)
    if rng.random() < 0.35:
        yield from build_backrest(rng, depth, width, height, top, rng.uniform(0.015, 0.04))
    else:
        lean, pivot, z = rng.uniform(0, 20), (-depth, height, 0), width * rng.uniform(0.7, 0.95)
        post = create_tube([(-depth, height, z), (-depth, top, z)], radius, 4)
        yield FRAME, rotate_part(mirror_part(post), "z", lean, pivot)
        for y in split_interval(
            height + rng.uniform(0.1, 0.22), top, int(rng.integers(1, 5)), 0.035
        ):
            slat = create_box((radius - depth, radius - depth + min(thickness, 0.04)), y, width)
            yield BODY, rotate_part(slat, "z", lean, pivot)
    if rng.random() < 0.45:
        yield from build_open_arms(
            rng, depth, width, height, height + rng.uniform(0.2, 0.3), radius
        )


def build_sofa(rng: Generator) -> Parts:
    width = rng.uniform(0.6, 1.45)
    yield from _build_upholstered_seat(rng, width, max(1, round(width / rng.uniform(0.3, 0.6))))


def _build_upholstered_seat(rng: Generator, width: float, cushion_count: int) -> Parts:
    depth, back, arm = rng.uniform((0.33, 0.08, 0.07), (0.52, 0.28, 0.28))
    floor = choose_option(rng, 0, 0.04, 0.08, rng.uniform(0.05, 0.25))
    seat, bevel = rng.uniform(0.36, 0.5), choose_option(rng, 0, 0.02, 0.04, 0.07)
    top = seat + rng.uniform(0.22, 0.5 if width > 0.6 else 0.7)
    cushion = choose_option(rng, 0, *rng.uniform(0.07, 0.17, 3))
    arm = min(arm, 0.4 * width) * (rng.random() < 0.85)
    inner, base, fabric = (
        width - arm,
        max(seat - cushion, floor + 0.05),
        choose_option(rng, BODY, BODY, BODY, ACCENT),
    )
    if floor:
        yield from build_feet(rng, depth, width, floor)
    yield BODY, create_box(depth, (floor, base), inner, bevel / 2)
    lean, pivot = choose_option(rng, 0, rng.uniform(0, 16)), (-depth, seat, 0)
    back_low = base if lean else choose_option(rng, floor, base)
    backrest = create_box(
        (-depth, back - depth), (back_low, top), choose_option(rng, width, inner), bevel
    )
    yield BODY, rotate_part(backrest, "z", lean, pivot)

    has_pillows, pillow_top = rng.random() < 0.6, top + rng.uniform(-0.05, 0.12)
    pillow_x, pillow_lean = (
        (back - depth, back - depth + rng.uniform(0.1, 0.2)),
        lean + rng.uniform(0, 12),
    )
    for z in split_interval(-inner, inner, cushion_count, 0.01):
        if cushion:
            yield fabric, create_box((back - depth, depth + 0.02), (base, seat), z, bevel + 0.01)
        if has_pillows:
            pillow = create_box(pillow_x, (seat, pillow_top), z, bevel + 0.02)
            yield fabric, rotate_part(pillow, "z", pillow_lean, pivot)
    if arm:
        arm_top = min(seat + rng.uniform(0.08, 0.35), top)
        x = (-depth, depth * choose_option(rng, 1, 1, rng.uniform(0.7, 1)))
        yield BODY, mirror_part(create_box(x, (floor, arm_top), (inner, width), bevel))
        if rng.random() < 0.25:
            roll = [(end, arm_top - arm / 4, width - 0.3 * arm) for end in x]
            yield BODY, mirror_part(create_tube(roll, 0.65 * arm, 8))
    elif rng.random() < 0.4:
        yield from build_open_arms(rng, depth, width, floor, seat + 0.2, 0.03)
    if width > 0.9 and rng.random() < 0.4:  # a sectional, with one or two extensions
        x, z = (depth, depth + rng.uniform(0.45, 1.5)), (width - rng.uniform(0.65, 0.95), width)
        extension = [
            create_box(x, (floor, base), z, bevel / 2),
            create_box(x, (base, seat + 0.01), z, bevel),
        ]
        if rng.random() < 0.45:
            extension.append(create_box((-depth, x[1]), (floor, top), (width - back, width), bevel))
        for side in choose_option(rng, [1], [-1], [1], [-1], [1, -1] if width > 1.2 else [1]):
            yield BODY, np.concatenate(extension) * (1, 1, side)
    if rng.random() < 0.15:
        pillow = create_box((-0.05, 0.07), (seat, seat + 0.35), (max(inner - 0.4, 0), inner), 0.05)
        yield ACCENT, mirror_part(rotate_part(pillow, "z", 20, (0, seat, 0)))
