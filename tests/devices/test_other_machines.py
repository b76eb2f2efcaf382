"""Machines unlike CI's: no network, files that are locked while mapped, no fork, and old or full GPUs."""

import json
import multiprocessing
import shutil
from pathlib import Path

import forks
import psutil
import pytest
import torch
from simulated_device import simulated
from tiny import TIMM_VIT, same_weights, tiny_recipe, write_photos

import vlssl
from vlssl import VlsslError, cli
from vlssl.models.encoders import Encoder, load_encoder, restore_encoder, store_encoder
from vlssl.runtime import processes
from vlssl.runtime.errors import explaining_memory
from vlssl.training import loader
from vlssl.training.recipe import resolved, to_yaml
from vlssl.training.run import train

needs_maps = pytest.mark.skipif(not psutil.LINUX, reason="reads Linux's list of mapped files")
SCRIPT = """
import multiprocessing
import vlssl

def main():
    multiprocessing.set_start_method("spawn", force=True)
    vlssl.run_recipe({recipe!r})

{call}
"""
OUT_OF_MEMORY = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    RuntimeError("CUDA error: out of memory"),
    RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GiB)"),
]


def raising(error):
    def fail(*args, **kwargs):
        raise error

    return fail


def test_training_on_cuda_asks_the_hub_for_no_kernels(vit, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.modeling_utils.kernelize", raising(OSError("offline")), raising=False)
    loaded = load_encoder(vit)
    restored = restore_encoder(store_encoder(loaded, tmp_path / "saved"), tmp_path / "saved")
    with simulated("cuda"):
        for encoder in (loaded, restored):
            encoder.cuda().train()
            assert not encoder.net.use_kernels and encoder(encoder.blank()).is_cuda


def mapped_under(folder):
    return [region.path for region in psutil.Process().memory_maps() if region.path.startswith(str(folder))]


@needs_maps
@pytest.mark.parametrize("kind", ["probe", "details", "small", "trained"])
def test_an_open_model_keeps_none_of_its_files_mapped(photos, vit, tmp_path, kind):
    if kind == "trained":
        train(tiny_recipe(photos, tmp_path / "run", "train.steps=1"))
    else:
        small = {"small": True, "student": vit, "student_size": 16} if kind == "small" else {}
        encoder = f"details:{vit}" if kind == "details" else vit
        vlssl.fit(photos, output=tmp_path / "run", encoders=[encoder], **small)
    model = vlssl.load(tmp_path / "run", "cpu")
    assert not mapped_under(tmp_path / "run")
    shutil.rmtree(tmp_path / "run")
    assert len(model.predict(photos / "test")) == 6


@needs_maps
def test_a_refit_that_embeds_a_new_image_keeps_no_old_weights_mapped(photos, vit, tmp_path, embedded):
    vlssl.fit(photos, output=tmp_path / "run", encoders=[vit], device="cpu")
    write_photos(photos, train=0, test=0, unlabelled=1, seed=1)
    embedded.clear()
    model = vlssl.fit(tmp_path / "run", device="cpu")
    assert len(embedded) == 3 and isinstance(model.encoders[0].load(), Encoder)
    assert not mapped_under(tmp_path / "run")


def run_script(folder, recipe, call):
    (folder / "script.py").write_text(SCRIPT.format(recipe=resolved(recipe), call=call))
    return forks.python(folder / "script.py")


def test_a_script_without_a_guard_is_told_to_add_one(colour_photos, tmp_path):
    ended = run_script(tmp_path, tiny_recipe(colour_photos, tmp_path / "run", "train.workers=1"), "main()")
    assert ended.returncode == 1 and ended.stderr.count("Traceback") == 1
    assert 'under `if __name__ == "__main__":`, or set train.workers=0.' in ended.stderr


def test_a_parallel_study_without_a_guard_is_told_to_add_one(colour_photos, tmp_path):
    recipe = tmp_path / "tiny.yaml"
    recipe.write_text(to_yaml(tiny_recipe(colour_photos, tmp_path / "run")))
    study = {"recipe": str(recipe), "variants": {"only": {}}}
    script = f"import vlssl\nvlssl.run_study({study!r}, output={str(tmp_path / 'studies')!r}, parallel=2)\n"
    (tmp_path / "script.py").write_text(script)
    ended = forks.python(tmp_path / "script.py")
    assert ended.returncode == 1 and ended.stderr.count("Traceback") == 1
    assert 'under `if __name__ == "__main__":`' in ended.stderr


def test_spawned_workers_train_the_same_model_from_a_guarded_script(colour_photos, tmp_path):
    spawned = tiny_recipe(colour_photos, tmp_path / "spawned", "train.workers=1")
    ended = run_script(tmp_path, spawned, 'if __name__ == "__main__":\n    main()')
    assert ended.returncode == 0, ended.stderr
    alone = train(tiny_recipe(colour_photos, tmp_path / "alone"))
    assert same_weights(spawned.output, alone.folder)


@pytest.mark.parametrize(("unguarded", "cure"), [(True, "__main__"), (False, "no lambda")])
def test_workers_that_nobody_asked_for_are_left_out_if_they_cannot_start(
    device, colour_photos, tmp_path, monkeypatch, capsys, unguarded, cure
):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda: "spawn")
    monkeypatch.setattr(loader, "script_lacks_guard", lambda: unguarded)
    monkeypatch.setattr(processes, "cores", lambda: 4)
    data = {"source": str(colour_photos), "labels_per_class": 2, "strong": lambda image: image}
    recipe = {"data": data, "encoder": TIMM_VIT, "train": {"steps": 2, "batch_size": 4, "report": False}}
    assert Path(vlssl.run_recipe(recipe, output=tmp_path / "run").folder, "model").is_dir()
    warning = capsys.readouterr().err
    assert "without workers" in warning and cure in warning


def test_a_card_that_pytorch_has_no_kernels_for_is_refused_or_passed_over(photos, vit, monkeypatch, capsys):
    too_old = RuntimeError("CUDA error: no kernel image is available for execution on the device\nAdvice")
    with simulated("cuda") as device:
        monkeypatch.setattr(device, "_tag", raising(too_old))
        with pytest.raises(VlsslError, match=r"on cuda \(CUDA error: no kernel image.*use the device cpu"):
            vlssl.fit(photos, encoders=[vit], device="cuda")
        assert vlssl.fit(photos, encoders=[vit]).device.type == "cpu"
    assert capsys.readouterr().err.count("The CPU is used instead") == 1


@pytest.mark.parametrize("error", OUT_OF_MEMORY, ids=["allocator", "driver", "mps"])
def test_running_out_of_memory_names_the_cures(photos, vit, tmp_path, monkeypatch, error):
    model = vlssl.fit(photos, encoders=[vit])
    recipe = resolved(tiny_recipe(photos, tmp_path / "run"))
    new = write_photos(tmp_path / "new", train=2, seed=1)
    monkeypatch.setattr("vlssl.training.loop.take_step", raising(error))
    with pytest.raises(VlsslError, match=r"ran out of memory.*train\.accumulate"):
        vlssl.run_recipe(recipe)
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    with pytest.raises(SystemExit, match="Error: The GPU ran out of memory"):
        cli.main(["train", str(tmp_path / "recipe.yaml")])
    monkeypatch.setattr(model.encoders[0].runner(), "forward", raising(error))
    for work in (model.predict, lambda images: vlssl.evaluate(model, images)):
        with pytest.raises(VlsslError, match="ran out of memory"):
            work(new / "test")


def test_other_faults_are_not_taken_for_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="shapes"), explaining_memory():
        torch.ones(2, 3) @ torch.ones(2, 3)
