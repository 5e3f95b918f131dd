"""A trained network as one ONNX file, including its cropping, resizing and normalization."""

import logging
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from vapgn.errors import UserError
from vapgn.io.files import write_atomically
from vapgn.model import VAPGN
from vapgn.training.checkpoint import load_checkpoint

_OPSET = 20
_MIN_QUANTIZED_SIZE = 20_000  # weights; smaller layers are more sensitive to rounding


class _TensorOutputs(nn.Module):
    def __init__(self, model: VAPGN) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(output for output in self.model(images)[:2] if output is not None)


def export(run: Path, out: Path, voxels: bool = False, int8: bool = False) -> None:
    """Writes a graph from `images`, (B, H, W, 3) uint8, to `points` and maybe `voxel_logits`."""
    if out.suffix.lower() != ".onnx":
        raise UserError(f"{out} must end in .onnx")
    model, state = load_checkpoint(run)
    if voxels and model.voxel_head is None:
        raise UserError(f"{run} was trained without a voxel head; omit --voxels")
    if not voxels:
        model.voxel_head = None
    exported = _trace_to_onnx(
        _TensorOutputs(model.cpu()).eval(), ["points", "voxel_logits"][: 1 + voxels]
    )
    if int8:
        _quantize_weights(exported.graph)
    properties = {"iou_threshold": str(state.iou_threshold)} if voxels else {}
    helper.set_model_props(exported, {"model": state.config.model, **properties})
    out.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(out) as temporary:
        temporary.write_bytes(exported.SerializeToString())


def _trace_to_onnx(module: nn.Module, output_names: list[str]) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            module,
            (torch.zeros(2, 67, 71, 3, dtype=torch.uint8),),
            input_names=["images"],
            output_names=output_names,
            dynamic_shapes=({0: "batch", 1: "height", 2: "width"},),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    exported = program.model_proto
    # The exporter's metadata holds stack traces, with the paths of the machine that ran it.
    graph = exported.graph
    for proto in graph, *graph.node, *graph.initializer, *graph.input, *graph.output:
        proto.ClearField("metadata_props")
    graph.ClearField("value_info")
    return exported


def _quantize_weights(graph: onnx.GraphProto) -> None:
    """Quantizes with a scale per output channel. A runtime dequantizes the weights at load time.

    Activations stay float32, so no calibration data is needed.
    """
    dequantize_nodes = []
    for tensor in list(graph.initializer):
        weights, name = numpy_helper.to_array(tensor), tensor.name
        if weights.dtype != np.float32 or weights.size < _MIN_QUANTIZED_SIZE:
            continue
        max_magnitude = np.abs(weights).max(tuple(range(1, weights.ndim)), keepdims=True)
        scale = max_magnitude.clip(1e-30) / np.float32(127)
        tensor.CopyFrom(
            numpy_helper.from_array((weights / scale).round().astype("i1"), f"{name}.int8")
        )
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        dequantize_nodes += [
            helper.make_node(
                "Cast", [f"{name}.int8"], [f"{name}.steps"], to=onnx.TensorProto.FLOAT
            ),
            helper.make_node("Mul", [f"{name}.steps", f"{name}.scale"], [name]),
        ]
    for node in dequantize_nodes[::-1]:
        graph.node.insert(0, node)
