"""Tables, cabinets and beds. `depth` and `width` are half extents."""

import numpy as np
from numpy.random import Generator

from vapgn.synthetic.components import (
    build_feet,
    build_legs,
    build_pedestal,
    build_side_supports,
    create_panel,
)
from vapgn.synthetic.primitives import (
    ACCENT,
    BODY,
    DARK,
    FRAME,
    LIGHT,
    Interval,
    Parts,
    choose_option,
    create_box,
    create_lathe,
    create_tube,
    get_bounds,
    mirror_part,
    repeat_radially,
    rotate_part,
    sample_log_uniform,
    split_interval,
)


def build_table(rng: Generator) -> Parts:
    style = choose_option(rng, "rectangle", "rectangle", "rectangle", "round", "desk")
    width, thickness = 0.5, sample_log_uniform(rng, 0.012, 0.09)
    depth = width * choose_option(rng, 1, *rng.uniform(0.35, 0.75, 4))
    height = sample_log_uniform(rng, 0.22, 0.65)
    if style == "round":
        depth = width * choose_option(rng, 1, 1, 1, rng.uniform(0.5, 0.8))
    elif style == "desk":
        depth, height = rng.uniform((0.18, 0.4), (0.32, 0.65))
    if style != "desk" and rng.random() < (0.5 if depth == width else 0.08):
        height = rng.uniform(0.65, 1.5)
    radius, top = sample_log_uniform(rng, 0.01, 0.06), (height, height + thickness)
    if style == "round":
        outline = create_lathe([(1, y) for y in top], choose_option(rng, 6, 8, 16, 20, 20))
        yield BODY, outline * (depth, 1, width)
    else:
        yield BODY, create_box(depth, top, width, choose_option(rng, 0, 0, thickness / 3))
    if style == "desk":
        yield from _build_desk_base(rng, depth, width, height)
    elif rng.random() < (0.55 if style == "round" else 0.25 if depth == width else 0.04):
        yield from build_pedestal(rng, depth * rng.uniform(0.45, 0.9), height, 1.5 * radius + 0.01)
    elif style == "round" and depth == width and rng.random() < 0.4:
        leg = create_tube(
            [(rng.uniform(0.3, 0.48), 0, 0), (rng.uniform(0.1, 0.4), height, 0)], radius
        )
        yield FRAME, repeat_radially(leg, choose_option(rng, 3, 4), choose_option(rng, 0, 45))
    else:
        scale = 0.72 if style == "round" else choose_option(rng, 1, rng.uniform(0.88, 1))
        depth, width = scale * depth, scale * width
        build_support = choose_option(rng, build_legs, build_legs, build_legs, build_side_supports)
        yield from build_support(rng, depth, width, height, radius)
        if rng.random() < 0.45:
            apron = (height - min(sample_log_uniform(rng, 0.03, 0.2), height / 3), height)
            yield from _build_rim(depth - radius / 2, width - radius / 2, apron, radius)
        if rng.random() < 0.2:
            shelf = height * rng.uniform(0.1, 0.6)
            yield BODY, create_box(depth - radius, (shelf, shelf + thickness / 2), width - radius)


def _build_rim(depth: float, width: float, y: Interval, thickness: float) -> Parts:
    yield FRAME, mirror_part(create_box((depth - thickness, depth), y, width), "x")
    yield FRAME, mirror_part(create_box(depth, y, (width - thickness, width)))


