"""Shadows, and the segmentation of cluttered photos."""

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy import ndimage

from vapgn.geometry.camera import compute_camera_axes
from vapgn.geometry.render import render_mesh
from vapgn.io import photos
from vapgn.io.background import remove_shadows
from vapgn.io.images import composite_on_white
from vapgn.io.photos import read_photo
from vapgn.io.segmentation import select_mask
from vapgn.synthetic.procedural import BUILDERS, generate_shape


def render_object(category, size):
    """RGBA of `size` pixels, with the object in the middle half."""
    mesh = generate_shape(category, np.random.default_rng(3))
    image = render_mesh(mesh, compute_camera_axes(35, 20), size).reduce(2)
    return image.crop((-size // 4, -size // 4, 3 * size // 4, 3 * size // 4))


def add_shadow(image, color, depth, softness):
    """Puts `image` on `color`, with a blurred ellipse under and beside the object."""
    left, _, right, bottom = np.array(image.getbbox()) / image.width
    y, x = np.mgrid[: image.height, : image.width] / image.width
    ellipse = ((x - (left + right) / 2 - 0.1) / 0.28) ** 2 + ((y - bottom) / 0.08) ** 2 < 1
    shadow = depth * ndimage.gaussian_filter(ellipse * 1.0, softness * image.width)
    background = Image.fromarray(np.uint8((1 - shadow[..., None]) * color)).convert("RGBA")
    return Image.alpha_composite(background, image).convert("RGB")


def find_bounds(pixels):
    return np.array(Image.fromarray(np.asarray(pixels).min(2) < 243).getbbox())


@pytest.mark.parametrize("category", ["cabinet", "car", "chair", "lamp", "table"])
@pytest.mark.parametrize(
    ("size", "color", "depth", "softness", "suffix"),
    [
        (256, (255, 255, 255), 0.3, 0.02, "png"),
        (800, (255, 255, 255), 0.55, 0.015, "jpg"),
        (500, (252, 253, 251), 0.12, 0.04, "jpg"),
        (400, (240, 226, 200), 0.4, 0.02, "png"),
    ],
)
def test_a_soft_shadow_does_not_change_the_crop(
    tmp_path, category, size, color, depth, softness, suffix
):
    image = render_object(category, size)
    photo, expected = (
        add_shadow(image, color, depth, softness),
        find_bounds(composite_on_white(image)),
    )
    photo.save(path := tmp_path / f"photo.{suffix}", quality=85)
    assert np.abs(find_bounds(photo) - expected).max() > 0.05 * size
    assert np.abs(find_bounds(read_photo(path)) - expected).max() <= 0.02 * size


def test_a_translucent_shadow_is_removed_too():
    image = render_object("table", 256)
    shadow = add_shadow(
        Image.new("RGBA", image.size, (0, 0, 0, 1)).crop((0, 90, 256, 346)), [255] * 3, 0.4, 0.02
    )
    layer = Image.new("RGBA", image.size)
    layer.putalpha(shadow.convert("L").point(lambda value: max(250 - value, 0)))
    photo, expected = Image.alpha_composite(layer, image), find_bounds(composite_on_white(image))
    assert np.abs(find_bounds(composite_on_white(photo)) - expected).max() > 12
    assert np.abs(find_bounds(read_photo(photo)) - expected).max() <= 5


@pytest.mark.parametrize("category", BUILDERS)
def test_an_object_without_a_shadow_is_unchanged_even_if_blurred(category):
    image = composite_on_white(render_object(category, 300))
    for variant in image, image.convert("L").convert("RGB"), image.filter(ImageFilter.BoxBlur(2)):
        np.testing.assert_array_equal(remove_shadows(variant), variant)


def test_a_face_is_kept_where_its_edge_vanishes_into_the_shadow():
    image = Image.new("RGBA", (200, 200))
    image.paste((180, 180, 180, 255), (5, 50, 195, 150))
    pixels = read_photo(add_shadow(image, [255] * 3, 0.3, 0.02))
    assert (pixels[50:150, 5:195] == 180).all() and (pixels[155:] == 255).all()


def test_the_selected_mask_is_the_largest_confident_one_within_the_border():
    masks = np.zeros((5, 50, 50), bool)
    masks[0], masks[1, 5:45, 5:45], masks[2, 10:40, 10:40] = True, True, True
    masks[3, 20:30, 20:30], masks[4, 24:26, 24:26] = True, True
    qualities = np.array([0.99, 0.3, 0.85, 0.95, 0.99])
    logits = np.where(masks, 5.0, -5.0)
    assert select_mask(logits, qualities) == 2
    assert select_mask(logits[[0, 1, 4]], qualities[[0, 1, 4]]) is None
    logits[2, 10:25] /= 10
    assert select_mask(logits, qualities) == 3


def make_cluttered_photo(image):
    noise = np.random.default_rng(0).integers(60, 220, (12, 12, 3), np.uint8)
    background = Image.fromarray(noise).resize(image.size, Image.Resampling.BICUBIC)
    return Image.alpha_composite(background.convert("RGBA"), image).convert("RGB")


@pytest.mark.parametrize("is_installed", [False, True])
def test_a_cluttered_photo_asks_for_a_mask_unless_it_is_segmented(
    monkeypatch, capsys, is_installed
):
    monkeypatch.setattr(photos, "can_segment", lambda: is_installed)
    monkeypatch.setattr(photos, "segment_object", lambda image: None)
    photo = make_cluttered_photo(render_object("car", 128))
    np.testing.assert_array_equal(read_photo(photo), photo)
    message = capsys.readouterr().err
    assert "--mask" in message and ("`segment` extra" in message) != is_installed


@pytest.mark.slow
@pytest.mark.segments
def test_segmentation_finds_the_object_in_a_cluttered_photo():
    pytest.importorskip("transformers")
    image = render_object("sofa", 512).crop((80, 80, 432, 432))
    actual = read_photo(make_cluttered_photo(image)).min(2) < 255
    expected = np.asarray(image)[..., 3] > 127
    assert (actual & expected).sum() / (actual | expected).sum() > 0.9
