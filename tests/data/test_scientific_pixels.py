import io
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scientific import dicom, tiff

from vlssl.data.images import UnreadableImage, decode, open_image, pixel_count

RAMP = np.arange(256).reshape(16, 16)
COLOURS = np.dstack([RAMP, RAMP[::-1], RAMP.T])
MAP = {33550: (1.0, 1.0, 0.0)}


def encode(pixels, kind="TIFF", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def pixels(content):
    return np.asarray(open_image(content))


def with_alpha(alpha):
    return np.dstack([COLOURS, np.broadcast_to(alpha, RAMP.shape)]).astype(np.uint8)


def spread(levels, dtype):
    """Levels of 0 to 255 as samples of `dtype`, with negative ones if it has a sign."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return ((levels - 100) / 4).astype(dtype)
    step = 1 if dtype.itemsize == 1 else 13  # which fills both bytes, so that their order matters
    return ((levels - (128 if dtype.kind == "i" else 0)) * step).astype(dtype)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("layout", ["grey", "white is zero", "interleaved", "planar"])
def test_every_kind_of_tiff_gives_its_pixels(dtype, layout):
    grey = np.dstack([RAMP] * 3)
    levels, expected, options = {
        "grey": (RAMP, grey, {"photometric": "minisblack"}),
        "white is zero": (RAMP, 255 - grey, {"photometric": "miniswhite"}),
        "interleaved": (COLOURS, COLOURS, {"photometric": "rgb"}),
        "planar": (np.moveaxis(COLOURS, 2, 0), COLOURS, {"photometric": "rgb", "planarconfig": "separate"}),
    }[layout]
    compressions = [None, "lzw", "zlib", "packbits", "zstd"]
    for byteorder, compression, bigtiff, tile in product("<>", compressions, [False, True], [None, (32, 32)]):
        storage = {"byteorder": byteorder, "compression": compression, "bigtiff": bigtiff, "tile": tile}
        content = tiff(spread(levels, dtype), rowsperstrip=5, **storage, **options)
        assert np.array_equal(pixels(content), expected), storage


@pytest.mark.parametrize("dtype", ["i1", "u2", "i2", "u4", "i4", "f4", "f8"])
@pytest.mark.parametrize("planes", [None, "contig", "separate"])
def test_deep_samples_are_those_that_libtiff_decodes(dtype, planes):
    """vlssl decodes with tifffile, which also writes these files. libtiff shares no code with either."""
    samples = spread(COLOURS if planes else RAMP, dtype)
    stored = np.moveaxis(samples, 2, 0) if planes == "separate" else samples
    layout = {"photometric": "rgb" if planes else "minisblack", "planarconfig": planes, "rowsperstrip": 5}
    codecs = [(None, False), ("packbits", False), *product(["lzw", "zlib", "zstd"], [False, True])]
    for byteorder, (compression, predictor), bigtiff in product("<>", codecs, [False, True]):
        storage = {"byteorder": byteorder, "compression": compression, "bigtiff": bigtiff}
        content = tiff(stored, predictor=predictor, **storage, **layout)
        reference = imagecodecs.tiff_decode(content)
        reference = np.moveaxis(reference, 0, 2) if planes == "separate" else reference
        deep = decode(content).pixels
        assert np.array_equal(deep.samples, reference) and np.array_equal(reference, samples), storage
        assert deep.value_range() == (samples.min(), samples.max())


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *product(["1", "L", "P", "RGB", "CMYK", "YCbCr", "LAB"], ["tiff_lzw"]),
        ("1", "group4"),
        ("RGB", "jpeg"),
    ],
)
def test_a_tiff_of_up_to_8_bits_looks_as_it_does_in_pillow(mode, compression):
    image = Image.fromarray(COLOURS.astype(np.uint8)).convert(mode)
    image.save(file := io.BytesIO(), "TIFF", compression=compression)
    assert np.array_equal(pixels(file.getvalue()), Image.open(file).convert("RGB"))


@pytest.mark.parametrize("alpha_kind", ["assocalpha", "unassalpha"])
@pytest.mark.parametrize(("dtype", "scale"), [("u1", 1), ("u2", 257), ("f4", 1 / 255)])
def test_tiff_transparency_lies_over_white_at_any_depth(alpha_kind, dtype, scale):
    half_red = [128, 0, 0, 128] if alpha_kind == "assocalpha" else [255, 0, 0, 128]
    samples = np.array([[[0, 0, 0, 0], [0, 0, 255, 255], half_red]]) * scale
    read = pixels(tiff(samples.astype(dtype), photometric="rgb", extrasamples=[alpha_kind]))
    assert read.tolist() == [[[255, 255, 255], [0, 0, 255], [255, 127, 127]]]


def test_deep_cmyk_in_planes():
    inks = np.concatenate([255 - np.moveaxis(COLOURS, 2, 0), np.zeros((1, 16, 16))]) * 257
    content = tiff(inks.astype(np.uint16), photometric="separated", planarconfig="separate")
    assert np.array_equal(pixels(content), COLOURS)


@pytest.mark.parametrize("write", [imagecodecs.png_encode, tiff])
@pytest.mark.parametrize("scale", [1, 4, 16, 64, 257])
def test_deep_colour_fills_the_range(write, scale):
    assert (pixels(bytes(write((COLOURS * scale).astype(np.uint16)))) == COLOURS).all()


@pytest.mark.parametrize("write", [imagecodecs.png_encode, tiff])
def test_bright_deep_colour_keeps_its_top_byte(write):
    assert (pixels(bytes(write((COLOURS * 128).astype(np.uint16)))) == COLOURS // 2).all()


@pytest.mark.parametrize("colours", [RAMP, COLOURS], ids=["grey", "RGB"])
def test_a_deep_png_keeps_its_transparency(colours):
    samples = np.dstack([colours * 16, np.where(RAMP < 16, 0, 65535)]).astype(np.uint16)
    read = pixels(bytes(imagecodecs.png_encode(samples)))
    assert (read[0] == 255).all() and (read[1:] == np.atleast_3d(colours)[1:]).all()


@pytest.mark.parametrize(
    ("gap", "dtype", "declared"),
    [
        (-32768, np.int32, True),
        (65535, np.uint16, True),
        (-999.9, np.float32, True),
        (-3.4e38, np.float32, False),
    ],
)
def test_no_data_does_not_set_the_scale(gap, dtype, declared):
    heights = np.vstack([RAMP + 100, np.full((1, 16), gap)]).astype(dtype)
    read = pixels(encode(heights, tiffinfo={42113: str(gap)} if declared else {}))[..., 0]
    assert (read[:16] == RAMP).all() and not read[16].any()


def test_infrared_is_dropped_and_true_transparency_is_kept():
    assert (pixels(encode(with_alpha(RAMP // 2 + 20), tiffinfo=MAP)) == COLOURS).all()
    edged = pixels(encode(with_alpha(np.where(RAMP < 16, 0, 255)), tiffinfo=MAP))
    assert (edged[0] == 255).all() and (edged[1:] == COLOURS[1:]).all()


def test_a_thumbnail_is_no_second_page():
    content = encode(COLOURS.astype(np.uint8), save_all=True, append_images=[Image.new("RGB", (4, 4))])
    assert (pixels(content) == COLOURS).all()


def test_a_large_colour_profile():
    assert (pixels(encode(COLOURS.astype(np.uint8), "PNG", icc_profile=bytes(3 * 2**20))) == COLOURS).all()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (
            encode(RAMP.astype(np.uint8), save_all=True, append_images=[Image.new("L", (16, 16))]),
            "several pages",
        ),
        (encode(with_alpha(RAMP // 2 + 20)), "last band"),
        (encode(RAMP.astype(np.uint16), tiffinfo={277: 13}), "13 bands"),
        (encode(RAMP.astype(np.uint16), tiffinfo={277: 4}), "4 bands"),
        (encode(RAMP.astype(np.uint8), tiffinfo={50706: b"\1\4\0\0"}), "RAW"),
        (tiff(np.zeros((3, 16, 16), "u2"), photometric="minisblack", volumetric=True), "several pages"),
        (tiff(RAMP.astype("c8")), "complex numbers"),
        (tiff(RAMP.astype("u2"), compression="png"), "LZW or Deflate"),
        (tiff(RAMP > 9, bigtiff=True, byteorder=">"), "unusual combination"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_one_photo_says_why(content, reason, caplog):
    with pytest.raises(UnreadableImage, match=reason):
        open_image(content)
    assert not caplog.records


def grey_row(content):
    return pixels(content)[0, :, 0].tolist()


def test_dicom_without_a_window():
    assert (pixels(dicom(RAMP * 16))[..., 0] == RAMP).all()
    assert (pixels(dicom(RAMP * 16, "MONOCHROME1"))[..., 0] == 255 - RAMP).all()
    assert grey_row(dicom([[10, 20]], dtype="u1")) == [10, 20]
    assert (pixels(dicom(COLOURS, "RGB", "u1")) == COLOURS).all()
    assert pixel_count(dicom(RAMP)) == RAMP.size
    with pytest.raises(UnreadableImage, match="several frames"):
        open_image(dicom(np.stack([RAMP, RAMP])))


def test_a_dicom_window_is_not_stretched_again():
    window = {"WindowCenter": 40, "WindowWidth": 400}
    assert grey_row(dicom([[0, 20, 40, 60]], **window)) == [102, 115, 128, 141]
    assert grey_row(dicom([[0, 20, 40, 60]], "MONOCHROME1", **window)) == [153, 140, 127, 114]
    windowed = pixels(dicom(RAMP, WindowCenter=128, WindowWidth=64))
    assert not windowed[:6].any() and (windowed[10:] == 255).all()


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize(("dtype", "lowest"), [("u2", 0), ("i2", -2048)])
@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (2, -1024)])
def test_dicom_windows_agree_with_pydicom(function, dtype, lowest, slope, intercept):
    tags = {"RescaleSlope": slope, "RescaleIntercept": intercept, "VOILUTFunction": function}
    content = dicom(RAMP * 4, dtype=dtype, WindowCenter=[300, 9], WindowWidth=[3000, 9], **tags)
    scan = pydicom.dcmread(io.BytesIO(content))
    windowed = pydicom.pixels.apply_windowing(pydicom.pixels.apply_modality_lut(scan.pixel_array, scan), scan)
    fractions = (windowed - (lowest * slope + intercept)) / (4095 * slope)  # of the range of 12 bits
    assert np.abs(pixels(content)[..., 0] - 255 * fractions).max() < 0.501


@pytest.mark.parametrize(
    "name", ["CT_small", "MR_small", "MR_small_bigendian", "MR_small_implicit", "MR_small_RLE"]
)
def test_scans_that_ship_with_pydicom_agree_with_its_windowing(name):
    file = Path(pydicom.data.get_testdata_file(f"{name}.dcm", download=False))
    scan = pydicom.dcmread(file)
    values = pydicom.pixels.apply_modality_lut(scan.pixel_array, scan)
    if "WindowCenter" in scan:  # the window's output spans the range of signed 16 bits
        fractions = (pydicom.pixels.apply_windowing(values, scan) + 2**15) / (2**16 - 1)
    else:
        fractions = (values - values.min()) / np.ptp(values)
    assert np.abs(pixels(file)[..., 0] - 255 * fractions).max() < 0.501


def test_a_dicom_window_follows_a_negative_slope():
    tags = {"RescaleSlope": -1, "RescaleIntercept": 60, "WindowCenter": 40, "WindowWidth": 400}
    assert grey_row(dicom([[60, 40, 20, 0]], **tags)) == [102, 115, 128, 141]


def test_a_dicom_look_up_table_is_not_stretched_again():
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [3, 0, 12])
    table.add_new("LUTData", "US", [819, 1638, 2457])
    assert grey_row(dicom([[0, 1, 2]], VOILUTSequence=[table])) == [51, 102, 153]


def test_dicom_padding_does_not_set_the_scale():
    values = [[-2000, -1990, 100, 120, 200]]
    assert grey_row(dicom([values[0][1:]], dtype="i2", PixelPaddingValue=-1990)) == [0, 0, 51, 255]
    padded = dicom(values, "MONOCHROME1", "i2", PixelPaddingValue=-1990, PixelPaddingRangeLimit=-2000)
    assert grey_row(padded) == [0, 0, 255, 204, 0]


def test_dicom_with_a_tiff_preamble():
    assert (pixels(dicom(RAMP * 16, preamble=b"II*\0".ljust(128, b"\0")))[..., 0] == RAMP).all()


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 200), st.binary(min_size=1, max_size=2))
def test_damaged_tags_give_rgb_or_our_error(position, patch):
    content = encode(with_alpha(RAMP), tiffinfo=MAP)
    try:
        assert open_image(content[:position] + patch + content[position + len(patch) :]).mode == "RGB"
    except UnreadableImage as error:
        assert error.reason
