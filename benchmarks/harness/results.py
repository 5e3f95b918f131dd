"""Result files. Each records the command, the commit and the hardware that produced it."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from vapgn.io.strict_json import format_json

RESULTS_DIRECTORY = Path(__file__).parents[1] / "results"
Row = dict[str, Any]


def get_hardware(device: str) -> dict[str, str]:
    import torch  # imported late, or it would count in a benchmark of memory

    from vapgn_ops.testing import SIMD_LEVEL

    info = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"(.+?)\s*: (.+)", info.read_text())) if info.exists() else {}
    cpu = fields.get("model name", platform.machine())
    if "cpu family" in fields:
        cpu += f" (family {fields['cpu family']})"
    gpu = {"gpu": torch.cuda.get_device_name()} if device == "cuda" else {}
    return {"cpu": cpu, "simd": SIMD_LEVEL, **gpu, "torch": torch.__version__}


def get_command() -> str:
    """This process's command line, with each path outside the checkout cut to its last part."""
    arguments = (Path(a).name if a.startswith(("/", "..")) else a for a in sys.orig_argv[1:])
    return shlex.join(["python", *arguments])


@cache
def get_commit() -> str:
    """$VAPGN_COMMIT, which serves a copy without .git, or else the checkout's HEAD."""
    if commit := os.environ.get("VAPGN_COMMIT"):
        return commit
    command = ["git", "-C", str(RESULTS_DIRECTORY.parent), "rev-parse", "--short", "HEAD"]
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def save_results(directory: Path, name: str, device: str, rows: list[Row], **metadata: Any) -> None:
    """Writes <directory>/<name>-<device>.json, with one row per line."""
    directory.mkdir(parents=True, exist_ok=True)
    origin = {"command": get_command(), "commit": get_commit(), "hardware": get_hardware(device)}
    header = format_json(origin | metadata).removesuffix("}")
    path = directory / f"{name}-{device}.json"
    path.write_text(header + ', "rows": [\n' + ",\n".join(map(format_json, rows)) + "\n]}\n")


def load_results(name: str, device: str, directory: Path = RESULTS_DIRECTORY) -> dict[str, Any]:
    return dict(json.loads((directory / f"{name}-{device}.json").read_text()))


def round_values(row: Row) -> Row:
    """Rounds each float to 4 significant digits, and a loss to 8."""
    return {
        key: float(f"{value:.{8 if key == 'loss' else 4}g}") if isinstance(value, float) else value
        for key, value in row.items()
    }
