"""Selects the CUDA targets: sm_90 is machine code, and compute_90 is PTX for later GPUs."""

import re
import sys
from collections.abc import Sequence

MIN_ARCHITECTURE = 70  # Volta
DEFAULT_ARCHITECTURES = [70, 75, 80, 86, 89, 90, 100, 110, 120]
NAMED_ARCHITECTURES = {
    "Volta": "7.0+PTX",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 12.0+PTX",
}


def format_architectures(architectures: Sequence[int]) -> str:
    """Format [75, 120] as "7.5 12.0"."""
    return " ".join(f"{number // 10}.{number % 10}" for number in architectures)


def split_architecture_list(architecture_list: str) -> list[str]:
    """Split a value of TORCH_CUDA_ARCH_LIST into entries, expanding names such as Ampere."""
    names = re.findall(r"[^\s;,]+", architecture_list)
    return [entry for name in names for entry in NAMED_ARCHITECTURES.get(name, name).split()]


def select_targets(entries: Sequence[str], nvcc_architectures: Sequence[int]) -> list[str]:
    """Return the targets for the entries of TORCH_CUDA_ARCH_LIST, or the default if it has none.

    Unsupported entries are skipped, because containers preset the variable for other projects.
    """
    supported = sorted(number for number in nvcc_architectures if number >= MIN_ARCHITECTURE)
    if not entries:
        defaults = [number for number in DEFAULT_ARCHITECTURES if number in supported]
        return [*(f"sm_{number}" for number in defaults), f"compute_{defaults[-1]}"]

    targets, selected, skipped = [], [], []
    for entry in entries:
        match = re.fullmatch(r"(\d+)\.(\d)([af]?)(\+PTX)?", entry)
        if not match or (number := int(match[1] + match[2])) not in supported:
            skipped.append(entry)
            continue
        selected.append(number)
        targets.append(f"sm_{number}{match[3]}")
        if match[4]:
            targets.append(f"compute_{number}{match[3]}")

    if skipped:
        message = (
            f"TORCH_CUDA_ARCH_LIST has {' '.join(skipped)}, but with this nvcc vapgn builds for "
            f"{format_architectures(supported)}"
        )
        if not selected:
            sys.exit(f"error: {message}. Set it to some of those, or unset it.")
        print(f"warning: {message}. Skipping the unsupported entries.", file=sys.stderr)
        if any(entry.endswith("+PTX") for entry in skipped):
            targets.append(f"compute_{max(selected)}")  # so that later GPUs still have code
    return list(dict.fromkeys(targets))
