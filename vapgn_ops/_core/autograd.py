"""Connects an operator's derivatives to autograd.

A backward kernel computes the first derivative. Higher derivatives, forward mode and `torch.func`
use a gradient surrogate: plain torch code whose value is 0 and whose derivatives are the
operator's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from vapgn_ops._core import torch_internals
from vapgn_ops._core.checks import check_tensor

Gradients = tuple[Tensor | None, ...]


@dataclass(frozen=True)
class Derivative:
    """How to differentiate an operator with respect to its first `input_count` inputs.

    Both functions take those inputs, then the operator's last output if it has several, then its
    options, which are the arguments after its last tensor. Before these, `backward` takes the
    gradients of the outputs and whether each of those inputs needs a gradient.
    """

    input_count: int
    backward: Callable[..., Gradients]  # returns one gradient for each of those inputs
    surrogate: Callable[..., Sequence[Tensor]]  # returns one for each differentiable output


def to_surrogate(value: Tensor) -> Tensor:
    """Returns zeros that have the derivatives of `value`."""
    return (value - value.detach()).nan_to_num(0)


def apply_reduction(values: Tensor, reduction: str) -> Tensor:
    return values if reduction == "none" else values.mean() if reduction == "mean" else values.sum()


def differentiate_surrogate(
    surrogate: Callable[..., Sequence[Tensor]],
    grad_outputs: Gradients,
    needs_input_grad: Sequence[bool],
    *arguments: Any,
) -> Gradients:
    """A `Derivative.backward` that can itself be differentiated."""
    for position, tensor in enumerate(arguments[: len(needs_input_grad)]):
        if tensor is not None:
            check_tensor(f"saved input {position}", tensor)
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views keep the inputs distinct when one is the other, or was computed from it.
        inputs = [
            tensor.view_as(tensor) if is_needed else tensor
            for tensor, is_needed in zip(arguments, needs_input_grad, strict=False)
        ]
        outputs = surrogate(*inputs, *arguments[len(inputs) :])
    used = [i for i in range(len(outputs)) if grad_outputs[i] is not None]
    if not used:
        return (None,) * len(inputs)
    gradients = iter(
        torch.autograd.grad(
            [outputs[i] for i in used],
            [tensor for i, tensor in enumerate(inputs) if needs_input_grad[i]],
            [grad_outputs[i] for i in used],
            create_graph=create_graph,
        )
    )
    return tuple(next(gradients) if is_needed else None for is_needed in needs_input_grad)


class AutogradRules:
    """One operator's `Derivative`, in each form that torch asks for."""

    def __init__(self, derivative: Derivative, first_option: int) -> None:
        self.derivative = derivative
        self.input_count = derivative.input_count
        self.first_option = first_option

    def setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        saved_outputs = output[-1:] if type(output) is tuple else ()
        ctx.save_for_backward(*inputs[: self.input_count], *saved_outputs)
        ctx.set_materialize_grads(False)
        ctx.options = inputs[self.first_option :]

    def backward(self, ctx: Any, *grad_outputs: Tensor | None) -> Gradients:
        backward = self.derivative.backward
        if torch.is_grad_enabled() or torch_internals.is_forward_mode():
            backward = partial(differentiate_surrogate, self.derivative.surrogate)
        needs_input_grad, count = ctx.needs_input_grad, self.input_count
        gradients = backward(
            grad_outputs, needs_input_grad[:count], *ctx.saved_tensors, *ctx.options
        )
        return gradients + (None,) * (len(needs_input_grad) - count)

    def add_surrogates(self, inputs: Sequence[Any], output: Any) -> Any:
        """Makes an output that was computed from detached inputs differentiable."""
        tensors, options = inputs[: self.input_count], inputs[self.first_option :]
        if isinstance(output, Tensor):
            return output + self.derivative.surrogate(*tensors, *options)[0]
        surrogates = self.derivative.surrogate(*tensors, output[-1], *options)
        sums = [output[i] + surrogate for i, surrogate in enumerate(surrogates)]
        return *sums, *output[len(sums) :]

    def make_differentiable(self, name: str, compute: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps `compute` so that it records an autograd node when an input needs a gradient."""

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = compute(*inputs)
            self.setup_context(ctx, inputs, output)
            return output

        def call(*inputs: Any) -> Any:
            if torch.is_grad_enabled():
                for tensor in inputs[: self.input_count]:
                    if tensor is not None and tensor.requires_grad:
                        return apply(*inputs)
            return compute(*inputs)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(self.backward)}
        apply = torch_internals.get_direct_apply(
            type(name.title().replace("_", ""), (Function,), methods)
        )
        return call
