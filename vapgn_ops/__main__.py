"""`python -m vapgn_ops`: reports the build, and checks each op against plain torch."""

import sys
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

import vapgn_ops as ops
from vapgn_ops import _C
from vapgn_ops.testing import SIMD_LEVEL, SIMD_LEVELS

Loss = Callable[[Tensor], Tensor]


def get_build_report() -> dict[str, str]:
    version, *architectures = (_C.cuda_build or "not_built").split()
    gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    return {
        "torch": torch.__version__,
        "SIMD level": f"{SIMD_LEVEL} (this CPU has {', '.join(SIMD_LEVELS)})",
        "threads": str(_C.get_thread_count()),
        "CUDA": version.replace("_", " "),
        "architectures": " ".join(architectures) or "none",
        "GPUs": ", ".join(gpus) or "none visible",
    }


def compare_losses(actual: Loss, expected: Loss, x: Tensor) -> None:
    """Asserts that two losses agree at `x` in value and gradient."""
    x.requires_grad_()
    losses = actual(x), expected(x)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, x) for loss in losses))


def check_chamfer(device: str) -> None:
    x, y = torch.rand(2, 600, 3, device=device), torch.rand(2, 333, 3, device=device)

    def compute_reference(x: Tensor) -> Tensor:
        squares = (x[:, :, None] - y[:, None]).square().sum(3)
        return squares.amin(2).sum() + squares.amin(1).sum()

    compare_losses(
        lambda x: ops.chamfer_distance(x, y, point_reduction="sum") * 2, compute_reference, x
    )


def check_voxel_bce(device: str) -> None:
    logits, target = torch.randn(2, 2, 17, 17, 17, device=device)
    compare_losses(
        lambda x: ops.voxel_bce(x, target > 0, reduction="sum"),
        lambda x: binary_cross_entropy_with_logits(x, (target > 0).float(), reduction="sum"),
        logits,
    )


def check_voxel_iou(device: str) -> None:
    logits, target = torch.randn(2, 3, 17**3, device=device)
    predicted, occupied = logits >= 0, target > 0
    expected = (predicted & occupied).sum(1) / (predicted | occupied).sum(1)
    torch.testing.assert_close(ops.voxel_iou(logits, occupied, from_logits=True), expected)


def main() -> int:
    for name, value in get_build_report().items():
        print(f"{name:<20}{value}")
    torch.manual_seed(0)
    has_failed = False
    for device in ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]:
        for check in check_chamfer, check_voxel_bce, check_voxel_iou:
            try:
                check(device)
                status = "ok"
            except (AssertionError, RuntimeError) as error:
                status, has_failed = f"FAILED: {error}", True
            print(f"{check.__name__.removeprefix('check_') + ' ' + device:<20}{status}")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
