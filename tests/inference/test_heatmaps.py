"""Heat maps against hand calculations, and a planted spot in each kind of encoder."""

import io
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import TIMM_VIT, VISION, save_model, tiny_siglip
from torch import nn

from vlssl import VlsslError
from vlssl.data.views import Preprocess, plain_view
from vlssl.features.encoder_choice import load_frozen
from vlssl.inference.classifier import Classifier
from vlssl.inference.heatmaps import drawing
from vlssl.inference.heatmaps.attribution import Trace
from vlssl.inference.heatmaps.frame import Grid, painted, seen_box
from vlssl.inference.heatmaps.heat_map import STRONG_DENSITY, heat_of
from vlssl.models import patch_codes
from vlssl.models.encoders import load_encoder
from vlssl.models.encoders.compact import compacted
from vlssl.models.encoders.from_module import UserEncoder
from vlssl.models.encoders.from_open_clip import OpenClipEncoder
from vlssl.models.frozen import differentiable
from vlssl.models.heads import LinearHead
from vlssl.models.probe_head import ProbeHead
from vlssl.models.task import MultiLabel

SQUASHED = Preprocess(32, None, (0.0, 0.0, 0.0), (1.0, 1.0, 1.0), "bilinear")
CROPPED = replace(SQUASHED, resize=32)
ORIENTATION = 0x0112  # EXIF's tag


def colour_encoder(preprocess=SQUASHED):
    """A CNN with 8 × 8 tokens. Its features are the image's mean red, green and blue, from 0 to 1."""
    patches = nn.Conv2d(3, 3, 4, 4, groups=3, bias=False)
    nn.init.constant_(patches.weight, 1 / 16)
    return UserEncoder("colours", patches, preprocess)


def colour_model(*encoders, gain=400.0, task=None):
    """The logit of "red" is `gain` times the mean red, and that of "blue" likewise."""
    encoders = encoders or [colour_encoder()]
    head = LinearHead(3 * len(encoders), 2)
    weight = gain * torch.tensor([[1.0, 0, 0], [0, 0, 1]]).repeat(1, len(encoders))
    head.load_state_dict({"weight": weight, "bias": torch.zeros(2)})
    return Classifier(encoders, head, ["red", "blue"], task=task)


def spotted(size=(64, 64), background="black", **boxes):
    """Each keyword is a colour, with the box in pixels that it fills."""
    image = Image.new("RGB", size, background)
    for colour, box in boxes.items():
        image.paste(colour, box)
    return image


def test_a_patchs_evidence_is_its_share_of_the_logit_above_the_average_patch():
    pixels = plain_view(spotted((32, 32), red=(20, 4, 24, 8)), SQUASHED)
    (grid,) = Trace(colour_encoder(), pixels).evidence(torch.tensor([[64.0, 0, 0]]))
    expected = np.full((8, 8), -1 / 64)
    expected[1, 5] += 1
    np.testing.assert_allclose(grid.cells, expected, atol=1e-6)


def test_a_crop_and_a_view_within_it():
    assert seen_box((400, 200), SQUASHED) == (0, 0, 1, 1)
    crop = seen_box((400, 200), replace(SQUASHED, resize=40))  # to 80 × 40, of which 32 × 32 are kept
    assert crop == pytest.approx((0.3, 0.1, 0.7, 0.9))
    middle = Grid(np.zeros((2, 2)), (0.25, 0.25, 0.75, 0.75)).within(crop)
    assert middle.box == pytest.approx((0.4, 0.3, 0.6, 0.7)) and middle.cell_area == pytest.approx(0.02)


def test_a_cell_is_painted_at_its_centre_and_keeps_its_sum():
    cells = np.zeros((5, 10))
    cells[2, 6] = 1
    values = painted([Grid(cells, (0.25, 0, 0.75, 0.5))], (100, 50))  # each cell is 5 × 5 pixels
    assert np.unravel_index(np.nanargmax(values), values.shape) == (12, 57)
    assert np.nansum(values) == pytest.approx(25, rel=1e-3)
    is_seen = np.zeros((50, 100), bool)
    is_seen[:25, 25:75] = True
    assert (np.isfinite(values) == is_seen).all()


