"""Reproduces the shipped weights. Each stage resumes, or is skipped if it has finished."""

import argparse
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from torch import nn

from vapgn.data.manifest import MANIFEST
from vapgn.data.store import Store
from vapgn.evaluate import validate
from vapgn.training.checkpoint import LAST, SHIPPED_WEIGHTS, load_checkpoint, save_checkpoint

VIEWS = "--varied-views --points 8192"
PROCESS_COUNT = 2  # BatchNorm's statistics are per process, so the weights depend on it
STAGES = f"""
prepare MESHES real
generate procedural --count 7000
generate recombined --count 2400 --recombine MESHES real
prepare procedural synthetic {VIEWS} --views 10
prepare recombined synthetic {VIEWS} --views 10
train synthetic --out pretrained --recipe photo --model mobile --image-size 128 --batch-size 64 \
    --steps 7000
generate procedural-1 --count 280 --seed 1
generate recombined-1 --count 500 --seed 1 --recombine MESHES real
prepare MESHES mixed {VIEWS} --views 20
prepare procedural-1 mixed {VIEWS} --views 20
prepare recombined-1 mixed {VIEWS} --views 20
train mixed --out finetuned --init pretrained --batch-size 64 --steps 600
"""


def run_stage(stage: str, meshes: Path, directory: Path) -> None:
    arguments = [str(meshes.resolve()) if word == "MESHES" else word for word in shlex.split(stage)]
    if arguments[0] == "generate" and (directory / arguments[1] / MANIFEST).exists():
        return
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={PROCESS_COUNT}"]
    launcher = launcher if arguments[0] == "train" else []
    subprocess.run(
        [sys.executable, *launcher, "-m", "vapgn", *arguments], cwd=directory, check=True
    )


def average_runs(pretrained: Path, finetuned: Path, real: Store, out: Path) -> None:
    """Saves the mean of the weights before and after fine-tuning, with its own IoU threshold."""
    (model, state), (initial, _) = load_checkpoint(finetuned / LAST), load_checkpoint(pretrained)
    initial_weights = initial.state_dict()
    for name, weights in model.state_dict().items():
        if weights.is_floating_point():
            weights.lerp_(initial_weights[name], 0.5)
    chamfer_l1, _, iou_threshold = validate(model, real, real.rows("val"))
    state = replace(state, best_chamfer_l1=chamfer_l1, iou_threshold=iou_threshold)
    save_checkpoint(out, state, model)


def pack_weights(run: Path, real: Store, out: Path) -> None:
    """Rounds the matrices to float16. Of the training shapes, only those of `real` are recorded."""
    model, state = load_checkpoint(run)
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.weight.data = module.weight.data.half()
    trained_shapes = real.read_identities(real.rows("train")).tolist()
    save_checkpoint(out, replace(state, trained_shapes=trained_shapes), model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "meshes", type=Path, help="the meshes of the model card, with their manifest"
    )
    parser.add_argument("directory", type=Path, help="for the data and the runs, about 10 GB")
    parser.add_argument("--out", type=Path, default=SHIPPED_WEIGHTS)
    args = parser.parse_args()
    args.directory.mkdir(parents=True, exist_ok=True)
    for stage in STAGES.strip().splitlines():
        run_stage(stage, args.meshes, args.directory)
    real, averaged = Store(args.directory / "real"), args.directory / "averaged.safetensors"
    average_runs(args.directory / "pretrained", args.directory / "finetuned", real, averaged)
    pack_weights(averaged, real, args.out)


if __name__ == "__main__":
    main()