def _build_desk_base(rng: Generator, depth: float, width: float, height: float) -> Parts:
    floor = choose_option(rng, 0, 0, height * rng.uniform(0.1, 0.6))
    if floor or rng.random() < 0.3:
        yield from build_legs(rng, depth, width, height, rng.uniform(0.012, 0.03))
    else:
        yield BODY, mirror_part(create_box(depth, (0, height), (width - 0.025, width)))
    if rng.random() < 0.5:
        yield (
            BODY,
            create_box((-depth, 0.02 - depth), (height * rng.uniform(0, 0.6), height), width),
        )
    drawers = rng.uniform(0.22, 0.36)
    for side in choose_option(rng, [], [1], [-1], [1, -1]):
        z = (side * width - drawers * (side > 0), side * width + drawers * (side < 0))
        yield BODY, create_box(0.95 * depth, (floor, height), z)
        for y in split_interval(floor + 0.01, height - 0.01, 3, 0.01):
            yield from _build_front(0.95 * depth, y, z, 0.012, is_drawer=True)
    if rng.random() < 0.15:  # a hutch
        top = height + rng.uniform(0.15, 0.5)
        yield BODY, mirror_part(create_box((-depth, 0), (height, top), (width - 0.025, width)))
        yield BODY, create_box((-depth, 0), (top - 0.025, top), width)
    elif rng.random() < 0.15:  # a return, which makes an L
        x, side = (depth, depth + rng.uniform(0.25, 0.55)), choose_option(rng, 1, -1)
        z = (width - 1.6 * depth, width)
        yield BODY, create_box(x, (height, height + 0.025), z) * (1, 1, side)
        yield BODY, create_box((x[1] - 0.025, x[1]), (0, height), z) * (1, 1, side)


def _build_front(x: float, y: Interval, z: Interval, thickness: float, is_drawer: bool) -> Parts:
    """A door or a drawer's front, with its handle."""
    (low, high), (left, right) = get_bounds(y), get_bounds(z)
    yield ACCENT, create_box((x, x + thickness), y, z)
    middle, centre = (low + high) / 2, (left + right) / 2
    if is_drawer:
        ends = [(middle, centre - (right - left) / 6), (middle, centre + (right - left) / 6)]
    else:
        edge = left + 0.04 if centre > 0 else right - 0.04
        ends = [(middle - 0.05, edge), (middle + 0.05, edge)]
    yield LIGHT, create_tube([(x + thickness + 0.01, *end) for end in ends], 0.01, 4)


def build_cabinet(rng: Generator) -> Parts:
    depth, width, height = choose_option(
        rng,
        rng.uniform((0.22, 0.22, 0.7), (0.48, 0.55, 1)),  # a kitchen unit or a nightstand
        rng.uniform((0.22, 0.22, 0.7), (0.48, 0.55, 1)),
        rng.uniform((0.1, 0.13, 1), (0.2, 0.5, 1)),  # a wardrobe or a bookcase
        rng.uniform((0.07, 0.1, 1), (0.16, 0.45, 1)),
        rng.uniform((0.11, 0.5, 0.25), (0.26, 0.5, 0.85)),  # a sideboard
    )
    floor = height * choose_option(rng, 0, 0, 0.04, 0.08, 0.1, rng.uniform(0.1, 0.5))
    wall, open_fraction = sample_log_uniform(rng, 0.01, 0.045), choose_option(rng, 0, 0, 0, 0.4, 1)
    if floor:
        yield from build_feet(rng, depth, width, floor)
    overhang = choose_option(rng, 0, 0, rng.uniform(0.01, 0.04))
    top = create_box((-depth, depth + overhang), (height - wall, height), width + overhang)
    yield choose_option(rng, BODY, BODY, LIGHT), top
    is_hollow = open_fraction or rng.random() < 0.45
    if not is_hollow:
        yield BODY, create_box(depth, (floor, height - wall), width)
    elif open_fraction == 1 and rng.random() < 0.3:  # a rack with corner posts
        post = create_box((depth - wall, depth), (floor, height), (width - wall, width))
        yield FRAME, mirror_part(post, "xz")
    else:
        yield BODY, mirror_part(create_box(depth, (floor, height), (width - wall, width)))
        if open_fraction < 1 or rng.random() < 0.7:
            yield BODY, create_box((-depth, wall / 2 - depth), (floor, height), width)
    column_count = int(np.clip(width / height * rng.uniform(1, 4) + 0.7, 1, 4))
    for z in split_interval(wall / 2 - width, width - wall / 2, column_count, 0.008):
        left, right = get_bounds(z)
        if is_hollow and left > wall - width:
            yield BODY, create_box(depth, (floor, height), (left - wall / 2, left + wall / 2))
        row_count = int(np.clip((height - floor) / depth * rng.uniform(0.4, 1.3) + 1, 1, 6))
        has_door = rng.random() < 0.55 * (1 - open_fraction)
        if has_door:
            yield from _build_front(depth, (floor + wall, height - wall), z, wall / 2, False)
        for y in split_interval(floor, height - wall, row_count, 0.01):
            low = get_bounds(y)[0]
            if is_hollow:
                yield BODY, create_box(depth, (low, low + wall), (left, right))
            if not has_door and rng.random() >= open_fraction:
                yield from _build_front(depth, y, z, wall / 2, is_drawer=True)


