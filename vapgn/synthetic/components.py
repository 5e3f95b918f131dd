"""Components that several kinds of furniture share. `depth` and `width` are half extents."""

import numpy as np
from numpy.random import Generator

from vapgn.synthetic.primitives import (
    ACCENT,
    DARK,
    FRAME,
    Material,
    Parts,
    Triangles,
    choose_option,
    create_box,
    create_curve,
    create_lathe,
    create_tube,
    mirror_part,
    repeat_radially,
    rotate_part,
    sample_log_uniform,
    split_interval,
)


def create_turned_column(
    rng: Generator, low: float, high: float, radius: float, sides: int = 8
) -> Triangles:
    """A column about the Y axis whose radius varies around `radius`."""
    heights = np.r_[low, np.sort(rng.uniform(low, high, rng.integers(1, 6))), high]
    return create_lathe(np.c_[radius * rng.uniform(0.5, 1.4, len(heights)), heights], sides)


def build_legs(rng: Generator, depth: float, width: float, height: float, radius: float) -> Parts:
    """Four legs, perhaps splayed, with stretchers between them."""
    inset = radius + choose_option(rng, 0, 0, rng.uniform(0, 0.3)) * min(depth, width)
    top = np.array([max(depth - inset, radius), height, max(width - inset, radius)])
    splay = choose_option(rng, 0, 0, rng.uniform(0, 0.25)) * height
    foot = top + np.array([splay, -height, splay * choose_option(rng, 0, 1, 1)])
    sides = choose_option(rng, 4, 4, 8)
    if not splay and rng.random() < 0.15:
        leg = create_turned_column(rng, 0, height, radius) + foot
    else:
        leg = create_tube([foot, top], [radius * choose_option(rng, 1, 1, 0.6), radius], sides)
    yield FRAME, mirror_part(leg, "xz")
    if height > 8 * radius and rng.random() < 0.35:
        x, y, z = foot + (top - foot) * rng.uniform(0.15, 0.5)
        rails = [[(-x, y, z), (x, y, z)]]
        rails += choose_option(rng, [], [[(0, y, 0), (0, y, z)]], [[(x, y, 0), (x, y, z)]])
        for rail in rails:
            axes = "xz" if rail[0][0] > 0 else "z"
            yield FRAME, mirror_part(create_tube(rail, 0.7 * radius, sides), axes)


def build_pedestal(rng: Generator, spread: float, height: float, radius: float) -> Parts:
    """A central column on a disc or on radial feet, which reach out to `spread`."""
    sides, base = choose_option(rng, 4, 8, 12, 12), height * rng.uniform(0.03, 0.12)
    if rng.random() < 0.5:
        flare = (radius, base * rng.uniform(1, 3))
        yield FRAME, create_lathe([(spread, 0), (spread, base / 2), flare], sides)
    else:
        base, count = base + height * rng.uniform(0, 0.2), choose_option(rng, 3, 4, 4, 5, 5)
        caster = choose_option(rng, 0, 0.07 * spread)
        path = create_curve([(0, base + caster, 0), (spread, base, 0), (spread, 2 * caster, 0)], 4)
        start = choose_option(rng, 0, 45, rng.uniform(0, 90))
        yield FRAME, repeat_radially(create_tube(path, 0.07 * spread, 4), count, start)
        if caster:
            wheel = create_tube([(spread, caster, -caster), (spread, caster, caster)], caster)
            yield DARK, repeat_radially(wheel, count, start)
    if rng.random() < 0.3:
        yield FRAME, create_turned_column(rng, base / 2, height, 1.5 * radius, sides)
    else:
        yield FRAME, create_lathe([(radius, base / 2), (radius, height)], sides)


def build_side_supports(
    rng: Generator, depth: float, width: float, height: float, radius: float
) -> Parts:
    """A frame or a panel under each side."""
    x, z = depth - radius, (width - radius) * choose_option(rng, 1, 1, rng.uniform(0.7, 1))
    paths: list[list[tuple[float, float]]] = choose_option(
        rng,
        [],  # a solid panel
        [[(x, height), (x, 0)], [(x, 0), (-x, 0)], [(-x, 0), (-x, height)]],  # a sled
        [[(x, height), (x, 0)], [(x, 0), (-x, 0)]],  # a cantilever
        [[(x, height), (-x, 0)], [(-x, height), (x, 0)]],  # a cross
        [[(0, height), (0, 0)], [(x, 0), (-x, 0)]],  # a trestle
        [[(x / 3, height), (x, 0)], [(-x / 3, height), (-x, 0)]],  # an A-frame
    )
    sides = choose_option(rng, 4, 6)
    for path in paths:
        yield FRAME, mirror_part(create_tube([(*point, z) for point in path], radius, sides))
    if not paths:
        panel_depth = depth * choose_option(rng, 1, rng.uniform(0.5, 1))
        yield FRAME, mirror_part(create_box(panel_depth, (0, height), (z - radius, z + radius)))
    if rng.random() < 0.35:
        yield FRAME, create_box(radius, (0.45 * height, 0.45 * height + 2 * radius), z)


