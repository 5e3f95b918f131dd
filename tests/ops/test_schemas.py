"""Exported programs store operator names and argument names, so released schemas cannot change."""

import pytest
import torch

import vapgn_ops  # noqa: F401 (registers the operators)

CLOUDS = "Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths"
GRIDS = "Tensor logits, Tensor target, Tensor? pos_weight, float pos_scale, str reduction"
# Never edit an entry. A schema may gain trailing arguments that have defaults.
RELEASED_SCHEMAS = {
    "chamfer": f"({CLOUDS}, str metric) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    "chamfer_backward": "(Tensor? x_upstream, Tensor? y_upstream, bool x_wanted, bool y_wanted, "
    "Tensor x, Tensor y, Tensor trace, str metric, int sides, SymInt k, str point_reduction, "
    "str batch_reduction) -> (Tensor, Tensor)",
    "chamfer_distance": f"({CLOUDS}, str metric, str point_reduction, str batch_reduction, "
    "bool single_directional, float max_distance) -> (Tensor, Tensor)",
    "knn": f"({CLOUDS}, Tensor? y_trees, str metric, SymInt k) -> (Tensor, Tensor, Tensor)",
    "match_points": "(Tensor x, Tensor y, Tensor? lengths, str metric, float tolerance) "
    "-> (Tensor, Tensor, Tensor)",
    "pairwise_chamfer": "(Tensor xs, Tensor ys, str metric) -> Tensor",
    "pairwise_chamfer_backward": "(Tensor upstream, Tensor xs, Tensor ys, str metric) "
    "-> (Tensor, Tensor)",
    "query_ball": f"({CLOUDS}, float radius, SymInt k) -> (Tensor, Tensor, Tensor)",
    "run_auction_rounds": "(Tensor x, Tensor y, float epsilon, int round_count) -> Tensor",
    "sample_farthest_points": "(Tensor x, Tensor? lengths, Tensor? start, SymInt k, "
    "SymInt default_start) -> Tensor",
    "point_mesh_distance": "(Tensor points, Tensor vertices, Tensor faces, Tensor? lengths, "
    "Tensor? bvh, str metric) -> (Tensor, Tensor, Tensor, Tensor)",
    "point_mesh_distance_backward": "(Tensor grad_output, Tensor points, Tensor vertices, "
    "Tensor faces, Tensor saved_features, str metric, bool points_need_grad, "
    "bool vertices_need_grad) -> (Tensor, Tensor)",
    "voxel_bce": f"({GRIDS}) -> Tensor",
    "voxel_bce_backward": f"(Tensor upstream, {GRIDS}) -> Tensor",
    "voxel_iou": "(Tensor prediction, Tensor target, float[] thresholds, bool from_logits) "
    "-> Tensor",
}


def list_operators():
    names = torch._C._dispatch_get_all_op_names()
    return {name.removeprefix("vapgn::") for name in names if name.startswith("vapgn::")}


def test_every_operator_has_a_snapshot():
    assert list_operators() == set(RELEASED_SCHEMAS)


@pytest.mark.parametrize("name", RELEASED_SCHEMAS)
def test_a_schema_only_gains_trailing_arguments_with_defaults(name):
    schema = getattr(torch.ops.vapgn, name).default._schema
    arguments, outputs = RELEASED_SCHEMAS[name].split(") -> ")
    assert str(schema).startswith((f"vapgn::{name}{arguments})", f"vapgn::{name}{arguments}, "))
    assert str(schema).endswith(f") -> {outputs}")
    added_arguments = schema.arguments[arguments.count(",") + 1 :]
    assert all(argument.has_default_value() for argument in added_arguments)
