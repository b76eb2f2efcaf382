"""The patch model's view, its encoder and its bytes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from vlssl.data.patch_views import MAX_TILE_PATCHES, PatchLayout
from vlssl.data.views import plain_view
from vlssl.models import patch_codes
from vlssl.models.encoders import load_encoder, restore_encoder, store_encoder
from vlssl.models.encoders.plain import vit_of
from vlssl.runtime.defaults import LARGE_FRAME_RESOLUTION, PATCH_RESOLUTION


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))


@pytest.mark.parametrize(
    ("resolution", "frame", "tiling"),
    [
        (280, (500, 500), (1, 1, 20, 20)),
        (280, (384, 288), (1, 1, 17, 23)),
        (280, (256, 640), (1, 1, 30, 13)),
        (280, (1, 9000), (1, 1, 255, 1)),
        (420, (4000, 2000), (1, 2, 21, 21)),
        (560, (3000, 3000), (2, 2, 20, 20)),
        (560, (500, 2000), (4, 1, 20, 20)),
    ],
)
def test_a_frame_keeps_its_shape_and_a_high_resolution_is_tiled(resolution, frame, tiling):
    assert PatchLayout(resolution, 14).tiling(*frame) == tiling


def test_any_frame_fits_its_slots_with_little_distortion():
    rng = np.random.default_rng(0)
    for _ in range(300):
        layout = PatchLayout(14 * int(rng.integers(20, 81)), 14)
        width, height = rng.integers(300, 2000, 2).tolist()
        down, across, rows, columns = layout.tiling(width, height)
        assert down * across == layout.tiles
        assert 0.85 * layout.slots < rows * columns <= layout.slots <= MAX_TILE_PATCHES
        assert (across * columns) / (down * rows) == pytest.approx(width / height, rel=0.15)


def test_packing_loses_no_pixel_and_unpacking_puts_each_patch_back():
    layout = PatchLayout(66, 2)
    down, across, rows, columns = layout.tiling(80, 52)
    image = noise(2 * across * columns, 2 * down * rows)
    assert (down, across, rows * columns < layout.slots) == (2, 2, True)
    strip = layout.pack(image)
    patches = strip[:, :-2].reshape(2, -1, 2, 3).swapaxes(0, 1)
    grid = layout.unpack(patches, *image.size)
    assert np.array_equal(grid.swapaxes(1, 2).reshape(image.height, image.width, 3), image)
    assert strip[0, -1].tolist() == [rows, columns, 0]


def test_the_bytes_keep_a_token_as_well_as_two_bits_can():
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randn(2, 1, 64, generator=generator) + 0.5 * torch.randn(2, 50, 64, generator=generator)
    is_patch = torch.arange(50) < torch.tensor([[50], [45]])
    codes = patch_codes.encode(tokens, is_patch)
    assert torch.equal(codes, codes.to(torch.uint8).float())
    assert codes.shape[1] == patch_codes.code_width(50, 64) == 64 + 50 + 50 * 16
    assert (patch_codes.slot_count(914, 64), patch_codes.channel_count(914, 50)) == (50, 64)
    decoded, mask = patch_codes.decode(codes, 64)
    assert torch.equal(mask, is_patch)
    # Max (1960) gives 0.1188 for four even levels on a unit Gaussian.
    assert float((decoded - tokens)[mask].square().mean()) / 0.25 == pytest.approx(0.1188, abs=0.01)


@pytest.mark.parametrize("resolution", [PATCH_RESOLUTION, LARGE_FRAME_RESOLUTION])
def test_both_default_resolutions_take_under_100_kB_an_image(resolution):
    layout = PatchLayout(resolution, 14)
    assert patch_codes.code_width(layout.tiles * layout.slots, 384) < 100_000


@torch.no_grad()
@pytest.mark.parametrize("frame", [(72, 32), (16, 144), (48, 48)])
def test_a_packed_frame_gets_the_tokens_that_the_vit_gives_the_picture(vit, frame, monkeypatch):
    monkeypatch.setattr(patch_codes, "encode", lambda tokens, _: tokens)
    encoder, image = load_encoder(f"patches:48:{vit}"), noise(*frame)
    picture = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]
    states = vit_of(load_encoder(vit)).states((picture - encoder.mean) / encoder.std)
    expected = sum(F.layer_norm(states[depth][:, 1:], (32,)) for depth in (1, 2)) / 2
    torch.testing.assert_close(encoder(plain_view(image, encoder.preprocess)[None]), expected)
    if frame == (48, 48):
        torch.testing.assert_close(encoder(picture), expected)


@torch.no_grad()
def test_a_tile_depends_on_no_other_and_the_encoder_is_restored(vit, tmp_path, monkeypatch):
    encoder = load_encoder(f"patches:192:{vit}")
    restored = restore_encoder(store_encoder(encoder, tmp_path / "stored"), tmp_path / "stored")
    assert restored.feature_key() == encoder.feature_key()
    image = noise(272, 128)
    changed = image.copy()
    changed.paste((0, 0, 0), (200, 0, 272, 128))
    views = torch.stack([plain_view(each, encoder.preprocess) for each in (image, changed)])
    assert torch.equal(restored(views), encoder(views))

    monkeypatch.setattr(patch_codes, "encode", lambda tokens, _: tokens)
    before, after = (encoder.preprocess.layout.unpack(each.numpy(), 272, 128) for each in encoder(views))
    differs = np.abs(before - after).max(2) > 1e-5
    assert differs.shape == (16, 34)
    assert not differs[:, :17].any() and differs[:, 17:].all()