def build_feet(rng: Generator, depth: float, width: float, height: float) -> Parts:
    """Short legs, or a plinth."""
    if rng.random() < 0.3:
        inset = rng.uniform(0, 0.15) * min(depth, width)
        yield choose_option(rng, FRAME, DARK), create_box(depth - inset, (0, height), width - inset)
    else:
        radius = min(depth, width) * sample_log_uniform(rng, 0.05, 0.2)
        yield from build_legs(rng, depth, width, height, radius)


def create_panel(
    rng: Generator, width: float, low: float, high: float, thickness: float
) -> list[tuple[Material, Triangles]]:
    """A backrest or headboard in the plane x = 0: solid, arched, or a frame with slats."""
    style = choose_option(rng, "solid", "solid", "arch", "pad", "slats", "spindles", "cross")
    rail, material = min(thickness * rng.uniform(1, 4), (high - low) / 3), Material.BODY
    if style == "solid":
        bevel = choose_option(rng, 0, thickness)
        return [(material, create_box(thickness, (low, high), width, bevel))]
    if style == "arch":
        shoulder = low + (high - low) * rng.uniform(0.4, 0.9)
        angles = np.linspace(0, 1.4, 4)
        profile = np.c_[np.cos(angles), shoulder + (high - shoulder) * np.sin(angles)]
        panel = create_lathe([(rng.uniform(0.7, 1), low), *profile], 4) * (thickness, 1, width)
        return [(material, panel)]
    post = min(thickness, width / 6)
    parts = [mirror_part(create_box(post, (low, high), (width - 2 * post, width)))]
    top, inner = high - choose_option(rng, 0, 0, rail / 2), width - post
    bottom = low + (top - low) * rng.uniform(0, 0.55)
    if style == "pad":
        pad = create_box(thickness * rng.uniform(0.6, 1.5), (bottom, top), inner, thickness / 2)
        return [(FRAME, parts[0]), (choose_option(rng, material, ACCENT), pad)]
    count = int(rng.integers(2, 5))
    if style == "slats":
        gap = (top - bottom) / count * rng.uniform(0.15, 0.7)
        rails = split_interval(bottom, top, count, gap)
    else:
        rails = [(top - rail, top), (bottom, bottom + rail / 2)]
    parts += [create_box(0.6 * post, interval, inner) for interval in rails]
    if style == "spindles":
        for z in np.linspace(-inner, inner, min(int(count * width / (high - low)), 6) + 5)[1:-1]:
            parts.append(create_tube([(0, bottom, z), (0, top, z)], 0.5 * post, 4))
    if style == "cross":
        parts.append(mirror_part(create_tube([(0, bottom, -inner), (0, top, inner)], post / 2, 4)))
    return [(FRAME, part) for part in parts]


def build_backrest(
    rng: Generator, depth: float, width: float, low: float, high: float, thickness: float
) -> Parts:
    """A panel that leans back from the rear edge of a seat."""
    lean = choose_option(rng, 0, rng.uniform(0, 12), rng.uniform(5, 22))
    for material, part in create_panel(rng, width, low, high, thickness):
        yield (
            material,
            rotate_part(part, "z", lean, (0, low, 0)) + np.array([thickness - depth, 0, 0]),
        )


def build_open_arms(
    rng: Generator, depth: float, width: float, low: float, high: float, radius: float
) -> Parts:
    front, z = depth * rng.uniform(0.4, 0.95), width + radius * rng.uniform(-1, 1)
    if rng.random() < 0.35:
        corner = (front * 1.2, high, z)
        path = create_curve([(-depth, high, z), corner, corner, (front, low, z)])
        yield FRAME, mirror_part(create_tube(path, radius))
        return
    rear, post = choose_option(rng, (-depth, front), (-depth, front), (-depth / 2, 0.0))
    half_width = radius * rng.uniform(1, 2.2)
    rest = create_box(
        (rear, front + radius), (high - 2 * radius, high), (z - half_width, z + half_width)
    )
    yield choose_option(rng, FRAME, Material.BODY), mirror_part(rest)
    yield FRAME, mirror_part(create_tube([(post, low, z), (post, high - radius, z)], radius, 4))
