"""Views with random lighting, textures and shadows, which train a network for photos."""

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from vapgn.geometry.camera import compute_camera_axes
from vapgn.geometry.hull import compute_hull_mask
from vapgn.geometry.mesh import Mesh
from vapgn.geometry.render import Rasterization, render_mesh, shade_colors

_STANDARD_PROBABILITY, _TEXTURE_PROBABILITY, _SHADOW_PROBABILITY = 0.6, 0.5, 0.5
_SHADOW_MAP_SIZE, _SHADOW_FIELD_OF_VIEW = 64, 10
_SHADOW_BIAS = 0.05  # a surface is moved this far along its normal, so it does not shadow itself
_NOISE_SIZE = 8
_MAX_VALUE = 238  # keeps a highlight distinct from the background


def render_varied_view(mesh: Mesh, camera: np.ndarray, size: int, rng: Generator) -> Image.Image:
    """As `render_mesh`, from `camera`: an azimuth, an elevation and a field of view in degrees."""
    azimuth, elevation, field_of_view = camera
    axes = compute_camera_axes(azimuth, elevation)
    if rng.random() < _STANDARD_PROBABILITY:
        return render_mesh(mesh, axes, size, field_of_view)
    view = Rasterization(mesh, axes, size, field_of_view)
    pixels = np.nonzero(view.face_buffer)
    positions = view.eye + view.compute_rays(*pixels) / view.inverse_depths[pixels][:, None]
    normals = view.compute_normals()[view.face_buffer[pixels] - 1]
    colors = view.compute_colors(*pixels)
    if rng.random() < _TEXTURE_PROBABILITY:
        colors = _apply_solid_texture(colors, positions, rng)

    image = np.zeros((size, size, 4), np.uint8)
    light_axes = compute_camera_axes(azimuth + rng.uniform(-100, 100), rng.uniform(20, 85))
    # A light near the surface makes the shading vary across a flat face.
    to_light = light_axes[2] - positions * rng.uniform(0, 0.6)
    key_light = np.einsum("ij,ij->i", normals, to_light).clip(0)
    if rng.random() < _SHADOW_PROBABILITY:
        shadow_map = Rasterization(mesh, light_axes, _SHADOW_MAP_SIZE, _SHADOW_FIELD_OF_VIEW)
        key_light *= 1 - 0.8 * _find_shadowed(shadow_map, positions + _SHADOW_BIAS * normals)
        image[..., 3] = _render_ground_shadow(view, shadow_map, rng)
    ambient, fill, key = rng.uniform((0.25, 0, 0.25), (0.65, 0.3, 0.7))
    light = ambient + fill * (normals @ axes[2]) + key * key_light
    shaded = shade_colors(colors, light[:, None] * rng.uniform(0.93, 1.07, 3))
    image[..., :3][pixels], image[..., 3][pixels] = shaded.clip(0, _MAX_VALUE), 255
    return Image.fromarray(image)


def _apply_solid_texture(colors: np.ndarray, positions: np.ndarray, rng: Generator) -> np.ndarray:
    """Blends in value noise, whose frequency on each axis makes grain, stripes, checks or spots."""
    coordinates = positions * 60 ** rng.random(3) + 100
    noise = rng.random((_NOISE_SIZE,) * 3)
    values = ndimage.map_coordinates(noise, coordinates.T, order=rng.integers(2), mode="grid-wrap")
    if rng.random() < 0.3:
        values = values.round()
    color = rng.uniform(0, 255, rng.choice([1, 3]))
    return np.asarray(colors + (color - colors) * (rng.uniform(0.15, 0.7) * values[:, None]))


def _find_shadowed(shadow_map: Rasterization, positions: np.ndarray) -> np.ndarray:
    projected = shadow_map.project_points(positions).T
    nearest = ndimage.map_coordinates(shadow_map.inverse_depths, projected[:2], order=0)
    return np.asarray(nearest > projected[2])


def _render_ground_shadow(
    view: Rasterization, shadow_map: Rasterization, rng: Generator
) -> np.ndarray:
    """Its opacity, within the object's convex hull: `remove_shadows` erases the rest in a photo."""
    pixels = np.nonzero(compute_hull_mask(view.face_buffer > 0))
    rays, ground = view.compute_rays(*pixels), view.mesh.surface.bounds[0, 1]
    depths = (ground - view.eye[1]) / np.minimum(rays[:, 1], -1e-3)
    shadow, opacity = np.zeros((2, view.size, view.size), np.float32)
    shadow[pixels] = _find_shadowed(shadow_map, view.eye + rays * depths[:, None])
    blurred = ndimage.gaussian_filter(shadow, view.size * rng.uniform(0.01, 0.04), truncate=2.5)
    opacity[pixels] = blurred[pixels] * rng.uniform(25, 130)
    return np.asarray(opacity)
