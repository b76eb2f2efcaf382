"""How deep and transparent pixels become 8-bit RGB, and how a data set's scale is found."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scientific import dicom, tiff

from vlssl.data.collection import ImageSet
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.images import decode, digest, encode, open_image
from vlssl.data.stores import Memory
from vlssl.readers import checks
from vlssl.readers.common.arrays import to_image
from vlssl.readers.copies import near_copies
from vlssl.readers.scale import find_conversion
from vlssl.storage.migrations.pixels import EARLIER_CONVERSION

EARLIER = Conversion.from_json(EARLIER_CONVERSION)
# From 0 to 1, in patches of 4 × 4 pixels.
RAMP = np.kron(np.linspace(0, 1, 64).reshape(8, 8), np.ones((4, 4)))


def ramp(low, high, dtype="u2"):
    return (low + RAMP * (high - low)).astype(dtype)


def as_set(*images):
    files = [tiff(image) if isinstance(image, np.ndarray) else image for image in images]
    return ImageSet.of(Memory(files, "train"))


def found(*images, earlier=None):
    return find_conversion(as_set(*images), earlier)


def grey(image, conversion):
    return np.asarray(open_image(as_set(image).source(0), conversion=conversion))[..., 0].astype(int)


def frames(levels=(29000, 29500, 30000, 30500), dtype="u2"):
    return [ramp(level + offset, level + offset + 100, dtype) for level in levels for offset in range(3)]


@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f4", "f8"])
def test_levels_keep_their_order_and_shapes_their_contrast(dtype):
    images = frames(dtype=dtype)
    conversion = found(*images)
    shown = [grey(image, conversion) for image in images[::3]]
    assert (np.diff([image.mean() for image in shown]) > 50).all()
    assert all(np.ptp(image) >= 80 for image in shown)


def test_ordinary_scans_share_one_linear_scale_and_fill_it():
    scans = [ramp(0, high) for high in (2600, 3000, 3500, 4095)]
    conversion = found(*scans)
    assert conversion.integer_scale == (0, 4096)
    for scan in scans:
        assert np.array_equal(grey(scan, conversion), (scan * (255 / 4096)).round())


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_cameras_photo_keeps_its_colours(bits):
    colours = np.dstack([ramp(150, 200), ramp(90, 180), ramp(40, 130)])
    photo = tiff(colours << (bits - 8), photometric="rgb")
    assert np.abs(np.asarray(open_image(photo, conversion=found(photo)), int) - colours).max() <= 1


def test_levels_far_from_zero_fill_the_scale_in_colour_too():
    grey_frames = frames((7000, 7200, 7400))
    in_colour = [tiff(np.dstack([frame] * 3), photometric="rgb") for frame in grey_frames]
    assert found(*in_colour) == found(*grey_frames)


def test_a_dim_scan_and_one_beyond_the_scale_stay_visible():
    conversion = Conversion((1000, 30000), (1000, 30000))
    dim, above = grey(ramp(0, 300), conversion), grey(ramp(40000, 60000), conversion)
    assert (dim.min(), dim.max()) == (0, 80)
    assert (above.min(), above.max()) == (175, 255)


@pytest.mark.parametrize(
    ("place", "value", "dtype"),
    [
        (np.s_[5, 5], 61234, "u2"),  # a hot pixel
        (np.s_[:, 9], 17, "u2"),  # a dead column
        (np.s_[:, 8:12], 0, "u2"),
        (np.s_[:, 8:12], 65535, "u2"),
        (np.s_[:, 8:12], -32768, "i2"),
        (np.s_[:, 8:12], -9999, "i4"),
        (np.s_[:, 8:12], -9999, "f4"),
        (np.s_[:, 8:12], np.nan, "f4"),
        (np.s_[:, 8:12], np.inf, "f4"),
        (np.s_[:, 8:12], -3.4e38, "f4"),
    ],
)
def test_faults_and_gaps_in_every_frame_do_not_set_the_scale(place, value, dtype):
    images = frames(dtype=dtype)
    for image in images:
        image[place] = value
    low, high = found(*images).integer_scale
    assert 28900 <= low <= 29000 and 30600 <= high <= 30700


def test_a_small_hot_spot_and_a_black_ground_do_set_the_scale():
    spot = np.zeros((200, 200), "u2")
    spot[7:9, 7:9] = 4096
    assert found(spot).integer_scale == (0, 4096)


def test_one_corrupt_frame_does_not_set_the_scale():
    assert found(*frames(), ramp(3, 65000)) == found(*frames())


def test_each_depth_keeps_its_levels_and_8_bit_files_their_pixels():
    counts, fractions = [ramp(1000, 1100), ramp(3000, 3100)], [ramp(0.2, 0.3, "f4"), ramp(0.7, 0.8, "f4")]
    plain = ramp(20, 60, "u1")
    conversion = found(*counts, *fractions, plain)
    for dark, bright in (counts, fractions):
        assert grey(dark, conversion).max() < 100 < 155 < grey(bright, conversion).min()
    assert np.array_equal(grey(plain, conversion), plain)


def test_the_same_values_look_the_same_in_any_type():
    conversion = found(ramp(1000, 1100), ramp(3000, 3100, "f4"))
    values = ramp(2000, 2100)
    assert np.array_equal(grey(values, conversion), grey(values.astype("f4"), conversion))


def test_a_window_needs_no_scale_and_a_dicom_without_one_gets_it():
    windowed = dicom([[0, 20, 40, 60]], WindowCenter=40, WindowWidth=400)
    assert found(windowed) == WITHOUT_SCALE
    conversion = found(windowed, dicom(ramp(0, 2048)), dicom(ramp(2048, 4095)))
    assert grey(windowed, conversion).tolist() == [[102, 115, 128, 141]]
    assert grey(dicom(ramp(0, 3072)), conversion).max() == 191


def test_more_images_change_the_scale_only_if_it_no_longer_fits():
    first = found(*frames())
    assert found(*frames(), ramp(29300, 29400)) == first
    slightly_hotter = [*frames(), ramp(30600, 30700)]
    assert found(*slightly_hotter) != first
    assert found(*slightly_hotter, earlier=first) == first
    assert found(*frames(), *frames([32000]), earlier=first).integer_scale[1] >= 32100


def test_ordinary_images_are_not_decoded_and_deep_ones_only_once(monkeypatch):
    decoded, decode = [], checks.decode
    monkeypatch.setattr(checks, "decode", lambda source: decoded.append(source) or decode(source))
    files = [encoded(shapes("white").convert("RGB"), kind) for kind in ("JPEG", "PNG", "TIFF", "WEBP")]
    assert found(*files) == WITHOUT_SCALE and not decoded
    assert found(*frames()) == found(*frames()) != WITHOUT_SCALE
    assert len(decoded) == len(frames())


def test_blank_and_unreadable_images_give_no_scale():
    blank = [np.full((8, 8), 7, "u2"), np.full((8, 8), np.nan, "f4"), b"rubbish"]
    assert found(*blank) == WITHOUT_SCALE


@pytest.mark.parametrize("make", [to_image, Image.fromarray])
def test_pixels_in_memory_that_differ_only_in_level_are_different_images(make):
    cold, hot = make(ramp(1000, 1100)), make(ramp(3000, 3100))
    assert digest(cold) != digest(hot)
    conversion = find_conversion(ImageSet.of(Memory([cold, hot], "train")))
    assert np.max(open_image(cold, None, conversion)) < np.min(open_image(hot, None, conversion))


def test_one_scene_at_another_level_is_no_near_copy():
    scene = ramp(1000, 1100)
    assert near_copies(as_set(scene), as_set(tiff(scene, compression="zlib")))
    assert not near_copies(as_set(scene), as_set(scene + 500))


def shapes(*colours):
    image = Image.new("RGBA", (24 * len(colours), 24), (0, 0, 0, 0))
    for number, colour in enumerate(colours):
        ImageDraw.Draw(image).ellipse((24 * number + 4, 4, 24 * number + 20, 20), colour)
    return image


def encoded(image, kind="PNG"):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    ("colours", "ground"),
    [(["white"], 0), (["ivory"], 0), (["black"], 255), (["grey"], 255), (["white", "black"], 128)],
)
def test_shapes_of_any_colour_show_on_their_ground(mode, colours, ground):
    shown = grey(encoded(shapes(*colours).convert(mode)), WITHOUT_SCALE)
    assert shown[0, 0] == ground
    assert (np.abs(shown[12, 12::24] - ground) > 100).all()


def test_a_cut_out_with_a_white_middle_stays_on_white_and_an_opaque_image_is_unchanged():
    cut_out = shapes("red")
    ImageDraw.Draw(cut_out).ellipse((6, 6, 18, 18), "white")
    assert open_image(cut_out) == open_image(cut_out, conversion=EARLIER)
    opaque = shapes("white").convert("RGB")
    assert open_image(opaque.convert("RGBA")) == opaque


def test_the_releases_conversion_gives_their_pixels():
    assert grey(encoded(shapes("white")), EARLIER).min() == 255
    assert grey(np.array([[29000, 29020, 29100]], "u2"), EARLIER).tolist() == [[0, 51, 255]]
    window = {"WindowCenter": 40, "WindowWidth": 400}
    assert grey(dicom([[0, 20, 40, 60]], **window), EARLIER).tolist() == [[0, 85, 170, 255]]
    assert grey(dicom([[0, 20, 40, 60]], "MONOCHROME1", **window), EARLIER).tolist() == [[255, 170, 85, 0]]
    padded = dicom([[-400, 0, 100]], dtype="i2", PixelPaddingValue=-400)
    assert grey(padded, EARLIER).tolist() == [[0, 204, 255]]
    assert grey(dicom([[10, 20]], dtype="u1", PixelPaddingValue=10), EARLIER).tolist() == [[10, 20]]


def test_a_conversion_survives_json_with_its_key_and_a_damaged_scale_is_refused():
    conversion = found(*frames())
    restored = Conversion.from_json(json.loads(json.dumps(conversion.as_json())))
    assert (restored, restored.key) == (conversion, conversion.key)
    with pytest.raises(ValueError, match="no scale"):
        Conversion.from_json(conversion.as_json() | {"float_scale": [3, 3]})


def test_the_copy_of_a_deep_array_keeps_its_samples():
    for samples in (ramp(29000, 29100), np.dstack([ramp(300, 400, "f4")] * 3)):
        assert np.array_equal(decode(encode(to_image(samples))).pixels.samples, samples)
