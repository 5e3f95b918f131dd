"""Exact nearest-neighbour Chamfer distance, voxel BCE and voxel IoU, for CPU and CUDA tensors."""

from vapgn_ops import nn, testing
from vapgn_ops.ball_query import query_ball
from vapgn_ops.chamfer import ChamferResult, chamfer, chamfer_distance
from vapgn_ops.emd import Matching, compute_emd, match_points
from vapgn_ops.farthest_points import sample_farthest_points
from vapgn_ops.generation_metrics import GenerationMetrics, compute_generation_metrics
from vapgn_ops.knn import Neighbors, knn
from vapgn_ops.metrics import PointMetrics, point_metrics
from vapgn_ops.neighbors import PointIndex
from vapgn_ops.pairwise import pairwise_chamfer
from vapgn_ops.point_mesh import MeshIndex, NearestFaces, compute_point_mesh_distance
from vapgn_ops.surface import SurfaceSamples, sample_surface
from vapgn_ops.voxel_bce import voxel_bce
from vapgn_ops.voxel_iou import voxel_iou

__all__ = [
    "ChamferResult",
    "GenerationMetrics",
    "Matching",
    "MeshIndex",
    "NearestFaces",
    "Neighbors",
    "PointIndex",
    "PointMetrics",
    "SurfaceSamples",
    "chamfer",
    "chamfer_distance",
    "compute_emd",
    "compute_generation_metrics",
    "compute_point_mesh_distance",
    "knn",
    "match_points",
    "nn",
    "pairwise_chamfer",
    "point_metrics",
    "query_ball",
    "sample_farthest_points",
    "sample_surface",
    "testing",
    "voxel_bce",
    "voxel_iou",
]
