import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import TIMM_VIT

from vlssl import VlsslError
from vlssl.data.batches import Stream, generator
from vlssl.data.collection import DIGEST, ImageSet
from vlssl.data.stores import Files
from vlssl.data.view_makers import PixelViewMaker, View
from vlssl.data.views import Augment, plain_view
from vlssl.features import progress
from vlssl.features.cache import FeatureCache
from vlssl.features.cached_views import CachedNetwork, ViewCache
from vlssl.features.extractor import CacheUse, FeatureExtractor
from vlssl.inference.scoring import features_and_logits
from vlssl.models.encoders import load_encoder, restore_encoder, store_encoder
from vlssl.models.heads import LinearHead
from vlssl.models.network import Network
from vlssl.readers.checks import check

# Writes a hundred files of its own while it reads those of the other process, and dies without cleaning up.
WRITER = """
import os, sys
import numpy as np
from vlssl.features import cache
cache.SAVE_SECONDS = 0
store, everything = cache.FeatureCache("shared", 1), np.array([f"{n:032}" for n in range(150)], "S32")
print(flush=True), input()
for n in range(int(sys.argv[1]), int(sys.argv[1]) + 100):
    store.add(everything[n : n + 1], np.array([[n]], np.float32))
    if n % 10 == 0:
        rows, known = store.look_up(everything)
        assert known[n] and (rows[known, 0] == np.flatnonzero(known)).all()
os._exit(0)
"""


def images_in(folder):
    return ImageSet.of(Files(sorted(folder.rglob("*.png"))))


def embed_all(encoders, images):
    return FeatureExtractor.of(encoders).extract(images).complete().arrays


def embed(encoder, images):
    return embed_all([encoder], images)[0]


def cached(encoders, images):
    return FeatureExtractor.of(encoders).is_cached(images)


def directly(encoder, images):
    views = [plain_view(images.open(index), encoder.preprocess) for index in range(len(images))]
    return encoder(torch.stack(views)).detach().numpy()


def test_features_are_the_encoders_own_whether_new_or_cached(photos, vit, embedded):
    encoder, images = load_encoder(vit), images_in(photos)
    embed(encoder, images.subset([20, 3, 11]))
    mixed = embed(encoder, images)
    np.testing.assert_allclose(mixed, directly(encoder, images), atol=1e-5)
    assert np.array_equal(embed(encoder, images), mixed)
    assert len(embedded) == len(images)
    assert embed(encoder, images.subset([])).shape == (0, encoder.width)


def test_the_key_is_the_content(photos, vit, embedded, tmp_path):
    encoder = load_encoder(vit)
    first = sorted(photos.rglob("*.png"))[0]
    shutil.copy(first, photos / "twin.png")
    embed(encoder, images_in(photos))
    assert len(embedded) == 27
    Image.new("RGB", (9, 9), "white").save(first)
    embed(encoder, images_in(photos.rename(tmp_path / "moved")))
    assert len(embedded) == 28


def test_other_weights_or_sizes_have_other_features(photos, vit, embedded):
    images, changed = images_in(photos).subset([0, 1]), load_encoder(vit)
    next(changed.parameters()).data += 0.1
    for encoder in (load_encoder(vit), changed, load_encoder(vit, image_size=16)):
        np.testing.assert_allclose(embed(encoder, images), directly(encoder, images), atol=1e-5)
    assert len(embedded) == 6


def test_each_encoder_embeds_only_what_it_lacks(photos, vit, siglip, embedded):
    encoders, images = [load_encoder(vit), load_encoder(siglip)], images_in(photos)
    embed(encoders[0], images.subset(range(0, 27, 3)))
    assert not cached(encoders, images).any()
    for encoder, features in zip(encoders, embed_all(encoders, images), strict=True):
        np.testing.assert_allclose(features, directly(encoder, images), atol=1e-5)
    assert (embedded.count(vit), embedded.count(siglip)) == (27, 27)


