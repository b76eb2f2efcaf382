import itertools
import math

import pytest
from tiny import tiny_recipe

from vlssl import VlsslError, load
from vlssl.training.metrics import read_metrics
from vlssl.training.run import train

pytestmark = pytest.mark.usefixtures("common_cache")
STRONG = {"fixmatch", "flexmatch", "freematch", "softmatch", "dash", "soc"}
TEACHERS = {
    None: [],
    "supervised": ["teacher.kind=supervised"],
    "synthetic": ["teacher.kind=synthetic", "teacher.accuracy=0.7"],
}
# tests/methods/test_shipped.py has the other methods, each with all that it allows at once.
PAPERS = [*sorted(STRONG), "supervised", "pi_model", "pseudo_label", "pepl"]


@pytest.mark.parametrize(
    ("method", "guidance", "edits", "teacher"), list(itertools.product(PAPERS, [0, 1], [0, 1], TEACHERS))
)
def test_every_allowed_combination_trains(
    colour_photos, text_model, tmp_path, method, guidance, edits, teacher
):
    overrides = [f"method.name={method}", "train.steps=3", *TEACHERS[teacher]]
    overrides += guidance * ["guidance=on", f"text.model={text_model}"] + edits * ["token_edits=on"]
    if method in ("fixmatch", "pseudo_label"):
        overrides.append("method.threshold=0.34")
    if method == "dash":  # its bound falls to the floor within three steps, so the head must start confident
        # With the papers' views, these three steps select some image. With the default ones they may not.
        overrides += ["head.init=fitted", "data.framing=encoder", "data.flip=true"]
    if (edits or teacher) and method not in STRONG:
        with pytest.raises(VlsslError, match="needs a method that trains a strong view"):
            tiny_recipe(colour_photos, tmp_path / "run", *overrides)
        return
    rows = list(read_metrics(train(tiny_recipe(colour_photos, tmp_path / "run", *overrides)).folder))
    assert [row["step"] for row in rows] == [1, 2, 3]
    assert all(math.isfinite(row["loss"]) for row in rows)
    assert any(row.get("loss_unlabelled", 0) > 0 for row in rows) == (method != "supervised")
    assert any(row.get("loss_contrastive", 0) > 0 for row in rows) == guidance
    assert any(row.get("loss_edited") != row.get("loss_plain") for row in rows) == edits


@pytest.mark.parametrize(
    "overrides",
    [
        ["encoder.tune=lora", "token_edits=on", "optimizer.head_lr=0.02", "train.ema=0.5"],
        ["encoder.tune=last_blocks", "encoder.blocks=1", "token_edits=on", "optimizer.layer_decay=0.5"],
        ["encoder.tune=frozen", "head.init=fitted", "token_edits=on", "method.debias=0.4"],
        [
            "encoder.tune=frozen",
            "head.adapter=8",
            "encoder.cached_views=2",
            "teacher=on",
            "optimizer.lr=0.03",
        ],
        ["encoder.name=wrn-10-1", "token_edits=on", "optimizer.name=sgd", "optimizer.lr=0.03"],
        ["encoder.name=wrn-10-1", "method.name=pepl", "train.accumulate=2", "optimizer.clip=1"],
        [
            "train.precision=bf16",
            "token_edits=on",
            "train.gradient_checkpointing=true",
            "encoder.drop_path=0.1",
        ],
    ],
    ids=" ".join,
)
def test_each_way_of_tuning_learns_and_saves_what_it_scored(colour_photos, tmp_path, overrides):
    result = train(
        tiny_recipe(colour_photos, tmp_path / "run", "train.steps=30", "train.batch_size=6", *overrides)
    )
    assert result.summary.test.accuracy == 1
    predictions = load(result.folder).predict(colour_photos / "test")
    assert [p.label for p in predictions] == [p.path.split("/")[-2] for p in predictions]


def test_a_head_from_the_names_is_the_zero_shot_classifier(colour_photos, text_model, tmp_path):
    import torch

    from vlssl.text.models import embed_texts

    overrides = [f"encoder.name={text_model}", "encoder.weights=pretrained", "head.init=names"]
    model = load(
        train(tiny_recipe(colour_photos, tmp_path / "run", *overrides, "optimizer.lr=1e-9")).folder, "cpu"
    )
    assert model.head.cosine
    assert torch.cosine_similarity(model.head.weight, embed_texts(text_model, model.classes)).min() > 0.9999
