"""Static evidence for the CUDA kernels: registers, spills, and the sweep's instructions per pair.

It reads the built extension and needs no GPU. It fails if a kernel spills or the loop is too long.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from importlib import metadata
from pathlib import Path

from vapgn_ops import _C

MAX_INSTRUCTIONS_PER_PAIR = 8.0
# float32, squared, three dimensions, both directions
SWEEP_NAME = re.compile(r"sweep_ranges.*SpaceIfL.*NormE0ELi3EEELb1")


def run_cuobjdump(*arguments: str) -> str:
    """Uses the toolkit's cuobjdump, or else the one in the `lint` extra."""
    path = os.environ["PATH"]
    if not shutil.which("cuobjdump"):
        for tool in "cuobjdump", "nvdisasm":
            [file] = [f for f in metadata.files(f"nvidia-cuda-{tool}") or [] if f.name == tool]
            path += os.pathsep + str(Path(str(file.locate())).parent)
    command = ["cuobjdump", *arguments, _C.__file__]
    environment = os.environ | {"PATH": path}
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout


def find_innermost_loops(code: str) -> list[Counter[str]]:
    """The opcodes between each backward branch and its target, where no other loop lies within."""
    instructions = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+\s+)?(\w+)([^;]*);", code)
    listing = [(int(address, 16), opcode, operands) for address, opcode, operands in instructions]
    jumps = [(int(rest.split("0x")[-1], 16), at) for at, opcode, rest in listing if opcode == "BRA"]
    loops = {(start, end) for start, end in jumps if start < end}
    return [
        Counter(opcode for at, opcode, _ in listing if start <= at <= end)
        for start, end in loops
        if not any(start <= a and b <= end for a, b in loops - {(start, end)})
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="sm_90")
    arch = parser.parse_args().arch

    usage = re.findall(
        r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", run_cuobjdump("-res-usage", "-arch", arch)
    )
    spilling = [name for name, _, stack in usage if int(stack)]
    [(sweep, registers)] = [(name, count) for name, count, _ in usage if SWEEP_NAME.search(name)]
    loops = find_innermost_loops(run_cuobjdump("-sass", "-arch", arch, "-fun", sweep))
    loop = max(loops, key=lambda opcodes: opcodes["FFMA"])
    pairs = (loop["FFMA"] + loop["FMUL"]) // 3  # a product for each axis
    per_pair = loop.total() / pairs

    print(f"{arch}: {len(usage)} kernels, {len(spilling)} with spills", *spilling, sep="\n  ")
    print(
        f"sweep: {registers} registers, {per_pair:.2f} instructions per pair in its innermost loop"
    )
    print("  " + ", ".join(f"{opcode} {count}" for opcode, count in loop.most_common()))
    sys.exit(bool(spilling) or (arch == "sm_90" and per_pair > MAX_INSTRUCTIONS_PER_PAIR))


if __name__ == "__main__":
    main()
