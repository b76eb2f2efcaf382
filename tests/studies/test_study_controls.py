"""The controls that a study adds to its plan, and the differences from them. Nothing is trained."""

import pytest

from vlssl.studies.plan import read_study
from vlssl.studies.result_tables import markdown
from vlssl.studies.results import Results
from vlssl.studies.table_rows import groups
from vlssl.training.recipe.layers import Layer

ALONE = {"method.name": "supervised", "guidance": None}
STRONG = {"method.name": "supervised_strong", "guidance": None}
NAMES = ["labels only", "labels only, strong augmentation", "every label"]


def planned(variants, **keys):
    study = {"recipe": "digits_small", "seeds": [0, 1], "variants": variants} | keys
    return read_study(Layer("the study", study))


def added(study):
    return list(dict.fromkeys(run.variant for run in study.runs if run.variant not in study.file.variants))


@pytest.mark.parametrize(
    ("variants", "keys", "expected"),
    [
        ({"a": ALONE, "b": {}}, {}, NAMES[1:]),
        ({"a": ALONE, "b": {}}, {"controls": "off"}, []),
        ({"a": {"guidance": None}, "b": {}}, {}, []),
        ({"a": {"method.name": "supervised"}, "b": {}}, {}, []),  # it has text guidance
        ({"a": ALONE, "b": {"method.name": "supervised"}}, {}, []),  # nothing is semi-supervised
        ({"a": {}}, {"controls": "on"}, NAMES),
        ({"a": ALONE, "b": {}, "c": STRONG}, {}, NAMES[2:]),
        ({"a": ALONE, "b": {}, "c": {"data.all_labels": True}}, {}, NAMES[1:2]),
        ({"a": ALONE, "b": {}}, {"settings": {"data.labels_per_class": None}}, NAMES[1:2]),
        ({"labels only": {}}, {"controls": True}, ["labels only (control)", *NAMES[1:]]),
    ],
)
def test_which_controls_are_added(variants, keys, expected):
    study = planned(variants, **keys)
    assert added(study) == expected
    assert set(expected) <= set(study.controls.values()) <= {run.variant for run in study.runs}


def test_added_controls_come_last_and_are_the_runs_that_one_would_write():
    axes = {"data.labels_per_class": ["2", "4"]}
    variants = {"a": ALONE | {"optimizer.lr": 0.5}, "b": {"train.batch_size": 8, "train.unlabelled_ratio": 3}}
    by_hand = {
        NAMES[1]: STRONG | {"optimizer.lr": 0.5},
        NAMES[2]: ALONE | {"data.all_labels": True, "train.batch_size": 32},
    }
    jobs = planned(variants, axes=axes).jobs
    assert jobs[:8] == planned(variants, axes=axes, controls=False).jobs
    assert jobs[8:] == planned(by_hand, axes=axes).jobs and len(jobs) == 16


def test_differences_from_the_strong_control_by_hand():
    accuracies = {"a": [0.5, 0.6], "b": [0.72, 0.84], "strong": [0.7, 0.8]}
    runs = [
        {"variant": variant, "cell": {"x": x}, "seed": seed, "status": "done", "accuracy": accuracy}
        for part in (["a", "b"], ["strong"])
        for x in "12"
        for variant in part
        for seed, accuracy in enumerate(accuracies[variant])
    ]
    results = Results(title="t", baseline="a", controls={"labels_strong": "strong"}, metrics=[], runs=runs)
    assert [group.variant for group in groups(results)] == ["a", "b", "strong"] * 2
    assert "| less a | less strong |" in markdown(results)
    assert (
        "| 2 | b | 2 | 78.0 ± 8.5 | +23.0 ± 1.4 (+10.3 to +35.7) | +3.0 ± 1.4 (-9.7 to +15.7) |"
        in markdown(results)
    )


def test_a_student_that_distils_is_semi_supervised_and_a_text_head_is_no_control(tmp_path):
    plain = {"distillation": None, "alignment": None}
    variants = {"aligned": {}, "text head": plain, "alone": plain | {"head.kind": "linear"}}
    study = Layer("the study", {"recipe": "food101_aligned", "seeds": [0], "variants": variants})
    controls = read_study(study, root=tmp_path).controls
    assert controls["labels_only"] == "alone" and set(controls) == {
        "labels_only",
        "labels_strong",
        "all_labels",
    }