def build_bed(rng: Generator) -> Parts:
    """The head is at -X."""
    depth, width = 1.0, choose_option(rng, rng.uniform(0.42, 0.6), rng.uniform(0.65, 1))
    floor = choose_option(rng, 0, *rng.uniform(0.05, 0.3, 3))
    base = floor + rng.uniform(0.06, 0.28)
    mattress, thickness = rng.uniform(0.12, 0.3), sample_log_uniform(rng, 0.02, 0.08)
    levels = [0.0]
    if width < 0.6 and rng.random() < 0.4:  # a bunk or loft bed
        levels = [*choose_option(rng, [0.0], [0.0], []), rng.uniform(0.85, 1.25)]
        top = levels[-1] + base + mattress + rng.uniform(0.05, 0.3)
        post = create_box(
            (depth, depth + 1.5 * thickness), (0, top), (width - 1.5 * thickness, width)
        )
        yield FRAME, mirror_part(post, "xz")
        yield from _build_rim(depth + thickness, width, (top - 0.08, top), 0.03)
        x, side = rng.uniform(-0.6, 0.7), choose_option(rng, 1, -1) * (width + 0.02)
        for offset in -0.2, 0.2:
            yield FRAME, create_tube([(x + offset, 0, side), (x + offset, top, side)], 0.025, 4)
        for y in np.arange(0.3, levels[-1] + base, 0.28):
            yield FRAME, create_tube([(x - 0.2, y, side), (x + 0.2, y, side)], 0.02, 4)
    else:
        if floor:
            yield from build_feet(rng, depth, width, floor)
        heights = {-1: base + mattress + rng.uniform(0.1, 0.7)} if rng.random() < 0.92 else {}
        if rng.random() < 0.5:
            heights[1] = base + mattress + rng.uniform(-0.1, 0.3)
        low, panel_seed = choose_option(rng, 0, floor), rng.integers(2**32)
        for end, high in heights.items():  # one seed gives both ends the same style
            panel_rng = np.random.default_rng(panel_seed)
            for _, part in create_panel(panel_rng, width + 0.02, low, high, thickness):
                yield FRAME, part + np.array([end * (depth + thickness), 0, 0])
    inset, bevel = choose_option(rng, 0, 0.03, rng.uniform(0, 0.12)), rng.uniform(0.01, 0.07)
    blanket = choose_option(rng, None, *rng.uniform(-0.7, -0.3, 3))
    pillow_count, pillow_lean = (
        choose_option(rng, 0, 1, 1, 1) * (1 + (width > 0.6)),
        rng.uniform(-35, 0),
    )
    for level in levels:
        low, high = level + base, level + base + mattress
        yield FRAME, create_box(depth, (level + floor, low), width)
        yield LIGHT, create_box((-depth, depth - inset), (low, high), width - inset, bevel)
        if blanket:
            y = (low - rng.uniform(-0.08, 0.1), high + 0.03)
            yield BODY, create_box((blanket, depth - inset + 0.02), y, width - inset + 0.03, bevel)
        for z in (
            split_interval(0.15 - width, width - 0.15, pillow_count, 0.1) if pillow_count else []
        ):
            pillow = create_box((0.05 - depth, 0.42 - depth), (high, high + 0.12), z, 0.04)
            yield (
                choose_option(rng, LIGHT, LIGHT, ACCENT, DARK),
                rotate_part(pillow, "z", pillow_lean, (0.42 - depth, high, 0)),
            )
