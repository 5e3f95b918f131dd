"""Cars, trucks and buses, from x = -0.5 to their front at x = 0.5."""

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
    create_tube,
    mirror_part,
    split_interval,
)


def build_car(rng: Generator) -> Parts:
    style = choose_option(
        rng, "sedan", "sedan", "sedan", "wagon", "wagon", "pickup", "truck", "bus", "racer"
    )
    scale = choose_option(rng, 1, 1, rng.uniform(1, 1.5))  # toy cars are short for their size
    scale *= rng.uniform(0.55, 1) if style in ("truck", "bus") else 1
    width, wheel, belt, cabin = scale * rng.uniform(
        (0.18, 0.065, 0.16, 0.08), (0.22, 0.095, 0.23, 0.15)
    )
    floor, (sides, exponent) = (
        wheel * rng.uniform(0.45, 0.9),
        choose_option(rng, (4, 2), (8, 6), (12, 4)),
    )
    axles = [rng.uniform(0.27, 0.36), -rng.uniform(0.25, 0.34)]
    axles += [axles[1] + 2.2 * wheel] if style == "truck" and rng.random() < 0.4 else []
    tread = wheel * rng.uniform(0.5, 0.95)
    outer = width + (tread if style == "racer" else rng.uniform(-0.005, 0.02))
    for x in axles:
        yield (
            DARK,
            mirror_part(create_tube([(x, wheel, outer - tread), (x, wheel, outer)], wheel, 12)),
        )
        yield (
            LIGHT,
            mirror_part(
                create_tube([(x, wheel, outer), (x, wheel, outer + 0.003)], 0.55 * wheel, 8)
            ),
        )
    if style == "racer":
        yield from _build_racer_body(rng, width, floor, belt)
        return
    nose, tail, corner = rng.uniform((0.6, 0.8, 0.7), (0.95, 1, 0.98))
    hull = [
        (-0.5, 1.2 * floor, tail * belt, corner * width),
        (-0.43, floor, belt, width),
        (0.2, floor, belt, width),
        (0.43, floor, (1 + nose) / 2 * belt, width),
        (0.5, 1.2 * floor, nose * belt + 0.01, corner * width),
    ]
    yield BODY, create_body(hull, sides, exponent)
    yield (
        LIGHT,
        mirror_part(
            create_box(
                (0.48, 0.503),
                (0.75 * nose * belt, 0.92 * nose * belt),
                (0.45 * width, 0.8 * corner * width),
            )
        ),
    )
    if rng.random() < 0.4:
        yield DARK, mirror_part(create_box((0.46, 0.52), (floor, floor + 0.4 * wheel), width), "x")
    rear, front, rear_slope, front_slope = rng.uniform(
        *{
            "sedan": ((-0.42, 0.15, 0.08, 0.1), (-0.25, 0.3, 0.22, 0.2)),
            "wagon": ((-0.49, 0.15, 0.01, 0.06), (-0.44, 0.35, 0.12, 0.18)),
            "pickup": ((-0.15, 0.2, 0, 0.05), (-0.02, 0.3, 0.03, 0.12)),
            "truck": ((0.12, 0.38, 0, 0.02), (0.24, 0.49, 0.01, 0.08)),
            "bus": ((-0.5, 0.35, 0, 0.01), (-0.48, 0.49, 0.02, 0.12)),
        }[style]
    )
    roof = belt + cabin * (rng.uniform(1.2, 2) if style in ("truck", "bus") else 1)
    taper = rng.uniform(0.02, 0.1) if style in ("truck", "bus") else rng.uniform(0.1, 0.3)
    base, top = 0.9 * belt, (rear + rear_slope + 0.002, front - front_slope)
    cabin_sections = [
        (rear, base, belt),
        (top[0], base, roof),
        (top[1], base, roof),
        (front, base, belt),
    ]
    glass = choose_option(rng, DARK, LIGHT)
    yield glass, create_body([(*row, 0.94 * width) for row in cabin_sections], taper=taper)
    yield BODY, create_box(top, (roof - 0.008, roof + 0.004), 0.96 * (1 - taper) * width)
    for low_x, high_x in (rear, top[0]), (front, top[1]), (sum(top) / 2,) * 2:
        pillar = [(low_x, belt, 0.9 * width), (high_x, roof, 0.92 * (1 - taper) * width)]
        yield BODY, mirror_part(create_tube(pillar, 0.01, 4))
    if style == "truck" and rng.random() < 0.75:
        cargo = (-0.5, rear - 0.01), (belt, roof * rng.uniform(0.8, 1.35)), width * 1.03
        yield ACCENT, create_box(*cargo, bevel=choose_option(rng, 0, 0, width / 2))
    elif style in ("truck", "pickup"):
        wall = (belt, belt + cabin * rng.uniform(0.15, 0.5))
        yield BODY, mirror_part(create_box((-0.49, rear), wall, (0.85 * width, 0.97 * width)))
        yield BODY, create_box((-0.49, -0.47), wall, 0.9 * width)
    elif rng.random() < 0.25:  # a light bar or a spoiler
        x, y = choose_option(rng, (sum(top) / 2, roof), (-0.46, belt + 0.03))
        yield ACCENT, create_box((x - 0.03, x + 0.03), (y, y + 0.02), 0.75 * width)
    if rng.random() < 0.4:
        yield (
            BODY,
            mirror_part(
                create_box(
                    (front - 0.07, front - 0.05), (belt, belt + 0.025), (0.9 * width, width + 0.03)
                )
            ),
        )
    if rng.random() < 0.25:  # seats
        for seat in split_interval(rear + 0.05, front - 0.1, 2, 0.04):
            yield DARK, create_box(seat, (floor, belt), 0.8 * width)


def _build_racer_body(rng: Generator, width: float, floor: float, belt: float) -> Parts:
    cockpit = belt * rng.uniform(1, 1.3)
    sections = [
        (-0.45, belt, 0.4),
        (-0.15, cockpit, 0.6),
        (0.1, belt, 0.5),
        (0.5, floor + 0.03, 0.2),
    ]
    yield BODY, create_body([(x, floor, y, scale * width) for x, y, scale in sections], 8, 4)
    yield BODY, create_box((-0.18, 0.15), (floor, 0.7 * belt), width, 0.02)
    yield ACCENT, create_box((0.42, 0.52), (floor, floor + 0.02), width)
    yield ACCENT, create_box((-0.52, -0.4), (cockpit, cockpit + 0.025), 0.9 * width)
    yield FRAME, create_box((-0.47, -0.42), (floor, cockpit), 0.3 * width)
