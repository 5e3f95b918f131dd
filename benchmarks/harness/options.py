"""The command-line options that benchmarks share."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.results import RESULTS_DIRECTORY


@dataclass(frozen=True)
class Options:
    """The parsed options of a script that times an op."""

    device: str
    out: Path
    quick: bool
    data: Path | None
    seed: int
    cases: list[str] | None
    peers: list[str] | None
    threads: list[int] | None

    @property
    def budget_ms(self) -> float:
        """How long to sample each workload. A GPU's times vary less than a CPU's."""
        return 1 if self.quick else 30 if self.device == "cuda" else 300

    def includes_peer(self, name: str) -> bool:
        return self.peers is None or name in self.peers


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY, help="results directory")
    parser.add_argument("--quick", action="store_true", help="small sizes, to check the script")
    return parser


def parse_options(description: str | None) -> Options:
    parser = make_parser(description)
    parser.add_argument("--data", type=Path, help="a directory with meshes.tar.xz and clouds/")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", nargs="+", help="only the cases with these names")
    parser.add_argument("--peers", nargs="*", help="only the peers with these names")
    parser.add_argument("--threads", nargs="+", type=int, help="CPU thread counts (default: 1 2)")
    return Options(**vars(parser.parse_args()))
