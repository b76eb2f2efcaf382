"""Two real processes against one, in float64."""

import json
import shutil
import socket
from pathlib import Path

import forks
import pytest
import torch
from tiny import tiny_recipe, weights_of

from vlssl.methods import METHODS, find_method
from vlssl.readers.reading import read_data
from vlssl.training.checkpoints import latest_checkpoint
from vlssl.training.hidden_labels import make_split
from vlssl.training.metrics import read_metrics
from vlssl.training.run import train

TESTS = Path(__file__).parents[1]
COMMON = [
    "train.precision=fp64",
    "train.device=cpu",
    "optimizer.name=sgd",
    "optimizer.lr=0.02",
    "data.max_test=7",
]
CASES = {name: [f"method.name={name}"] for name in METHODS}
for name in METHODS:
    CASES[name] += (
        ["token_edits.perturb_direction=random"] if find_method(name).student_view == "strong" else []
    )
for name in ("fixmatch", "flexmatch", "pseudo_label"):
    CASES[name] += ["method.threshold=0.8"]
for name in ("fixmatch", "flexmatch", "pseudo_label", "dash"):  # a random head may never pass a fixed bar
    CASES[name] += ["head.init=fitted"]
for name in ("uda", "defixmatch", "comatch", "simmatch", "abc", "darp"):
    CASES[name] += ["method.threshold=0.4"]
CASES["comatch"] += ["method.queue_batches=1"]
CASES["abc"] += ["method.abc_threshold=0.4"]
CASES["darp"] += ["method.darp_every=1"]
CASES["iomatch"] += ["method.threshold=0.3", "method.open_threshold=0.3", "train.steps=12"]
CASES["freematch"] += ["method.fairness_weight=0.5", "guidance.weak_rows=true", "method.debias=0.4"]
CASES["idle rank"] = ["method.name=own_methods:OneImage", "token_edits=on", "train.batch_size=2"]
for name in ("Lottery", "Averaged", "Contrasted", "Mixed", "Contrary", "Tinted", "Lent"):
    CASES[name] = [f"method.name=own_methods:{name}"]
CASES["Lent"] += ["method.threshold=0.3"]
CASES["teacher"] = [
    "teacher=on",
    "train.accumulate=2",
    "head.init=fitted",
    "guidance.loss=symmetric",
    "train.ema=0.5",
]
CASES["control"] = [
    "teacher.kind=synthetic",
    "teacher.accuracy=0.5",
    "teacher.wrong_labels=contrastive_only",
    "history=on",
]
CASES["aligned"] = [
    "method.name=supervised",
    "distillation.temperature=2",
    "alignment=on",
    "head.kind=text",
    "head.init=fitted",
    "probe.encoders=[{text_model}]",
    "token_edits=on",
]
CASES["resumed by two"] = CASES["resumed by one"] = ["token_edits=on", "train.save_every=2"]
ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": ""}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def rewind(folder):
    shutil.rmtree(folder / "model")
    (folder / "summary.json").unlink()
    max((folder / "checkpoints").iterdir()).unlink()


