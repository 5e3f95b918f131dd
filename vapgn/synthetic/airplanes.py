"""Airliners, fighters and propeller planes, from x = -0.5 to their nose at x = 0.5."""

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
    create_loft,
    create_tube,
    mirror_part,
    rotate_part,
)


def _create_wing(
    root: tuple[float, float], span: float, chord: float, tip_scale: float, sweep: float
) -> Triangles:
    """One wing along +Z, whose leading edge starts at `root`, (x, y)."""
    section = np.array([(0, 0, 0), (-0.3, 0.05, 0), (-1, 0, 0), (-0.3, -0.03, 0)]) * chord
    section[:, 1] = section[:, 1].clip(-0.008, 0.012)
    rings = np.stack([section, section * tip_scale + (-sweep * span, 0, span)])
    return create_loft(rings + np.array([*root, 0]))


def build_airplane(rng: Generator) -> Parts:
    style = choose_option(rng, "airliner", "airliner", "fighter", "propeller")
    radius, span, chord, tip_scale, sweep, wing_x = rng.uniform(
        *{
            "airliner": ((0.04, 0.4, 0.15, 0.2, 0.35, 0.08), (0.075, 0.56, 0.26, 0.4, 0.7, 0.22)),
            "fighter": ((0.035, 0.27, 0.3, 0.08, 0.6, 0), (0.065, 0.45, 0.55, 0.35, 1.3, 0.2)),
            "propeller": ((0.05, 0.5, 0.15, 0.5, 0, 0.2), (0.1, 0.75, 0.26, 1, 0.12, 0.34)),
        }[style]
    )
    nose = {"airliner": 0.12, "fighter": 0.3, "propeller": 0.08}[style] * rng.uniform(0.7, 1.3)
    tail, rear = (
        (0.7, -0.3)
        if style == "fighter"
        else (0.2, rng.uniform(-0.25, 0.1 if style == "propeller" else -0.1))
    )
    rise, flatness = (
        radius * (1 - tail) * rng.uniform(0.2, 0.8),
        rng.uniform(0.85, 1.7 if style == "fighter" else 1.1),
    )
    stations = [
        (-0.5, tail, rise),
        (rear, 1, 0),
        (0.5 - nose, 1, 0),
        (0.5 - nose / 3, 0.65, -0.1 * radius),
        (0.5, 0.15, -0.2 * radius),
    ]
    yield (
        BODY,
        create_body(
            [(x, y - s * radius, y + s * radius, s * radius * flatness) for x, s, y in stations], 10
        ),
    )
    if style != "airliner":
        x = rng.uniform(0.1, 0.26)
        canopy = [(x - 0.14, 1, 0.3), (x, 1.7, 0.65), (x + 0.1, 0.9, 0.3)]
        yield DARK, create_body([(x, 0, y * radius, z * radius) for x, y, z in canopy], 8)
    wing_y = radius * choose_option(rng, -0.5, -0.5, 0, 0.9)
    levels = (
        [-0.7 * radius, 1.8 * radius] if style == "propeller" and rng.random() < 0.25 else [wing_y]
    )
    dihedral = rng.uniform(-8, 1)
    for y in levels:
        wing = _create_wing((wing_x, y), span, chord, tip_scale, sweep)
        yield (
            choose_option(rng, BODY, ACCENT),
            mirror_part(rotate_part(wing, "x", dihedral, (0, y, 0))),
        )
    fin, fin_chord = rng.uniform((0.13, 0.12), (0.24, 0.22))
    fin_part = _create_wing((fin_chord - 0.47, 0), fin, fin_chord, 0.45, 0.3 + sweep / 2)
    if style == "fighter" and rng.random() < 0.5:
        yield (
            ACCENT,
            mirror_part(
                rotate_part(fin_part, "x", -rng.uniform(60, 90)) + np.array([0, 0, radius])
            ),
        )
    else:
        yield ACCENT, rotate_part(fin_part, "x", -90) + np.array([0, rise, 0])
    stabilizer_y = rise + choose_option(rng, 0, 0, 0, 0.95 * fin * (style != "fighter"))
    yield (
        BODY,
        mirror_part(
            _create_wing(
                (-0.36, stabilizer_y), rng.uniform(0.14, 0.22), 0.12, 0.5, 0.15 + sweep / 2
            )
        ),
    )
    engine = radius * rng.uniform(0.35, 0.55)
    for fraction in (
        choose_option(rng, [0.33], [0.33], [0.3, 0.58], [])
        if style == "airliner"
        else choose_option(rng, [], [], [0.35])
    ):
        x, y, z = wing_x - sweep * span * fraction, levels[0] - 0.7 * engine, span * fraction
        yield (
            FRAME,
            mirror_part(
                create_tube([(x - 0.07, y, z), (x + 0.05, y, z)], [0.7 * engine, engine], 8)
            ),
        )
    if style == "propeller":
        blade = create_box((0.495, 0.505), rng.uniform(0.1, 0.17), 0.012)
        yield DARK, rotate_part(blade, "x", rng.uniform(0, 180))
    if rng.random() < (0.7 if style == "propeller" else 0.25):  # landing gear
        ground = -radius - rng.uniform(0.03, 0.08)
        for x, z in (wing_x - chord / 2, 1.6 * radius), (0.38, 0.005):
            yield FRAME, mirror_part(create_tube([(x, 0, z / 2), (x, ground, z)], 0.005, 4))
            yield (
                DARK,
                mirror_part(create_tube([(x, ground, z - 0.008), (x, ground, z + 0.008)], 0.02, 8)),
            )
