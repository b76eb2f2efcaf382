import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from vlssl.data.images import UnreadableImage, decode, digest, open_image, pixel_count, suffix_for

RED, WHITE, BLACK = (255, 0, 0), (255, 255, 255), (0, 0, 0)


def encode(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def marked():
    """40 × 20 and white, with a red top left corner."""
    image = Image.new("RGB", (40, 20), WHITE)
    image.paste(RED, (0, 0, 10, 10))
    return image


def close(pixel, colour):
    return np.abs(np.subtract(pixel, colour)).max() < 30


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM"])
def test_content_decides_the_format(tmp_path, kind):
    (tmp_path / "a.jpg").write_bytes(encode(marked(), kind))
    image = open_image(tmp_path / "a.jpg")
    assert (image.mode, image.size) == ("RGB", (40, 20))
    assert close(image.getpixel((3, 3)), RED)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_orientation_six_is_turned_upright_once(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encode(marked(), kind, exif=exif)
    for image in (
        open_image(content),
        open_image(open_image(content)),
        open_image(Image.open(io.BytesIO(content))),
    ):
        assert image.size == (20, 40)
        assert close(image.getpixel((16, 3)), RED)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encode(noise(5, 3), kind, exif=exif)
    assert np.array_equal(open_image(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


def test_large_png_metadata_is_dropped_but_an_orientation_in_text_is_kept():
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", "x" * 2**21, zip=True)
    text.add_itxt("History", "x" * 2**21, zip=True)
    text.add_itxt("XML:com.adobe.xmp", '<rdf:Description tiff:Orientation="6"/>')
    assert open_image(encode(marked(), "PNG", pnginfo=text, icc_profile=bytes(2**21))).size == (20, 40)


def test_decoding_keeps_transparency_for_the_conversion_to_decide():
    shape = Image.new("RGBA", (4, 4), (255, 255, 255, 0))
    assert np.array_equal(decode(encode(shape, "PNG")).pixels, shape)


@pytest.mark.filterwarnings("ignore:.*orrupt EXIF")
@pytest.mark.parametrize("exif", [b"Exif\0\0rubbish!", b"Exif\0\0II*\0\x08\0\0\0\xff\xff\x12\x01"])
def test_damaged_exif_is_ignored(exif):
    assert open_image(encode(marked(), "JPEG", exif=exif)).size == (40, 20)


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (8, 8), 90), "PNG", (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "PNG", WHITE),
        (Image.new("RGB", (8, 8), RED).quantize(), "PNG", RED),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", RED),
        (Image.new("LAB", (8, 8), (255, 128, 128)), "TIFF", WHITE),
        (Image.new("RGB", (1, 1), RED), "PNG", RED),
    ],
)
def test_modes_become_rgb(image, kind, colour):
    assert close(open_image(encode(image, kind), min_side=224).getpixel((0, 0)), colour)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_lies_over_white(mode):
    image = Image.new(mode, (8, 8), 0)
    if mode == "P":
        image.putpalette([0] * 6)
        image.info["transparency"] = 0
    image.putpixel((0, 0), {"RGBA": (0, 0, 0, 255), "LA": (0, 255), "P": 1}[mode])
    result = open_image(encode(image, "PNG"))
    assert (result.getpixel((0, 0)), result.getpixel((4, 4))) == (BLACK, WHITE)


@pytest.mark.parametrize(
    ("scale", "dtype", "kind"),
    [
        (257, np.uint16, "PNG"),
        (16, np.uint16, "TIFF"),
        (1 / 255, np.float32, "TIFF"),
        (9e3, np.int32, "TIFF"),
    ],
)
def test_a_deep_ramp_stays_a_ramp(scale, dtype, kind):
    ramp = Image.fromarray((np.arange(256)[None] * scale).astype(dtype))
    assert np.asarray(open_image(encode(ramp, kind)))[0, :, 1].tolist() == list(range(256))


def test_flat_and_undefined_deep_grey():
    assert open_image(Image.fromarray(np.full((2, 2), 32896, np.uint16))).getpixel((0, 0)) == (128,) * 3
    holed = Image.fromarray(np.array([[np.nan, 2, 4, np.inf]], np.float32))
    assert np.asarray(open_image(holed))[0, :, 0].tolist() == [0, 0, 255, 255]


def test_heic_is_read_without_registering_it_with_pillow():
    pillow_heif.from_pillow(marked()).save(file := io.BytesIO())
    assert close(open_image(file.getvalue()).getpixel((3, 3)), RED)
    assert suffix_for(file.getvalue()) == ".heif"
    assert "HEIF" not in Image.OPEN


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_bytes_get_the_suffix_of_their_format(kind):
    assert suffix_for(encode(marked(), kind)) == f".{kind.lower()}"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (encode(noise(200, 200), "JPEG")[:9000], "damaged"),
        (encode(noise(200, 200), "PNG")[:9000], "damaged"),
        (b"", "an empty file"),
        (b"<html>404 Not Found</html>", "not an image"),
        (encode(marked(), "EPS"), "not an image"),
    ],
    ids=["half a JPEG", "half a PNG", "empty", "HTML", "PostScript"],
)
@pytest.mark.parametrize("min_side", [None, 16])
def test_bad_files_are_named_with_a_reason(tmp_path, content, reason, min_side):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(UnreadableImage, match=r"bad\.jpg") as raised:
        open_image(tmp_path / "bad.jpg", min_side)
    assert raised.value.reason.startswith(reason)


