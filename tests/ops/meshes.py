"""Meshes for the tests, and a float64 brute force that shares no formula with the kernels."""

import torch


def make_soup(batch, face_count, dtype=torch.float32, size=0.3):
    """Unconnected random triangles: (batch, 3 * face_count, 3) vertices and shared faces."""
    centers = torch.randn(batch, face_count, 1, 3, dtype=dtype)
    corners = centers + size * torch.randn(batch, face_count, 3, 3, dtype=dtype)
    return corners.flatten(1, 2), torch.arange(3 * face_count).view(-1, 3)


def make_grid(side, dtype=torch.float32):
    """The square [0, side]^2 at z = 0, as 2 * side^2 triangles."""
    axis = torch.arange(side + 1)
    vertices = torch.nn.functional.pad(torch.cartesian_prod(axis, axis), (0, 1)).to(dtype)
    corner = (axis[:-1, None] * (side + 1) + axis[:-1]).reshape(-1, 1)
    offsets = torch.tensor([0, side + 1, side + 2, 0, side + 2, 1])
    return vertices, (corner + offsets).view(-1, 3)


def compute_face_distances(points, vertices, faces):
    """The Euclidean distances from (N, 3) points to each of (F, 3) faces, as (N, F) float64."""
    corners = vertices.double()[faces] - points.double()[:, None, None]
    edges = corners.roll(-1, 2) - corners
    along = (-(corners * edges).sum(-1) / edges.square().sum(-1)).nan_to_num(0).clamp(0, 1)
    edge_distances = (corners + along[..., None] * edges).norm(dim=-1).amin(-1)

    normal = torch.linalg.cross(edges[:, :, 0], edges[:, :, 1])
    areas = (torch.linalg.cross(edges.roll(-1, 2), -corners.roll(-1, 2)) * normal[:, :, None]).sum(
        -1
    )
    weights = (areas / areas.sum(-1, keepdim=True))[..., None]
    interior_distances = (weights * corners).sum(-2).norm(dim=-1)
    return torch.where(
        (areas > 0).all(-1), interior_distances.minimum(edge_distances), edge_distances
    )
