import numpy as np
import torch

from vlssl.data.collection import ImageSet
from vlssl.data.pixel_cache import PixelCache
from vlssl.data.stores import Files
from vlssl.data.view_makers import PixelViewMaker, View
from vlssl.data.views import Augment, Preprocess


def images_of(folder):
    return ImageSet.of(Files(sorted(folder.glob("train/*/*"))))


def test_views_from_memory_are_those_from_the_files(colour_photos):
    images, preprocess = images_of(colour_photos), Preprocess(32, 32, (0.5,) * 3, (0.5,) * 3, "bilinear")
    from_files = PixelViewMaker(images, preprocess, Augment())
    from_memory = PixelViewMaker(images, preprocess, Augment(), cache=PixelCache())
    for seed in range(200):  # some have neither a shift nor a flip, and Cutout must not reach the kept image
        views = [View(strong=True), View()]
        made = [viewer(0, views, np.random.default_rng(seed)) for viewer in (from_files, from_memory)]
        torch.testing.assert_close(*made)


def test_images_are_kept_until_the_budget_is_full(colour_photos):
    preprocess = Preprocess(32, 32, (0.5,) * 3, (0.5,) * 3, "bilinear")
    cache = PixelCache(budget=2 * 32 * 32 * 4)
    maker = PixelViewMaker(images_of(colour_photos), preprocess, Augment(), cache=cache)
    first = [maker.decode(index) for index in range(4)]
    assert [maker.decode(index) is first[index] for index in range(4)] == [True, True, False, False]
    cache.use_for("another pool")
    assert maker.decode(0) is not first[0]
