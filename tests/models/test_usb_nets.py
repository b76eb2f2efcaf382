"""USB's wide ResNets, against the features that its own code gave for the same weights, and its files."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from usb_weights import pixels, wrn_weights

from vlssl import VlsslError
from vlssl.models.encoders import library_of, load_encoder, restore_encoder, store_encoder
from vlssl.models.encoders.request import Request
from vlssl.models.encoders.wide_resnet import initialise_head

# Eight evenly spaced features of each image, from USB's commit 1ef4cbe.
REFERENCE = json.loads((Path(__file__).parents[1] / "fixtures" / "usb_wrn.json").read_text())


def checkpoint(path, name, prefix="module."):
    """As USB's trainer saves it."""
    model = {f"{prefix}{key}": tensor for key, tensor in wrn_weights(name).items()}
    torch.save({"model": model, "it": 7, "best_eval_acc": np.float64(0.5)}, path)
    return str(path)


def assert_gives_usbs_features(encoder, name, mode):
    features = encoder.train(mode == "train")(pixels(REFERENCE[name]["size"]))
    expected = torch.tensor(REFERENCE[name][mode])
    torch.testing.assert_close(features[:, :: encoder.width // 8], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", REFERENCE)
def test_usbs_weights_give_usbs_features(tmp_path, name):
    encoder = load_encoder(name, weights=checkpoint(tmp_path / "w.pth", name), image_size=8)
    assert_gives_usbs_features(encoder, name, "eval")
    assert_gives_usbs_features(encoder, name, "train")


def test_the_network_inside_a_method_loads_and_is_stored_as_usbs(tmp_path):
    encoder = load_encoder("wrn_28_2", weights=checkpoint(tmp_path / "w.pth", "wrn_28_2", "module.backbone."))
    entry = store_encoder(encoder, tmp_path / "stored")
    assert_gives_usbs_features(restore_encoder(entry, tmp_path / "stored"), "wrn_28_2", "eval")


def test_the_papers_network_refuses_usbs_weights(tmp_path):
    with pytest.raises(VlsslError, match="does not fit this encoder"):
        load_encoder("wrn-28-2", weights=checkpoint(tmp_path / "w.pth", "wrn_28_2"))


@pytest.mark.parametrize("name", ["wrn_28-2", "wrn_var_28_2", "me/wrn_28_2"])
def test_a_similar_name_is_left_to_the_hub(name):
    assert library_of(name) == "transformers"


@pytest.mark.parametrize(("name", "is_xavier"), [("wrn_28_2", True), ("wrn-28-2", False), ("timm:x", False)])
def test_only_usbs_networks_start_their_head_from_xaviers_normal(name, is_xavier):
    torch.manual_seed(0)
    initialise_head(head := nn.Linear(128, 100), name)
    assert (head.weight.std().item() == pytest.approx((2 / 228) ** 0.5, rel=0.05)) == is_xavier
    assert head.bias.any() != is_xavier


def test_another_normalisation_is_used_and_stored(tmp_path):
    weights = checkpoint(tmp_path / "w.pth", "wrn_28_2")
    usual = load_encoder("wrn_28_2", weights=weights)
    other = load_encoder("wrn_28_2", weights=weights, mean=[0, 0, 0], std=[0.5, 0.5, 0.5])
    restored = restore_encoder(store_encoder(other, tmp_path / "stored"), tmp_path / "stored")
    for encoder in (other, restored):
        torch.testing.assert_close(encoder(2 * pixels(8) - 255), usual(pixels(8)), atol=1e-4, rtol=1e-4)


def test_weights_at_an_address_are_fetched_once_into_pytorchs_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    checkpoint(tmp_path / "w.pth", "wrn_28_2")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            load_encoder("wrn_28_2", weights=f"{address}/w.pth")
            (tmp_path / "w.pth").unlink()
            again = load_encoder("wrn_28_2", weights=f"{address}/w.pth")
            with pytest.raises(VlsslError, match=r"weights at .*absent.pth: HTTP Error 404.*encoder.weights"):
                load_encoder("wrn_28_2", weights=f"{address}/absent.pth")
        finally:
            server.shutdown()
    assert_gives_usbs_features(again, "wrn_28_2", "eval")
    assert [file.name for file in (tmp_path / "torch/hub/checkpoints").iterdir()] == ["w.pth"]


def test_two_addresses_that_end_in_the_same_name_give_their_own_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    fetched = []

    def download(address, file):
        fetched.append(address)
        Path(file).write_text(address)

    monkeypatch.setattr(torch.hub, "download_url_to_file", download)
    addresses = [f"https://weights.invalid/{owner}/model.safetensors" for owner in "ab"]
    for address in addresses * 2:
        assert Request("wrn_28_2", address, None, 0.0, {}).weights_file.read_text() == address
    assert fetched == addresses

    (tmp_path / "torch/hub/checkpoints/usb.pth").write_text("fetched by USB")
    request = Request("wrn_28_2", "https://weights.invalid/usb.pth", None, 0.0, {})
    assert request.weights_file.read_text() == "fetched by USB"
