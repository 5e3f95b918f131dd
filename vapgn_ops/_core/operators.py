"""Registers a kernel as a torch operator, and calls it by the cheapest route that is correct.

torch's dispatcher costs more than a small kernel. So plain tensors in eager mode go directly to
the kernel, through an `autograd.Function` if they need a gradient, and all other calls go through
the registered operator. Every route uses the same kernel function and the same backward.
"""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from vapgn_ops import _C
from vapgn_ops._core import torch_internals
from vapgn_ops._core.autograd import AutogradRules, Derivative
from vapgn_ops._core.checks import check_tensor, is_plain
from vapgn_ops._core.launch import NULL_LAUNCHER, get_launcher
from vapgn_ops._core.torch_internals import is_eager_mode

_Inputs = ParamSpec("_Inputs")
_Output = TypeVar("_Output")
_library = torch.library.Library("vapgn", "DEF")


def register_operator(
    schema: str,
    kernel: Callable[Concatenate[_C.Launcher, _Inputs], _Output],
    *,
    derivative: Derivative | None = None,
    vmap: Callable[..., Any] | None = None,
    check: Callable[..., None] | None = None,
) -> Callable[_Inputs, _Output]:
    """Registers `torch.ops.vapgn.<name>`, and returns the function that calls it.

    Args:
        schema: The operator's name and signature, in torch's syntax.
        kernel: Takes a launcher and the schema's arguments, whose tensors are known to be dense
            and readable. It checks them, allocates the outputs and launches. For fake and meta
            tensors it gets `NULL_LAUNCHER`. An output that it leaves None is an empty tensor
            when it passes through the dispatcher.
        derivative: Without one, the outputs have no gradient.
        vmap: Takes the schema's arguments, every tensor with the mapped axis first. Without one,
            each slice is a separate call.
        check: Takes the schema's arguments, and rejects values that only a direct call of
            `torch.ops.vapgn.<name>` can pass.
    """
    return _Operator(schema, kernel, derivative, vmap, check).create_caller()


class _Operator:
    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Any],
        derivative: Derivative | None,
        vmap: Callable[..., Any] | None,
        check: Callable[..., None] | None,
    ) -> None:
        name, signature = schema.split("(", 1)
        arguments = [text.split() for text in signature.split(") ->")[0].split(", ")]
        self.tensor_arguments = [
            (position, argument_name, kind == "Tensor")  # and whether it is required
            for position, (kind, argument_name) in enumerate(arguments)
            if kind in ("Tensor", "Tensor?")
        ]
        self.device_position = [kind for kind, _ in arguments].index("Tensor")
        self.name, self.kernel, self.vmap, self.check = name, kernel, vmap, check
        self.autograd = derivative and AutogradRules(derivative, self.tensor_arguments[-1][0] + 1)

        _library.define(schema)
        self.overload = getattr(torch.ops.vapgn, name).default
        self.register_implementations()

    def register_implementations(self) -> None:
        path, autograd = f"vapgn::{self.name}", self.autograd
        _library.impl(self.name, self.run_checked, "CompositeExplicitAutograd")
        if torch_internals.register_fake:
            torch_internals.register_fake(path, self.run_fake, lib=_library)
        else:
            _library.impl(self.name, self.run_fake, "Meta")
        if torch_internals.register_vmap:
            torch_internals.register_vmap(path, self.run_mapped, lib=_library)
        if autograd and torch_internals.register_autograd:
            torch_internals.register_autograd(
                path, autograd.backward, setup_context=autograd.setup_context, lib=_library
            )
        elif autograd:
            _library.impl(
                self.name, autograd.make_differentiable(self.name, self.redispatch), "Autograd"
            )

    def create_caller(self) -> Callable[..., Any]:
        kernel, device_position = self.kernel, self.device_position

        def launch(*inputs: Any) -> Any:
            return kernel(get_launcher(inputs[device_position]), *inputs)

        run = self.autograd.make_differentiable(self.name, launch) if self.autograd else launch

        def call(*inputs: Any) -> Any:
            if not is_eager_mode():
                return self.dispatch(*inputs)
            previous = None  # a loss passes one gradient for both of its sides
            for position, _, is_required in self.tensor_arguments:
                value = inputs[position]
                if is_required or (value is not None and value is not previous):
                    if not is_plain(value):
                        return self.dispatch(*inputs)
                    previous = value
            return run(*inputs)

        return call

    def dispatch(self, *inputs: Any) -> Any:
        self.check_tensors(inputs)  # before the dispatcher, whose errors name no argument
        if not self.autograd:
            return self.overload(*[v.detach() if _requires_grad(v) else v for v in inputs])
        if not torch_internals.is_differentiating_transform_active():
            return self.overload(*inputs)
        output = self.overload(*[v.detach() if isinstance(v, Tensor) else v for v in inputs])
        return self.autograd.add_surrogates(inputs, output)

    def redispatch(self, *inputs: Any) -> Any:
        self.reject_tangents(inputs)
        return torch_internals.call_below_autograd(self.overload, *inputs)

    def run_checked(self, *inputs: Any) -> Any:
        self.check_tensors(inputs)
        if self.check:
            self.check(*inputs)
        self.reject_tangents(inputs)
        launcher = get_launcher(inputs[self.device_position])
        return self.fill_missing_outputs(inputs, self.kernel(launcher, *inputs))

    def run_fake(self, *inputs: Any) -> Any:
        self.check_tensors(inputs)
        return self.fill_missing_outputs(inputs, self.kernel(NULL_LAUNCHER, *inputs))

    def run_mapped(self, info: Any, axes: Sequence[int | None], *inputs: Any) -> tuple[Any, Any]:
        size = info.batch_size
        batched = [_move_axis_first(value, axes[i], size) for i, value in enumerate(inputs)]
        output = self.vmap(*batched) if self.vmap else self.dispatch_slices(batched, size)
        return output, 0 if isinstance(output, Tensor) else (0,) * len(output)

    def dispatch_slices(self, inputs: Sequence[Any], size: int) -> Any:
        outputs = [
            self.dispatch(*[value[i] if isinstance(value, Tensor) else value for value in inputs])
            for i in range(size)
        ]
        if isinstance(outputs[0], Tensor):
            return torch.stack(outputs)
        return tuple(map(torch.stack, zip(*outputs, strict=True)))

    def check_tensors(self, inputs: Sequence[Any]) -> None:
        for position, name, is_required in self.tensor_arguments:
            if is_required or inputs[position] is not None:
                check_tensor(name, inputs[position])

    def reject_tangents(self, inputs: Sequence[Any]) -> None:
        if (
            self.autograd
            and not torch.is_inference_mode_enabled()
            and any(map(_has_tangent, inputs))
        ):
            raise NotImplementedError(
                f"torch.ops.vapgn.{self.name} has no forward mode; call the vapgn_ops function"
            )

    def fill_missing_outputs(self, inputs: Sequence[Any], output: Any) -> Any:
        if isinstance(output, Tensor):
            return output
        reference = inputs[self.device_position]
        return tuple(reference.new_empty(0) if tensor is None else tensor for tensor in output)


def _requires_grad(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _has_tangent(value: object) -> bool:
    return isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _move_axis_first(value: object, axis: int | None, size: int) -> object:
    if not isinstance(value, Tensor):
        return value
    return value.expand(size, *value.shape) if axis is None else value.movedim(axis, 0)