@pytest.fixture(scope="module")
def runs(colour_photos, text_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("processes")
    settings = {
        name: [
            *COMMON,
            "guidance=on",
            f"text.model={text_model}",
            *(key.format(text_model=text_model) for key in own),
        ]
        for name, own in CASES.items()
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSSL_CACHE", str(root / "cache"))
        for name, overrides in settings.items():
            train(tiny_recipe(colour_photos, root / "one" / name, *overrides))
        rewind(shutil.copytree(root / "one" / "resumed by two", root / "two" / "resumed by two"))
        jobs = [(str(colour_photos), str(root / "two" / name), own) for name, own in settings.items()]
        (root / "jobs.json").write_text(json.dumps(jobs))
        launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        done = forks.python(
            *forks.torchrun(launch, TESTS / "training_child.py", root / "jobs.json"), env=ENVIRONMENT
        )
        assert done.returncode == 0, done.stderr
        rewind(root / "two" / "resumed by one")
        train(tiny_recipe(colour_photos, root / "two" / "resumed by one", *settings["resumed by one"]))
    return root


@pytest.mark.parametrize("case", CASES)
def test_two_processes_equal_one(runs, case):
    one, two = runs / "one" / case, runs / "two" / case
    torch.testing.assert_close(weights_of(two), weights_of(one), atol=1e-6, rtol=0)
    for first, second in zip(read_metrics(one), read_metrics(two), strict=True):
        assert second == pytest.approx(first, abs=1e-4)
    assert case in ("supervised", "supervised_strong") or any(row["selected"] for row in read_metrics(two))
    scores = [json.loads((run / "summary.json").read_text())["test"] for run in (one, two)]
    assert scores[0] == scores[1]
    assert scores[1]["images"] == 7


def test_a_rank_did_go_without_a_selected_image(runs):
    assert (runs / "two" / "idle rank.idle-rank").exists()


def test_two_launchers_on_loopback_act_as_two_machines(runs, colour_photos, tmp_path):
    one = runs / "one" / "resumed by two"
    launch = ["--nnodes=2", "--nproc-per-node=1", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = ["-m", "vlssl.train", one / "recipe.yaml", f"output={tmp_path / 'run'}"]
    commands = [forks.torchrun([*launch, f"--node-rank={rank}"], *job) for rank in (0, 1)]
    machines = forks.pythons(*commands, env=ENVIRONMENT | {"VLSSL_CACHE": str(runs / "cache")})
    assert [machine.returncode for machine in machines] == [0, 0], [machine.stderr for machine in machines]
    torch.testing.assert_close(weights_of(tmp_path / "run"), weights_of(one), atol=1e-6, rtol=0)


def launch_losing(photos, output, victims):
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = forks.torchrun(launch, TESTS / "losing_child.py", photos, output, *victims)
    return forks.python(*command, env=ENVIRONMENT)


def test_two_processes_score_without_a_lost_image(colour_photos, tmp_path):
    photos = shutil.copytree(colour_photos, tmp_path / "photos")
    done = launch_losing(photos, tmp_path / "run", [max((photos / "test").rglob("*.png"))])
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "run/summary.json").read_text())["test"]["images"] == 8


def test_two_processes_save_and_stop_when_one_finds_a_class_lost(colour_photos, tmp_path):
    photos = shutil.copytree(colour_photos, tmp_path / "photos")
    pool = make_split(tiny_recipe(photos, "unused").data, 0, read_data(photos)).data.train
    done = launch_losing(
        photos, tmp_path / "run", [pool.name(row) for row in (pool.labels == 0).nonzero()[0]]
    )
    assert done.returncode != 0 and "'blue' has lost 2 of its 2 labelled images" in done.stderr
    assert 2 <= latest_checkpoint(tmp_path / "run/checkpoints").values["step"] < 6


def test_two_processes_refit_batch_norm_without_changing_their_steps(colour_photos, tmp_path):
    wide = [*COMMON, "encoder.name=wrn-10-1", "encoder.image_size=8", "train.ema=0.5"]
    settings = {"plain": ["train.norm_batches=0"], "refitted": ["train.norm_batches=3", "train.eval_every=1"]}
    jobs = [(str(colour_photos), str(tmp_path / name), [*wide, *own]) for name, own in settings.items()]
    (tmp_path / "jobs.json").write_text(json.dumps(jobs))
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = forks.torchrun(launch, TESTS / "training_child.py", tmp_path / "jobs.json")
    done = forks.python(*command, env=ENVIRONMENT)
    assert done.returncode == 0, done.stderr
    plain, refitted = (latest_checkpoint(tmp_path / name / "checkpoints").tensors for name in settings)
    torch.testing.assert_close(refitted, plain, atol=0, rtol=0)
    saved = weights_of(tmp_path / "refitted")
    assert {int(value) for key, value in saved.items() if key.endswith("tracked")} == {3}
