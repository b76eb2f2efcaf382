"""Long tails, outsiders, wrong labels and USB's splits."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tiny import tiny_recipe

from vlssl import VlsslError, report
from vlssl.data.collection import Data, ImageSet, Skipped
from vlssl.data.corruptions import OUTSIDE, long_tail, thirds
from vlssl.data.stores import Memory
from vlssl.data.view_makers import View
from vlssl.project.saved_model import model_data, open_saved_model
from vlssl.readers.reading import read_data
from vlssl.readers.usb_indices import read_indices
from vlssl.training import build
from vlssl.training.hidden_labels import make_split
from vlssl.training.metrics import read_metrics
from vlssl.training.recipe import read_recipe
from vlssl.training.run import announce, train


def images(name, each):
    contents = [f"{name}{number}".encode() for number in range(5 * each)]
    return ImageSet.of(Memory(contents, name), np.arange(5 * each) % 5)


DATA = Data(list("abcde"), {}, images("train", 100), images("val", 2), images("test", 3))


def split(*overrides, data=DATA):
    recipe = tiny_recipe(
        "unread", "unwritten", *(o if o.startswith("seed") else f"data.{o}" for o in overrides)
    )
    return make_split(recipe.data, recipe.seed, data)


def counts(made):
    """Of the given labels, and of the hidden ones that have a class."""
    labels, size = made.data.train.labels, len(made.data.classes)
    hidden = made.truth[(labels < 0) & (made.truth >= 0)]
    return [np.bincount(own, minlength=size).tolist() for own in (labels[labels >= 0], hidden)]


def test_the_tail_has_the_counts_of_cifar10_lt():
    assert long_tail(1500, 10, 100).tolist() == [1500, 899, 539, 323, 193, 116, 69, 41, 25, 15]
    assert long_tail(3000, 10, -100).tolist() == [30, 50, 83, 139, 232, 387, 646, 1078, 1798, 3000]


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        ([], [84, 92, 96, 98, 99]),
        (["pool_imbalance=same"], [84, 42, 21, 10, 5]),
        (["pool_imbalance=uniform"], [84] * 5),
        (["pool_imbalance=reversed"], [6, 12, 24, 49, 99]),
        (["pool_imbalance=-16", "pool_per_class=32"], [2, 4, 8, 16, 32]),
        (["pool_per_class=7"], [7] * 5),
    ],
)
def test_labels_and_pool_fall_off(pool, expected):
    made = split("labels_per_class=16", "label_imbalance=16", *pool)
    assert counts(made) == [[16, 8, 4, 2, 1], expected]
    names = [made.data.train.name(i) for i in range(len(made.truth))]
    assert [int(name.partition("/")[2]) % 5 for name in names] == made.truth.tolist()
    assert names == [made.whole.name(row) for row in made.rows]
    assert len(made.data.test) == 15 and (made.whole.labels == -1).all()


@pytest.mark.parametrize(
    ("share", "inside", "outside"),
    [("null", 294, 200), (0, 294, 0), (0.25, 294, 98), (0.8, 50, 200), (1, 0, 200)],
)
def test_outsiders_have_their_share_and_no_class(share, inside, outside):
    made = split("outside_classes=[B, d]", f"outside_share={share}")
    assert made.data.classes == ["a", "c", "e"]
    assert (sum(counts(made)[1]), (made.truth == OUTSIDE).sum()) == (inside, outside)
    assert counts(made)[0] == [2, 2, 2] and made.data.train.labels.min() == -1
    assert made.data.test.labels.tolist() == [0, 1, 2] * 3 and made.data.test.name(1) == "test/2"


def test_outsiders_come_from_the_last_classes_or_another_source(put):
    made = split("outside_classes=2", f"outside={put('x/1.png', 'y/2.png')}")
    assert made.data.classes == ["a", "b", "c"] and (made.truth == OUTSIDE).sum() == 202


def test_noise_changes_exactly_its_share_of_the_given_labels():
    clean = split("labels_per_class=20")
    for errors, shifts in (("any", {1, 2, 3, 4}), ("next", {1})):
        made = split("labels_per_class=20", "label_noise=0.3", f"label_errors={errors}")
        assert np.array_equal(made.labelled, clean.labelled) and np.array_equal(made.truth, clean.truth)
        moved = (made.data.train.labels - made.truth)[made.labelled] % 5
        assert (np.count_nonzero(moved), set(moved) - {0}) == (30, shifts)


def test_the_split_seed_alone_makes_every_draw():
    def drawn(*seeds):
        hard = ["pool_per_class=9", "outside_classes=1", "outside_share=0.2", "label_noise=0.5"]
        return split(*hard, *seeds).data.fingerprint()

    assert drawn("seed=1") == drawn("seed=2", "split_seed=1") != drawn("seed=2")


def test_usbs_files_give_its_split(tmp_path):
    np.save(tmp_path / "lb_labels5_1_seed3_idx.npy", [10, 6, 497, 3, 4])
    np.save(tmp_path / "ulb_labels5_1_seed3_idx.npy", [0, 5, 1])
    files = [f"{k}labelled_indices={tmp_path}/{k[:1]}lb_labels5_1_seed{{seed}}_idx.npy" for k in ("", "un")]
    made = split("seed=3", files[0])
    assert {made.data.train.name(i) for i in made.labelled} == {f"train/{i}" for i in (10, 6, 497, 3, 4)}
    assert counts(made) == [[1] * 5, [99] * 5]
    assert counts(split("seed=3", *files)) == [[1] * 5, [2, 1, 0, 0, 0]]
    with pytest.raises(VlsslError, match="another order"):
        split(
            "seed=3", *files, data=replace(DATA, train=DATA.train.subset([0, 5, 2, 3, 4, 1, *range(6, 500)]))
        )
    with pytest.raises(VlsslError, match=r"x\.png was skipped"):
        split("seed=3", *files, data=replace(DATA, skipped=[Skipped("x.png", "empty")]))
    with pytest.raises(VlsslError, match=r"seed4_idx\.npy: No such file"):
        split("seed=4", *files)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ([500], "index 500"),
        ([-1], "index -1"),
        ([0.5], "whole numbers"),
        ([[1]], "one row"),
        ([{}], "no array"),
    ],
)
def test_other_arrays_are_refused(tmp_path, array, message):
    np.save(tmp_path / "i.npy", np.array(array))
    with pytest.raises(VlsslError, match=message):
        read_indices(tmp_path / "i.npy", DATA)


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 150), st.binary(max_size=3))
def test_a_damaged_file_gives_a_mask_or_our_error(tmp_path, place, patch):
    np.save(file := io.BytesIO(), [1, 2, 3])
    (tmp_path / "i.npy").write_bytes(file.getvalue()[:place] + patch + file.getvalue()[place + 1 :])
    try:
        assert read_indices(tmp_path / "i.npy", DATA).sum() <= 3
    except VlsslError as error:
        assert "i.npy" in str(error)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["label_imbalance=3"], "leaves the last class no label"),
        (["label_share=0.5", "label_imbalance=3"], "label_imbalance has no effect"),
        (
            ["pool_per_class=99"],
            "99 unlabelled images of 'a', and there are 98. Set data.pool_per_class to 98",
        ),
        (["pool_imbalance=0.1"], "ratio of 1 or more"),
        (["pool_imbalance=reverse"], "'same', 'uniform' or 'reversed'"),
        (["outside_share=0.5"], "outside_share has no effect"),
        (["outside_classes=4"], "must leave two"),
        (["outside_classes=[zebra]"], "'zebra'"),
        (["outside_classes=1", "pool_per_class=75", "outside_share=0.5"], "make only 25.0%"),
        (["label_errors=next"], "label_noise is 0"),
        (["unlabelled_indices=u.npy"], "needs data.labelled_indices"),
    ],
)
def test_impossible_tasks_are_refused(overrides, message):
    with pytest.raises(VlsslError, match=message):
        split(*overrides)


def test_a_pool_of_unknown_classes_cannot_be_given_a_tail():
    partly = replace(DATA, train=DATA.train.with_labels([*DATA.train.labels[:-1], -1]))
    with pytest.raises(VlsslError, match="need every image's class"):
        split("pool_imbalance=uniform", data=partly)


def test_thirds_follow_the_labels_and_not_the_order():
    labels = np.repeat(range(4), [1, 9, 3, 2])
    assert thirds(labels, list("abcd")) == {"head": ["b"], "middle": ["c", "d"], "tail": ["a"]}
    assert thirds(np.arange(4), list("abcd")) == {}


def test_a_hard_run_reports_its_thirds_and_outsiders_and_can_be_found_again(colour_photos, tmp_path, capsys):
    hard = ["label_imbalance=2", "pool_imbalance=reversed", "outside_classes=1", "label_noise=0.3"]
    overrides = [*(f"data.{key}" for key in hard), "method.name=fixmatch", "method.threshold=0"]
    recipe = tiny_recipe(colour_photos, tmp_path / "run", *overrides, "train.steps=5", "train.batch_size=21")
    result = train(recipe)
    # 2 + 1 labels, 3 + 7 hidden ones and 8 outsiders: each batch is the whole pool.
    assert [row["selected_outside"] for row in read_metrics(result.folder)] == [
        pytest.approx(8 / 18, 1e-5)
    ] * 5
    recall = result.summary.test.recall
    assert result.summary.recall_by_third() == {"head": recall["blue"], "tail": recall["green"]}
    announce(result)
    assert f"head {recall['blue']:.1%}, tail {recall['green']:.1%}" in capsys.readouterr().out
    page = report(result.folder).read_text(encoding="utf-8")
    assert f"head {recall['blue']:.1%}, tail {recall['green']:.1%}." in page and "share of those used" in page
    assert model_data(open_saved_model(result.folder)).fingerprint() == result.split.data.fingerprint()
    assert read_recipe(result.folder / "recipe.yaml") == recipe


def test_every_split_shares_one_cache_of_views(colour_photos, tmp_path):
    def features(*overrides):
        cached = ["encoder.tune=frozen", "encoder.cached_views=1"]
        recipe = tiny_recipe(colour_photos, tmp_path, *cached, *overrides)
        made = make_split(recipe.data, 0, read_data(colour_photos))
        viewer = build.build_trainer(
            recipe, made, tmp_path, torch.device("cpu"), False, None
        ).batches.view_maker
        pool, rng = made.data.train, np.random.default_rng(0)
        return {pool.name(i): viewer(i, [View(strong=True)], rng)[0].tolist() for i in range(len(pool))}

    whole, thin = features(), features("data.pool_per_class=2")
    assert len(thin) == 12 and all(whole[name] == row for name, row in thin.items())


def test_a_student_that_goes_on_from_its_teacher_loads_its_encoder_once(colour_photos, tmp_path, monkeypatch):
    loads, load = [], build.load_encoder
    monkeypatch.setattr(build, "load_encoder", lambda *a, **k: loads.append(a) or load(*a, **k))
    train(tiny_recipe(colour_photos, tmp_path / "run", "teacher.student=teacher", "train.steps=1"))
    assert len(loads) == 2  # the other is for the teacher's own run