def test_an_interrupted_run_keeps_its_work(photos, vit, monkeypatch):
    encoder, images, threads = load_encoder(vit), images_in(photos), torch.get_num_threads()
    batches = []

    def press_ctrl_c(self, count):
        batches.append(count)
        if len(batches) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(progress.WaitEstimate, "advance", press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        embed(encoder, images)
    assert np.flatnonzero(cached([encoder], images)).tolist() == list(range(sum(batches)))
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:900] + b"?" + b[901:]]
)
def test_a_damaged_file_is_embedded_again(photos, vit, embedded, damage):
    encoder, images = load_encoder(vit), images_in(photos)
    right = embed(encoder, images)
    for file in FeatureCache(encoder.feature_key(), encoder.width).folder.iterdir():
        file.write_bytes(damage(file.read_bytes()))
    assert np.array_equal(embed(encoder, images), right)
    assert np.array_equal(embed(encoder, images), right)
    assert len(embedded) == 2 * len(images)


def test_a_cache_that_cannot_be_written_costs_one_warning(photos, vit, tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VLSSL_CACHE", str(tmp_path / "file"))
    monkeypatch.setattr("vlssl.features.cache.SAVE_SECONDS", 0)
    encoder, images = load_encoder(vit), images_in(photos)
    np.testing.assert_allclose(embed(encoder, images), directly(encoder, images), atol=1e-5)
    assert capsys.readouterr().err.count("VLSSL_CACHE") == 1


def test_features_that_are_not_finite_are_never_kept(photos, vit):
    encoder, images = load_encoder(vit), images_in(photos)
    next(encoder.parameters()).data.fill_(float("nan"))
    with pytest.raises(VlsslError, match="not finite"):
        embed(encoder, images)
    assert not cached([encoder], images).any()


def test_two_processes_share_the_cache():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, start], **pipes) for start in ("0", "50")]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
        assert writer.returncode == 0
    rows, known = FeatureCache("shared", 1).look_up(np.array([f"{n:032}" for n in range(151)], DIGEST))
    assert known.tolist() == [True] * 150 + [False]
    assert rows[:150, 0].tolist() == list(range(150))


def test_a_long_wait_is_estimated_once_with_ways_to_shorten_it(monkeypatch, capsys):
    clock = iter(range(0, 100, 2))
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    wait = progress.WaitEstimate(1208, 5, on_cpu=True, fast=False)
    for _ in range(5):
        wait.advance(4)
    said = capsys.readouterr().out
    assert said.count("At 2.0 images a second, that takes about 10 minutes.") == 1
    assert "the other 5 are in the cache" in said and "--fast, --max-pool" in said
    assert [progress.duration(s) for s in (0.2, 45, 9000)] == ["1 second", "45 seconds", "2.5 hours"]


@torch.no_grad()
def test_views_follow_an_images_place_and_are_embedded_again_only_if_damaged(photos, vit, tmp_path, capsys):
    encoder, images = load_encoder(vit), images_in(photos).subset([4, 4, 9])
    table = ViewCache(encoder, 2, Augment()).view_maker(images, None).table
    for image in range(3):
        pixels, rng = PixelViewMaker(images, encoder.preprocess, Augment()), generator(0, Stream.CACHE, image)
        views = [view for _ in range(2) for view in pixels(image, [View(), View(strong=True)], rng)]
        np.testing.assert_allclose(table[image], encoder(torch.stack(views)), atol=1e-5)
    assert np.array_equal(ViewCache(encoder, 2, Augment()).view_maker(images, None).table, table)
    assert capsys.readouterr().out.count("Embedding 12 views") == 1
    (file,) = (tmp_path / "vlssl-cache").rglob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-9])
    assert np.array_equal(ViewCache(encoder, 2, Augment()).view_maker(images, None).table, table)
    assert "Embedding 12 views" in capsys.readouterr().out


def test_scoring_on_cached_features_does_not_hash_the_weights_each_time(photos, vit, monkeypatch):
    encoder, images = load_encoder(vit), images_in(photos).subset([4, 9])
    model = Network([encoder], LinearHead(encoder.width, 2), ["a", "b"])
    network = CachedNetwork(model, ViewCache(encoder, 1, Augment()))
    features_and_logits(network, images)
    monkeypatch.setattr(encoder, "identity", lambda: pytest.fail("The weights were hashed again."))
    features, _ = features_and_logits(network, images)
    np.testing.assert_allclose(features, directly(encoder, images), atol=1e-5)