def declaring(kind, side):
    """A small file whose header says that it has `side` × `side` pixels."""
    content = encode(marked(), kind)
    if kind == "PNG":
        header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
        return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    if kind == "JPEG":
        return content.replace(struct.pack(">HH", 20, 40), struct.pack(">HH", side, side), 1)
    if kind == "BMP":
        return content.replace(struct.pack("<II", 40, 20), struct.pack("<II", side, side), 1)
    for tag, length in ((256, 40), (257, 20)):  # a TIFF's width and height
        content = content.replace(
            struct.pack("<HHII", tag, 4, 1, length), struct.pack("<HHII", tag, 4, 1, side)
        )
    return content


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "BMP"])
@pytest.mark.parametrize("side", [12_500, 60_000])
@pytest.mark.parametrize("pillows_limit", [Image.MAX_IMAGE_PIXELS, None])
def test_too_many_pixels_are_refused_from_the_header(kind, side, pillows_limit, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    with pytest.raises(UnreadableImage, match="more than 150 megapixels"):
        open_image(declaring(kind, side))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
def test_pillow_does_not_warn_within_the_limit(kind):
    assert pixel_count(declaring(kind, 12_000)) == 12_000**2


def test_a_jpeg_of_200_megapixels_is_shrunk_as_it_is_decoded():
    assert open_image(declaring("JPEG", 14_400), 900).size == (1800, 1800)
    with pytest.raises(UnreadableImage, match="more than 150 megapixels"):
        open_image(declaring("JPEG", 60_000), 900)


def test_large_images_are_reduced_and_others_are_exact():
    assert open_image(encode(Image.new("L", (8000, 6000)), "JPEG"), 256).size == (1000, 750)
    assert open_image(encode(noise(300, 200), "PNG"), 25).size == (75, 50)
    content = encode(noise(300, 199), "JPEG")
    assert open_image(content, 50).tobytes() == Image.open(io.BytesIO(content)).tobytes()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(["JPEG", "PNG", "GIF", "WEBP"]), st.integers(0, 10_000), st.binary(max_size=4))
def test_damage_anywhere_gives_rgb_or_our_error(kind, position, patch):
    content = encode(noise(12, 9), kind)
    position %= len(content)
    try:
        assert open_image(content[:position] + patch + content[position + 3 :], 4).mode == "RGB"
    except UnreadableImage as error:
        assert error.reason


def test_digest_follows_content(tmp_path):
    (tmp_path / "a").write_bytes(b"abc")
    assert digest(tmp_path / "a") == digest(b"abc") == "ba7816bf8f01cfea414140de5dae2223"
    assert digest(marked()) == digest(marked().convert("RGBA"))
    assert digest(Image.new("RGB", (2, 3))) != digest(Image.new("RGB", (3, 2)))