def test_a_squashed_frame_is_stretched_back():
    heat_map = colour_model().heatmap(spotted((640, 160), red=(480, 20, 560, 40)))
    assert heat_map.label == "red" and heat_map.values.shape == (160, 640)
    assert heat_map.peak == pytest.approx((520 / 640, 30 / 160), abs=0.01)
    assert np.isfinite(heat_map.values).all() and not heat_map.to_dict()["cropped"]


def test_what_a_crop_hides_is_marked_unless_another_encoder_sees_it():
    image = spotted((256, 768), red=(32, 448, 64, 480))
    image.paste("red", (0, 0, 256, 200))  # far larger, and outside the middle third
    heat_map = colour_model(colour_encoder(CROPPED)).heatmap(image)
    assert heat_map.peak == pytest.approx((48 / 256, 464 / 768), abs=0.01)
    assert np.flatnonzero(np.isfinite(heat_map.values).all(1)).tolist() == list(range(256, 512))
    is_stripe = (np.asarray(heat_map.picture()) == drawing.STRIPE_COLOUR).all(2)
    assert is_stripe[:256].mean() == pytest.approx(drawing.STRIPE_SHARE, abs=0.03)
    assert not is_stripe[256:512].any() and heat_map.to_dict()["cropped"]

    both = colour_model(colour_encoder(CROPPED), colour_encoder()).heatmap(image)
    assert np.isfinite(both.values).all() and both.values[100].min() > 0


@pytest.mark.parametrize(
    ("orientation", "peak"), [(1, (3, 1)), (2, (13, 1)), (3, (13, 15)), (6, (15, 3)), (8, (1, 13))]
)
def test_a_rotated_photo_is_mapped_upright(orientation, peak, tmp_path):
    """The peak is in sixteenths. The photo is large enough to be shrunk as it is decoded."""
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    spotted((1600, 800), red=(200, 0, 400, 100)).save(tmp_path / "a.jpg", exif=exif)
    heat_map = colour_model().heatmap(tmp_path / "a.jpg")
    assert heat_map.image.size == ((512, 1024) if orientation > 4 else (1024, 512))
    assert heat_map.peak == pytest.approx(np.array(peak) / 16, abs=0.01)
    assert (
        heat_map.image.getpixel(tuple(np.multiply(heat_map.peak, heat_map.image.size).astype(int)))[0] > 200
    )


def test_each_class_has_its_own_place():
    image = spotted(red=(8, 8, 16, 16), blue=(40, 48, 48, 56))
    model = colour_model(task=MultiLabel((0.5, 0.5)))
    peaks = {heat_map.label: heat_map.peak for heat_map in model.heatmaps_of(image)}
    assert peaks["red"] == pytest.approx((12 / 64, 12 / 64), abs=0.01)
    assert peaks["blue"] == pytest.approx((44 / 64, 52 / 64), abs=0.01)
    assert model.heatmap(image, "blue").peak == peaks["blue"]


def test_weak_evidence_and_doubt_stay_faint():
    assert heat_of(np.array([-3, 0.2, np.nan]), 1.0) == pytest.approx([0, 0.2, np.nan], nan_ok=True)
    assert heat_of(np.array([2.0, 8.0]), 0.6) == pytest.approx([0.15, 0.6])

    # The spot adds a tenth of a logit, half of which sets "red" apart, from 1/64 of the frame.
    weak = colour_model(gain=6.4).heatmap(spotted((32, 32), red=(12, 12, 16, 16)))
    peak_of_gaussian = 1 / (2 * np.pi * 0.6**2)
    density = 0.05 * (64 * peak_of_gaussian - 1)
    assert weak.probability == pytest.approx(0.525, abs=1e-3)
    assert weak.values.max() == pytest.approx(0.525 * density / STRONG_DENSITY, rel=0.02)
    assert colour_model().heatmap(spotted(background="red")).values.max() < 1e-3


