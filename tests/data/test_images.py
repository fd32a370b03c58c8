import dataclasses
import itertools

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from nerfjax.data.capture import Frame
from nerfjax.data.media import hdr
from nerfjax.data.media.images import load_view, load_views, read_header, save_image
from nerfjax.geometry.camera import Camera
from nerfjax.geometry.lens import distort, pixel_centres
from nerfjax.runtime.errors import InputError
from tests.data.tiny_captures import display_p3

CAMERA = Camera(np.eye(4), np.array([30.0, 32, 19, 16]), 40, 30)
RAMP = np.stack([*np.meshgrid(6 * np.arange(40), 8 * np.arange(30)), np.zeros((30, 40))], -1).astype(np.uint8)


def with_lens(lens, k1, k2=0.0):
    return dataclasses.replace(CAMERA, lens=lens, distortion=np.array([k1, k2, 0, 0, 0, 0, 0, 0]))


def palette_image(**info):
    image = Image.new("P", (40, 30), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    image.info.update(info)
    return image


@pytest.mark.parametrize(
    ("image", "rgba"),
    [
        (Image.new("RGB", (40, 30), (200, 100, 50)), [200, 100, 50, 255]),
        (Image.new("RGBA", (40, 30), (200, 100, 50, 51)), [40, 20, 10, 51]),
        (Image.new("L", (40, 30), 77), [77, 77, 77, 255]),
        (Image.new("LA", (40, 30), (100, 51)), [20, 20, 20, 51]),
        (Image.new("1", (40, 30), 1), [255, 255, 255, 255]),
        (Image.fromarray(np.full((30, 40), 257 * 77, np.uint16)), [77, 77, 77, 255]),
        (palette_image(), [200, 100, 50, 255]),
        (palette_image(transparency=1), [0, 0, 0, 0]),
    ],
)
def test_every_pixel_format_gives_premultiplied_rgba(tmp_path, image, rgba):
    image.save(tmp_path / "a.png")
    frame = Frame("a", CAMERA, tmp_path / "a.png")
    view = load_view(frame)
    np.testing.assert_array_equal(view.rgba, np.full((30, 40, 4), rgba, np.uint8), strict=True)
    assert view.mask is None


def test_transparent_colours_do_not_bleed_when_downscaling():
    stripes = np.tile(np.array([[200, 0, 0, 255], [0, 255, 0, 0]], np.uint8), (30, 20, 1))
    view = load_view(Frame("a", CAMERA, stripes), downscale=2)
    np.testing.assert_array_equal(view.rgba, np.full((15, 20, 4), [100, 0, 0, 128]))
    np.testing.assert_allclose(view.camera.intrinsics, [15, 16, 9.5, 8])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.jpg", {"quality": 100, "subsampling": 0}), ("a.png", {}), ("a.tif", {}), ("a.webp", {"lossless": True})],
)
def test_exif_gives_the_turns_and_leaves_the_pixels_as_stored(tmp_path, name, options, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(RAMP).save(tmp_path / name, exif=exif, **options)
    size, turns, *_ = read_header(tmp_path / name)
    assert size == (40, 30)
    stored = Image.fromarray(RAMP)
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    shown = np.asarray(ImageOps.exif_transpose(stored))
    np.testing.assert_array_equal(np.rot90(RAMP, turns), shown[:, ::-1] if orientation in (2, 4, 5, 7) else shown)
    np.testing.assert_allclose(load_view(Frame("a", CAMERA, tmp_path / name)).rgba[..., :3], RAMP, atol=4)


def test_postscript_under_a_photos_name_is_never_run(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(InputError, match=r"a\.jpg: not a readable image"):
        load_view(Frame("a", CAMERA, tmp_path / "a.jpg"))


@pytest.mark.parametrize("downscale", [1, 2])
@pytest.mark.parametrize("camera", [with_lens("opencv", 0.3), with_lens("fisheye", 0.05)])
def test_undistortion_samples_where_the_lens_put_each_ray(camera, downscale):
    view = load_view(Frame("a", camera, RAMP), downscale)
    centres = pixel_centres(view.camera)
    source = distort(camera, np.dstack([centres, np.ones(centres.shape[:2])]))[0] * [30, 32] + [19, 16]
    inside = ((source >= 0) & (source <= [40, 30])).all(axis=-1)
    interior = ((source >= 1) & (source <= [39, 29])).all(axis=-1)
    assert view.camera.lens == "pinhole"
    np.testing.assert_array_equal(True if view.mask is None else view.mask, inside)
    np.testing.assert_allclose(view.rgba[interior][:, :2], (source[interior] - 0.5) * [6, 8], atol=0.51)
    assert (view.rgba[inside][:, 3] == 255).all()


def test_pixels_past_a_fold_are_masked():
    view = load_view(Frame("a", with_lens("opencv", -4 / 3), RAMP))  # folds at radius 0.5
    radius = np.linalg.norm(pixel_centres(CAMERA), axis=-1)
    assert view.mask[radius < 0.49].all()
    assert not view.mask[radius > 0.51].any()


@pytest.mark.parametrize("camera", [CAMERA, with_lens("opencv", -0.2)])
def test_no_masked_pixel_reaches_a_valid_one(camera):
    mask = np.ones((30, 40), bool)
    mask[5:12, 7:20] = False
    photo = np.where(mask[..., None], 0, [255, 255, 255]).astype(np.uint8)
    view = load_view(Frame("a", camera, photo, mask), downscale=2)
    assert not view.rgba[view.mask][:, :3].any()
    assert 0.8 < view.mask.mean() < mask.mean()


@pytest.mark.parametrize(("mode", "keep"), [("1", 1), ("L", 1), ("I;16", 1), ("RGBA", (0, 9, 0, 255))])
def test_a_mask_file_of_any_scale_keeps_its_nonzero_pixels(tmp_path, mode, keep):
    mask = Image.new(mode, (80, 60))
    mask.paste(Image.new(mode, (20, 60), keep))
    mask.save(tmp_path / "mask.png")
    view = load_view(Frame("a", CAMERA, RAMP, tmp_path / "mask.png"))
    np.testing.assert_array_equal(view.mask, np.tile(np.arange(40) < 10, (30, 1)))


@pytest.mark.parametrize(("name", "kept"), [("a.png", 0.6), ("a.jpg", 0.9), ("a.png", 0)])
def test_a_truncated_image_is_named(tmp_path, name, kept):
    Image.fromarray(RAMP).save(tmp_path / name)
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(InputError, match=name):
        list(load_views([Frame("frame", CAMERA, tmp_path / name)]))


def test_an_image_or_mask_of_the_wrong_shape_is_named(tmp_path):
    Image.new("L", (30, 40)).save(tmp_path / "tall.png")
    for frame in Frame("a", CAMERA, tmp_path / "tall.png"), Frame("a", CAMERA, RAMP, tmp_path / "tall.png"):
        with pytest.raises(InputError, match=r"tall\.png.*30x40.*40x30"):
            load_view(frame)


def test_views_come_in_order_and_are_decoded_a_bounded_way_ahead():
    levels = iter(range(256))
    frames = (Frame("a", CAMERA, np.full((30, 40, 3), level, np.uint8)) for level in levels)
    assert [view.rgba[0, 0, 0] for view in itertools.islice(load_views(frames), 50)] == list(range(50))
    assert next(levels) < 100


def test_saved_images_are_rounded_and_clamped(tmp_path):
    save_image(tmp_path / "a.png", np.array([[[-1, 0.999, 2], [np.nan, 0.2, 0.5]]]))
    with Image.open(tmp_path / "a.png") as image:
        assert np.asarray(image).tolist() == [[[0, 255, 255], [0, 51, 128]]]


def test_a_jpeg_mask_keeps_its_edge(tmp_path):
    keep = np.hypot(*np.indices((30, 40))) > 21
    Image.fromarray(keep.astype(np.uint8) * 255).save(tmp_path / "mask.jpg")
    np.testing.assert_array_equal(load_view(Frame("a", CAMERA, RAMP, tmp_path / "mask.jpg")).mask, keep)


@pytest.mark.parametrize("turns", [1, 3])
def test_a_mask_may_be_drawn_on_the_upright_photo(tmp_path, turns):
    keep = RAMP[..., 0] > 50
    Image.fromarray(np.rot90(keep, turns)).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(load_view(Frame("a", CAMERA, RAMP, tmp_path / "mask.png", turns=turns)).mask, keep)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_photos_keep_their_colours(tmp_path, name):
    Image.new("RGB", (40, 30), (200, 100, 50)).convert("CMYK").save(tmp_path / name)
    np.testing.assert_allclose(load_view(Frame("a", CAMERA, tmp_path / name)).rgba[9, 9], [200, 100, 50, 255], atol=2)


@pytest.mark.parametrize(("mode", "name"), [("RGB", "a.jpg"), ("RGB", "a.tif"), ("RGBA", "a.png"), ("P", "a.png")])
def test_display_p3_is_converted_to_srgb(tmp_path, mode, name):
    alpha = 128 if mode == "RGBA" else 255
    photo = Image.new("RGBA", (40, 30), (204, 102, 51, alpha)).convert(mode)
    photo.save(tmp_path / name, icc_profile=display_p3())
    for apply_profile, rgb in (True, hdr.to_srgb(np.uint8([[[204, 102, 51]]]), 13, 12)[0, 0]), (False, (204, 102, 51)):
        view = load_view(Frame("a", CAMERA, tmp_path / name, apply_profile=apply_profile), 2)
        np.testing.assert_allclose(view.rgba[9, 9], np.array([*rgb, 255]) * (alpha / 255), atol=2)


@pytest.mark.parametrize(("mode", "grey"), [("L", 90), ("I;16", 90 * 257), ("CMYK", (0, 0, 0, 165))])
def test_a_profile_for_other_channels_is_passed_over(tmp_path, mode, grey):
    Image.new(mode, (40, 30), grey).save(tmp_path / "a.tif", icc_profile=display_p3())
    assert load_view(Frame("a", CAMERA, tmp_path / "a.tif")).rgba[9, 9].tolist() == [90, 90, 90, 255]