def test_an_image_that_changes_is_never_stored_under_its_old_key(photos, vit, embedded):
    encoder, images = load_encoder(vit), check(images_in(photos))[0]
    file, right = images.path(3), directly(encoder, images)
    before = file.read_bytes()
    Image.new("RGB", (9, 9), "white").save(file)
    with pytest.raises(VlsslError, match=rf"{file.name} \(changed"):
        embed(encoder, images)
    with pytest.raises(VlsslError, match=rf"{file.name}: changed"):
        ViewCache(encoder, 1, Augment()).view_maker(images, None)
    file.write_bytes(before)
    np.testing.assert_allclose(embed(encoder, images), right, atol=1e-5)
    assert len(embedded) == len(images)


@pytest.mark.parametrize("change", [{"num_heads": 4}, {"act_layer": "relu"}, {"hidden_act": "relu"}])
def test_the_same_weights_in_another_architecture_have_other_features(photos, vit, tmp_path, change):
    if "hidden_act" in change:
        config = shutil.copytree(vit, tmp_path / "other") / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | change))
        first, second = load_encoder(vit), load_encoder(str(config.parent))
    else:
        first, second = (
            load_encoder(**TIMM_VIT | {"options": TIMM_VIT["options"] | c}) for c in ({}, change)
        )
        second.load_state_dict(first.state_dict())
    assert first.identity() == second.identity()
    images = images_in(photos).subset([0, 1])
    assert not np.array_equal(embed(first, images), embed(second, images))
    np.testing.assert_allclose(embed(second, images), directly(second, images), atol=1e-5)


def test_a_saved_encoder_finds_its_features_again(vit, siglip, text_model, tmp_path):
    for number, request in enumerate([{"name": vit}, {"name": siglip}, {"name": text_model}, TIMM_VIT]):
        encoder, folder = load_encoder(**request, drop_path=0.1), tmp_path / str(number)
        entry = json.loads(json.dumps(store_encoder(encoder, folder)))
        assert restore_encoder(entry, folder).feature_key() == encoder.feature_key()


def test_a_lost_image_is_a_failure_and_its_copy_is_still_embedded(photos, vit):
    first = min(photos.rglob("*.png"))
    copy = shutil.copy(first, photos / "copy.png")
    encoder, images = load_encoder(vit), check(ImageSet.of(Files([first, copy])))[0]
    first.unlink()
    extraction = FeatureExtractor.of([encoder]).extract(images)
    assert extraction.readable.tolist() == [False, True] and extraction.lost[0].path == str(first)
    np.testing.assert_allclose(
        extraction.features.arrays[0][1:], directly(encoder, images.subset([1])), atol=1e-5
    )


@pytest.mark.parametrize(("use", "count"), [(CacheUse.READ, 20), (CacheUse.NONE, 27)])
def test_the_cache_is_written_only_when_asked(photos, vit, embedded, use, count):
    extractor, images = FeatureExtractor.of([load_encoder(vit)]), images_in(photos)
    extractor.extract(images.subset(range(7)))
    embedded.clear()
    extractor.extract(images, cache=use)
    assert len(embedded) == count and extractor.is_cached(images).sum() == 7


def test_a_large_photo_has_the_features_that_the_whole_network_sees(vit, tmp_path):
    """The photo is reduced while it is decoded, to suit the most demanding encoder."""
    noise = np.random.default_rng(0).integers(256, size=(1100, 1100, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "large.png")
    encoders, images = [load_encoder(vit), load_encoder(vit, image_size=256)], images_in(tmp_path)
    alone = embed(encoders[0], images)
    together = embed_all(encoders, images)
    network = Network(encoders, LinearHead(2 * encoders[0].width, 2), "ab")
    np.testing.assert_allclose(np.hstack(together), features_and_logits(network, images)[0], atol=1e-5)
    assert not np.array_equal(alone, together[0])
