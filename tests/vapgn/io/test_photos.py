"""From a photo, in any format and on any background, to the encoder's input."""

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from vapgn.errors import UserError
from vapgn.io.photos import find_masks, find_photos, read_photo
from vapgn.model.framing import frame_images

GREY = np.full((60, 90), 255, np.uint8)
GREY[10:40, 20:30], GREY[30:40, 20:70] = 40, 150
IS_OBJECT, CLEAN_IMAGE = GREY < 255, np.dstack([GREY] * 3)
NOISE = np.random.default_rng(0).integers(256, size=CLEAN_IMAGE.shape, dtype=np.uint8)


def frame_pixels(pixels, size=40):
    return frame_images(torch.tensor(pixels)[None], size)[0].numpy()


def assert_framed_as_clean(path, mask=None):
    np.testing.assert_allclose(
        frame_pixels(read_photo(path, mask)), frame_pixels(CLEAN_IMAGE), atol=0.01
    )


def composite_over(background):
    return Image.fromarray(np.where(IS_OBJECT[..., None], CLEAN_IMAGE, background).astype(np.uint8))


@pytest.mark.parametrize("size", [20, 40, 200])
def test_the_object_is_centred_and_fills_nine_tenths(size):
    inverted_pixels = 255 - frame_pixels(CLEAN_IMAGE, size)[..., 0]
    zoom = 0.9 * size / 50
    assert inverted_pixels.sum() == pytest.approx(
        (255 - GREY.astype(int)).sum() * zoom**2, rel=0.01
    )
    rows, columns = (np.flatnonzero(inverted_pixels.max(axis) > 52) for axis in (1, 0))
    assert abs(len(columns) - 50 * zoom) <= 2 and abs(len(rows) - 30 * zoom) <= 3
    assert abs(columns.mean() - size / 2) <= 2 and abs(rows.mean() - size / 2) <= 2
    assert inverted_pixels[round(size * 0.3), round(size * 0.15)] == pytest.approx(215, abs=0.01)


def test_each_image_is_cropped_separately_and_a_blank_one_stays_blank():
    images = torch.tensor(
        np.stack([CLEAN_IMAGE, np.roll(CLEAN_IMAGE, (15, -20), (0, 1)), CLEAN_IMAGE * 0 + 255])
    )
    first, moved, blank = frame_images(images, 32)
    assert (first - moved).abs().max() < 0.01 and (blank == 255).all()


def test_image_encodings_give_the_same_input(tmp_path):
    clean, exif = Image.fromarray(GREY), Image.Exif()
    exif[0x0112] = 6
    rgba = np.dstack([GREY * IS_OBJECT] * 3 + [IS_OBJECT * np.uint8(255)])
    Image.fromarray(rgba).save(tmp_path / "alpha.png")
    clean.convert("P").save(tmp_path / "palette.PNG")
    clean.convert("CMYK").save(tmp_path / "cmyk.tif")
    clean.crop((15, 5, 80, 50)).save(tmp_path / "cropped.bmp")
    clean.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    (tmp_path / "notes.txt").touch()
    (tmp_path / "._alpha.png").touch()
    photos = find_photos([tmp_path])
    assert len(photos) == 6
    for path in photos:
        assert_framed_as_clean(path)


@pytest.mark.parametrize("colour", [(235, 232, 225), (20, 160, 60), (0, 0, 0)])
def test_a_plain_background_is_cleared_with_its_noise_and_specks(tmp_path, colour):
    background = colour + NOISE // 32
    background[3, 85] = 100
    composite_over(background).save(tmp_path / "photo.png")
    assert_framed_as_clean(tmp_path / "photo.png")


@pytest.mark.parametrize(
    "mask",
    [
        IS_OBJECT,
        IS_OBJECT.astype(np.uint8),
        IS_OBJECT * np.uint8(255),
        np.dstack([CLEAN_IMAGE * 0, IS_OBJECT * np.uint8(255)]),
    ],
)
def test_a_mask_removes_a_noisy_background(tmp_path, mask, capsys):
    composite_over(NOISE).save(tmp_path / "photo.png")
    Image.fromarray(mask).save(tmp_path / "mask.png")
    assert_framed_as_clean(tmp_path / "photo.png", tmp_path / "mask.png")
    assert not capsys.readouterr().err
    read_photo(tmp_path / "photo.png")
    assert "--mask" in capsys.readouterr().err


def test_an_invalid_or_missing_mask_is_rejected(tmp_path):
    photo, mask = tmp_path / "photo.jpg", tmp_path / "masks/photo.png"
    mask.parent.mkdir()
    Image.fromarray(CLEAN_IMAGE).save(photo)
    for pixels, message in (IS_OBJECT.T, "its photo's aspect ratio"), (GREY * 0, "is empty"):
        Image.fromarray(pixels).save(mask)
        with pytest.raises(UserError, match=message):
            read_photo(photo, mask)
    assert find_masks([photo], mask.parent) == [mask]
    with pytest.raises(UserError, match=r"no mask for other\.jpg"):
        find_masks([photo, photo.with_name("other.jpg").relative_to(tmp_path)], mask.parent)


def test_high_depth_encodings_give_the_same_input(tmp_path):
    grey, alpha = GREY * np.uint16(257), IS_OBJECT * np.uint16(65535)
    rotated, exif = np.rot90(grey), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(rotated).save(tmp_path / "rotated.png", exif=exif)
    Image.fromarray(rotated).save(tmp_path / "rotated.tif", exif=exif)
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "rotated8.tif", exif=exif)
    tifffile.imwrite(tmp_path / "inverted.tif", ~grey, photometric="miniswhite", byteorder=">")
    planes = np.stack([grey * IS_OBJECT] * 3 + [alpha])
    for alpha_type in "assocalpha", "unassalpha":
        options = {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw"}
        tifffile.imwrite(
            tmp_path / f"{alpha_type}.tif", planes, extrasamples=[alpha_type], **options
        )
    for path in find_photos([tmp_path]):
        assert_framed_as_clean(path)


@pytest.mark.parametrize("value", [1, 7, 300, 65535])
@pytest.mark.parametrize(
    ("name", "dtype", "channel_count"),
    [
        ("a.png", "u2", 1),
        ("a.png", "u2", 3),
        ("a.png", "u2", 4),
        ("a.tif", "i4", 1),
        ("a.tif", "f4", 1),
    ],
)
def test_a_high_depth_mask_may_use_any_value(tmp_path, name, dtype, channel_count, value):
    composite_over(NOISE).save(tmp_path / "photo.png")
    mask = np.dstack([IS_OBJECT * value] * channel_count).squeeze().astype(dtype)
    write_image = tifffile.imwrite if name.endswith(".tif") else imagecodecs.imwrite
    write_image(tmp_path / name, mask)
    assert_framed_as_clean(tmp_path / "photo.png", tmp_path / name)


@pytest.mark.parametrize(("scale", "max_mean_error"), [(1, 1e-3), (5, 2), (9, 2)])
def test_a_photo_downscaled_for_the_network_is_framed_like_the_original(scale, max_mean_error):
    photo = np.pad(
        CLEAN_IMAGE.repeat(scale, 0).repeat(scale, 1), [(0, 70), (90, 0), (0, 0)], "edge"
    )
    pixels = read_photo(photo, input_size=40)
    assert max(pixels.shape) < 150
    assert np.abs(frame_pixels(pixels) - frame_pixels(photo)).mean() < max_mean_error