@pytest.mark.parametrize("colour", ["black", "grey", "white"])
def test_heat_shows_in_brightness_alone_even_on_glare(colour):
    heat = np.linspace(0, 1, 6, dtype=np.float32)[None]
    brightness = np.asarray(drawing.overlay(Image.new("RGB", (6, 1), colour), heat).convert("L"))[0]
    assert (np.diff(brightness.astype(int)) > 4).all()
    assert brightness[0] <= drawing.BRIGHTEST < brightness[-1] - 60


def _dinov2(folder):
    from transformers import Dinov2Config, Dinov2Model

    sizes = {key: value for key, value in VISION.items() if key != "intermediate_size"}
    return save_model(folder, Dinov2Model, Dinov2Config(**sizes | {"num_hidden_layers": 4, "patch_size": 4}))


def _timm(name, size, **options):
    return load_encoder(f"timm:{name}", weights="random", image_size=size, options=options)


def _open_clip(_):
    from open_clip.transformer import VisionTransformer

    return OpenClipEncoder("tiny", VisionTransformer(32, 8, 32, 2, 2, 2, output_dim=16), SQUASHED, {})


def _swin(folder):
    from transformers import SwinConfig, SwinModel

    config = SwinConfig(image_size=32, embed_dim=16, depths=[1, 1], num_heads=[2, 2], window_size=2)
    return load_encoder(save_model(folder, SwinModel, config))


ENCODERS = {
    "dinov2": lambda folder: load_encoder(_dinov2(folder)),
    "details": lambda folder: load_encoder(f"details:{_dinov2(folder)}"),
    "plain details": lambda folder: differentiable(load_frozen(f"details:{_dinov2(folder)}", "cpu")),
    "plain dinov2": lambda folder: differentiable(load_frozen(_dinov2(folder), "cpu")),
    "plain siglip": lambda folder: differentiable(load_frozen(tiny_siglip(folder), "cpu")),
    "small": lambda folder: compacted(load_encoder(_dinov2(folder))),
    "timm": lambda _: _timm("vit_tiny_patch16_224", 16, **TIMM_VIT["options"]),
    "mean of tokens": lambda _: _timm("vit_tiny_patch16_224", 16, **TIMM_VIT["options"], global_pool="avg"),
    "convnext": lambda _: _timm("test_convnext", 128),
    "swin": _swin,
    "open_clip": _open_clip,
    "no tokens": lambda _: UserEncoder("mlp", nn.Sequential(nn.Flatten(), nn.Linear(3072, 64)), SQUASHED),
}


@pytest.mark.parametrize("kind", [*ENCODERS, "vit", "siglip", "text_model"])
def test_every_kind_of_encoder_shows_a_planted_spot(kind, request, tmp_path):
    torch.manual_seed(0)
    encoder = ENCODERS[kind](tmp_path) if kind in ENCODERS else load_encoder(request.getfixturevalue(kind))
    encoder.preprocess = replace(encoder.preprocess, resize=None)
    for box in ((32, 16, 48, 32), (0, 32, 16, 48)):  # no turn or flip takes either to itself
        plain, image = spotted(background="blue"), spotted(background="blue", red=box)
        with torch.no_grad():
            features = encoder(torch.stack([plain_view(each, encoder.preprocess) for each in (image, plain)]))
        traced = Trace(encoder, plain_view(image, encoder.preprocess)).features
        torch.testing.assert_close(traced, features[:1], atol=1e-4, rtol=1e-4)

        head = LinearHead(encoder.width, 2)
        change = (features[0] - features[1]) / (features[0] - features[1]).square().sum()
        head.load_state_dict({"weight": torch.stack([change, -change]), "bias": torch.zeros(2)})
        with torch.inference_mode():
            x, y = Classifier([encoder], head, ["spot", "none"]).heatmap(image, "spot").peak
        assert box[0] < 64 * x < box[2] and box[1] < 64 * y < box[3]
    assert all(parameter.grad is None for parameter in encoder.parameters())


