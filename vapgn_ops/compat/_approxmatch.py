"""approxmatch (Fan et al., 2017), the soft matching behind PyTorchEMD and StructuralLosses.

A round moves the remaining mass between points in proportion to exp(-sharpness * distance²), and
the sharpness falls from round to round. The plan is a dense (B, M, N) tensor, so this is plain
torch. It is bound by memory bandwidth, and takes a few pairs at a time to limit its temporaries.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from vapgn_ops._core.autograd import to_surrogate
from vapgn_ops._core.checks import check_tensors, get_compute_dtype
from vapgn_ops._core.clouds import check_clouds

_ENTRIES_PER_CHUNK = 1 << 25
_MIN_EXPONENT = -60  # lower weights change no float32 result, and subnormal ones are slow
SHARPNESS_LEVELS = tuple(4.0**power for power in range(7, -2, -1))


@dataclass(frozen=True)
class Variant:
    """One library's variant. Clouds are x, (B, N, D), and y, (B, M, D)."""

    sharpness_levels: tuple[float, ...]
    has_squared_cost: bool

    def compute_plan(self, x: Tensor, y: Tensor) -> Tensor:
        """Returns (B, M, N), the mass that moves between each point of y and each of x."""
        x, y = _prepare_clouds(x, y)
        plan = x.new_zeros(len(x), y.shape[1], x.shape[1])
        if plan.numel() > 0:
            with torch.autocast(x.device.type, enabled=False):
                for chunk in _iterate_chunks(x, y):
                    self._add_rounds(_compute_squares(x[chunk], y[chunk]), plan[chunk])
        return plan

    def compute_cost(self, x: Tensor, y: Tensor, plan: Tensor) -> Tensor:
        """Returns (B,), the sum of the plan times the cost."""
        x, y = _prepare_clouds(x, y, plan)
        totals = x.new_empty(len(x))
        for chunk in _iterate_chunks(x, y):
            squares = _compute_squares(x[chunk], y[chunk])
            costs = squares if self.has_squared_cost else squares.sqrt_()
            totals[chunk] = costs.mul_(plan[chunk].detach()).sum((1, 2))
        return totals

    def compute_gradients(self, x: Tensor, y: Tensor, plan: Tensor) -> list[Tensor]:
        """Returns the gradients of `compute_cost` for x and y, with the plan fixed."""
        x, y = _prepare_clouds(x, y, plan)
        x_grad, y_grad = torch.empty_like(x), torch.empty_like(y)
        for chunk in _iterate_chunks(x, y):
            if self.has_squared_cost:
                factors = x.new_full((), 2)
            else:
                factors = _compute_squares(x[chunk], y[chunk]).clamp_(min=1e-20).rsqrt_()
            weights = plan[chunk].detach() * factors
            for axis, differences in enumerate(_iterate_differences(x[chunk], y[chunk])):
                terms = differences.mul_(weights)
                x_grad[chunk, :, axis], y_grad[chunk, :, axis] = terms.sum(1), -terms.sum(2)
        return [x_grad, y_grad]

    def compute_loss(self, x: Tensor, y: Tensor) -> Tensor:
        """`compute_cost` of the plan, differentiable once. It keeps no plan for backward."""
        _prepare_clouds(x, y)
        losses = []
        for chunk in _iterate_chunks(x, y):
            clouds = x[chunk], y[chunk]
            plan = self.compute_plan(*clouds)
            loss = self.compute_cost(*clouds, plan)
            if torch.is_grad_enabled() and (x.requires_grad or y.requires_grad):
                for cloud, gradient in zip(
                    clouds, self.compute_gradients(*clouds, plan), strict=True
                ):
                    loss = loss + to_surrogate((cloud * gradient).sum((1, 2)))
            losses.append(loss)
        return torch.cat(losses)

    def _add_rounds(self, squares: Tensor, plan: Tensor) -> None:
        batch, m, n = squares.shape
        x_mass = squares.new_full((batch, 1, n), max(m // n, 1))
        y_mass = squares.new_full((batch, m, 1), max(n // m, 1))
        weights = torch.empty_like(squares)
        for sharpness in self.sharpness_levels:
            torch.mul(squares, -sharpness, out=weights).clamp_(min=_MIN_EXPONENT).exp_()
            x_factor = x_mass / (1e-9 + y_mass.mT @ weights)
            demand = y_mass * (weights @ x_factor.mT)
            y_factor = y_mass * (y_mass / (demand + 1e-9)).clamp(max=1)
            y_mass = (y_mass - demand).clamp(min=0)
            x_mass = (x_mass - x_factor * (y_factor.mT @ weights)).clamp(min=0)
            plan.addcmul_(weights.mul_(x_factor), y_factor)


def _prepare_clouds(x: Tensor, y: Tensor, plan: Tensor | None = None) -> tuple[Tensor, Tensor]:
    check_tensors(xyz1=x, xyz2=y, match=plan)
    check_clouds("xyz1", x, "xyz2", y)
    if x.dim() != 3:
        raise ValueError(f"xyz1 has shape {tuple(x.shape)} but must be (B, N, D)")
    expected_shape = len(x), y.shape[1], x.shape[1]
    if plan is not None and plan.shape != expected_shape:
        raise ValueError(f"match has shape {tuple(plan.shape)} but must be {expected_shape}")
    dtype = get_compute_dtype(x, y)
    return x.detach().to(dtype), y.detach().to(dtype)


def _iterate_chunks(x: Tensor, y: Tensor) -> Iterator[slice]:
    """Yields ranges of the batch, and at least one."""
    step = max(1, _ENTRIES_PER_CHUNK // max(1, x.shape[1] * y.shape[1]))
    return (slice(start, start + step) for start in range(0, max(1, len(x)), step))


def _iterate_differences(x: Tensor, y: Tensor) -> Iterator[Tensor]:
    """Yields x - y, (B, M, N), for each axis."""
    for x_axis, y_axis in zip(x.unbind(2), y.unbind(2), strict=True):
        yield x_axis.contiguous()[:, None] - y_axis[:, :, None]


def _compute_squares(x: Tensor, y: Tensor) -> Tensor:
    axes = _iterate_differences(x, y)
    squares = next(axes).square_()
    for differences in axes:
        squares.addcmul_(differences, differences)
    return squares
