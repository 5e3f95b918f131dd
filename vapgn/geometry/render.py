"""Views of a mesh from a scanline z-buffer in NumPy, which needs no display and runs on any CPU."""

import numpy as np
from PIL import Image

from vapgn.geometry.camera import FIELD_OF_VIEW, compute_fitting_distance
from vapgn.geometry.mesh import NO_TEXTURE, Mesh
from vapgn.geometry.polygons import expand_ranges

LIGHT_DIRECTION = np.array([-0.35, 0.6, 0.72])  # in the camera's frame: above, left and in front
AMBIENT_LIGHT = 0.35
_FACES_PER_CHUNK = 2048  # bounds the memory for their fragments
_EPSILON = 1e-30


class Rasterization:
    """The visible faces of `mesh`, in `size` x `size` pixels that it just fits in."""

    def __init__(
        self, mesh: Mesh, axes: np.ndarray, size: int, field_of_view: float = FIELD_OF_VIEW
    ) -> None:
        self.mesh, self.axes, self.size = mesh, axes, size
        radius = np.linalg.norm(mesh.surface.extents) / 2
        self.eye = axes[2] * compute_fitting_distance(radius, field_of_view)
        plane, inverse_depths = self._apply_perspective(mesh.triangles.reshape(-1, 3))
        low, high = plane.min(1, keepdims=True), plane.max(1, keepdims=True)
        self._centre, self._span = (low + high) / 2, (high - low).max()
        self._corners = self._to_pixels(plane, inverse_depths).reshape(-1, 3, 3)
        self.face_buffer, self.inverse_depths = _rasterize_faces(self._corners, size)
        """For each pixel: 1 + the nearest face's index, and 1 / its depth. Both are 0 if none."""

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Maps (N, 3) to rows of (row, column, 1 / depth)."""
        return self._to_pixels(*self._apply_perspective(points))

    def compute_rays(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(N, 3): the offsets from `eye` to the points of these pixels at a depth of 1."""
        pixels = np.stack([columns, rows])
        right, down = ((pixels + 0.5) / self.size - 0.5) * self._span + self._centre
        return np.asarray(np.stack([right, -down], 1) @ self.axes[:2] - self.axes[2])

    def compute_normals(self) -> np.ndarray:
        """(F, 3) unit normals. Many meshes have flipped faces, so each points to the camera."""
        normals = self.mesh.surface.face_normals
        facing = np.sign(np.einsum("ij,ij->i", normals, self.eye - self.mesh.triangles[:, 0]))
        return np.asarray(facing[:, None] * normals)

    def compute_colors(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(N, 3) unlit colours of these pixels, each of which must have a face."""
        faces = self.face_buffer[rows, columns] - 1
        if not self.mesh.has_varying_colors:
            return np.asarray(self.mesh.colors[faces, 0])
        return _compute_pixel_colors(self.mesh, self._corners, faces, rows, columns)

    def _apply_perspective(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        right, up, back = self.axes @ (points - self.eye).T
        return np.stack([-right / back, up / back]), -1 / back

    def _to_pixels(self, plane: np.ndarray, inverse_depths: np.ndarray) -> np.ndarray:
        column, row = ((plane - self._centre) / self._span + 0.5) * self.size - 0.5
        return np.stack([row, column, inverse_depths], 1)


def render_mesh(
    mesh: Mesh, axes: np.ndarray, size: int, field_of_view: float = FIELD_OF_VIEW
) -> Image.Image:
    """An RGBA image of `size` x `size` pixels that `mesh` just fits in. `axes` are a camera's."""
    view = Rasterization(mesh, axes, size, field_of_view)
    diffuse = np.clip(view.compute_normals() @ (LIGHT_DIRECTION @ axes), 0, 1)
    light = AMBIENT_LIGHT + (1 - AMBIENT_LIGHT) * diffuse[:, None]
    palette = np.zeros((len(light) + 1, 4), np.uint8)  # entry 0 is the background
    palette[1:, :3] = shade_colors(mesh.colors[:, 0], light)
    palette[1:, 3] = 255
    image = palette[view.face_buffer]
    if mesh.has_varying_colors:
        pixels = np.nonzero(view.face_buffer)
        colors = view.compute_colors(*pixels)
        image[..., :3][pixels] = shade_colors(colors, light[view.face_buffer[pixels] - 1])
    return Image.fromarray(image)


def shade_colors(colors: np.ndarray, light: np.ndarray) -> np.ndarray:
    """Compresses `colors`, so that black shows shading and white differs from the background."""
    return (0.1 * 255 + 0.8 * colors) * light


def _compute_pixel_colors(
    mesh: Mesh, projected: np.ndarray, faces: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """(N, 3) unlit colours of the pixels at `rows` and `columns`, where `faces` are visible."""
    corner_rows, corner_columns, inverse_depths = projected.T[..., faces]
    y, x = corner_rows - rows, corner_columns - columns
    following, preceding = [1, 2, 0], [2, 0, 1]
    areas = np.abs(x[following] * y[preceding] - y[following] * x[preceding]) + _EPSILON
    # Barycentric coordinates in the image, divided by depth, are proportional to those in space.
    weights = areas * inverse_depths
    weights = (weights / weights.sum(0)).T[:, None].astype(np.float32)
    colors = (weights @ mesh.colors[faces].astype(np.float32))[:, 0]

    texture_indices = mesh.texture_indices[faces]
    for texture_index in set(np.unique(texture_indices)) - {NO_TEXTURE}:
        selected = np.flatnonzero(texture_indices == texture_index)
        corner_uv = mesh.uv[faces[selected]]
        (u1, u2), (v1, v2) = (corner_uv[:, 1:] - corner_uv[:, :1]).T
        footprints = np.abs(u1 * v2 - u2 * v1) / areas.sum(0)[selected]
        uv = (weights[selected] @ corner_uv)[:, 0]
        colors[selected] *= mesh.textures[texture_index].sample_colors(uv, footprints) / 255
    return np.asarray(colors)


def _rasterize_faces(projected: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """A corner of `projected` is (row, column, 1 / depth), which are linear across the image."""
    buffer = np.zeros(size * size, np.int64)
    projected = np.take_along_axis(projected, projected[..., :1].argsort(1), 1)
    for start in range(0, len(projected), _FACES_PER_CHUNK):
        corners = projected[start : start + _FACES_PER_CHUNK]
        face, row = _list_integers(corners[:, 0, 0], corners[:, 2, 0])
        top, middle, bottom = corners[face].transpose(1, 2, 0)
        is_upper = row < middle[0]
        long_edge = _interpolate_line(top, bottom, row)
        short_edge = _interpolate_line(
            np.where(is_upper, top, middle), np.where(is_upper, middle, bottom), row
        )
        left, right = np.where(
            long_edge[0] < short_edge[0], [long_edge, short_edge], [short_edge, long_edge]
        )
        span, column = _list_integers(left[0], right[0])
        [inverse_depth] = _interpolate_line(left[:, span], right[:, span], column)
        # Positive floats order as their bits do, so one maximum selects both depth and face.
        keys = inverse_depth.astype(np.float32).view(np.int32).astype(np.int64) << 32
        np.maximum.at(buffer, row[span] * size + column, keys | (start + 1 + face[span]))
    image = buffer.reshape(size, size)
    return image & 0xFFFFFFFF, (image >> 32).astype(np.int32).view(np.float32)


def _list_integers(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every integer in each interval [low, high): the index of its interval, and its value."""
    starts = np.ceil(low).astype(int)
    return expand_ranges(starts, np.ceil(high).astype(int) - starts)


def _interpolate_line(a: np.ndarray, b: np.ndarray, position: np.ndarray) -> np.ndarray:
    """The remaining coordinates of the line from `a` to `b`, where the first equals `position`."""
    return np.asarray(a[1:] + (b[1:] - a[1:]) * ((position - a[0]) / (b[0] - a[0])))