@pytest.mark.parametrize(
    ("size", "box"), [((480, 240), (380, 20, 424, 64)), ((200, 500), (20, 400, 64, 444))]
)
@pytest.mark.parametrize("resolution", [64, 184])
def test_the_patch_model_shows_a_spot_in_any_tile(resolution, size, box, tmp_path):
    """At the higher resolution a frame has six tiles. The whole-image encoder crops the spot away."""
    encoder = load_encoder(f"patches:{resolution}:{_dinov2(tmp_path)}")
    assert encoder.preprocess.layout.tiles == (6 if resolution == 184 else 1)
    head = ProbeHead([3], [1], 2, patches={"channels": 32, "n_classes": 2, "top": 1})
    with torch.no_grad():
        views = [plain_view(spotted(size, colour), encoder.preprocess) for colour in ("red", "blue")]
        red, blue = patch_codes.decode(encoder(torch.stack(views)), 32)[0][:, 0]
    head.patches.whitening.projection.copy_(torch.eye(32))
    head.patches.detectors[:, 0] = nn.functional.normalize(red - blue, dim=0)
    head.patches.slope[0] = 30
    model = Classifier([colour_encoder(CROPPED), encoder], head, ["spot", "none"])
    image = spotted(size, "blue", red=box)
    heat_map = model.heatmap(image)
    x, y = np.multiply(heat_map.peak, size)
    assert box[0] < x < box[2] and box[1] < y < box[3]
    assert heat_map.label == "spot" and np.isfinite(heat_map.values).all()
    assert model.heatmap(spotted(size, "blue"), "none").peak is None


class WithSink(nn.Module):
    """A ViT of one block over 8 × 8 patches, all of which attend to the first if `pull` is high."""

    def __init__(self, pull):
        super().__init__()
        self.patches = colour_encoder().net
        self.blocks = nn.ModuleList([nn.ModuleDict({"attn": nn.Identity(), "mlp": nn.Identity()})])
        self.keys = torch.zeros(1, 1, 64, 1)
        self.keys[0, 0, 0] = pull

    def forward(self, pixels):
        tokens = nn.functional.layer_norm(self.patches(pixels).flatten(2).mT, (3,))[:, None]
        attended = nn.functional.scaled_dot_product_attention(torch.ones_like(self.keys), self.keys, tokens)
        return attended[:, 0].mean(1)


@pytest.mark.parametrize(("pull", "peak"), [(1.0, (1, 1)), (3.0, (11, 11))])
def test_an_attention_sink_is_left_out(pull, peak):
    """The first patch draws 2.6 or 15 times an even share of the attention."""
    image = spotted((32, 32), red=(20, 20, 24, 24))
    image.paste("red", (0, 0, 4, 4))
    heat_map = colour_model(UserEncoder("sink", WithSink(pull), SQUASHED)).heatmap(image)
    assert heat_map.peak == pytest.approx(np.array(peak) / 16, abs=0.01)


def test_another_thread_can_use_the_encoder_meanwhile():
    encoder, results = colour_encoder(), []
    pixels = plain_view(spotted(red=(8, 8, 16, 16)), SQUASHED)

    def meanwhile(*_):
        hook.remove()
        thread = threading.Thread(target=lambda: results.append(encoder(pixels[None])))
        thread.start()
        thread.join()

    encoder.requires_grad_(False)
    hook = encoder.net.register_forward_pre_hook(meanwhile)
    Trace(encoder, pixels)
    assert not results[0].requires_grad


def test_refusals(tmp_path):
    model = colour_model()
    with pytest.raises(VlsslError, match=r"no class 'rde'.*red"):
        model.heatmap(spotted(), "rde")
    with pytest.raises(VlsslError, match="takes one image"):
        model.heatmap([spotted(), spotted()])
    with pytest.raises(VlsslError, match=r"gone\.png: no such file"):
        model.heatmap(tmp_path / "gone.png")
    spotted(red=(8, 8, 16, 16)).save(file := io.BytesIO(), "PNG")
    assert model.heatmap(file.getvalue()).peak == model.heatmap(np.asarray(Image.open(file))).peak
