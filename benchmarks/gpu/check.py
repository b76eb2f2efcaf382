"""Checks vlssl on a GPU, and writes one results file.

    ./run gpu-check --data FOLDER --minutes 20
    ./run gpu-check --tiny

  prepare   Installs semilearn and downloads the study's models. No other stage uses the network.
  tests     Runs the tests that need a CUDA GPU.
  speed     Times the headline recipe from image files, beside USB's own loop.
  study     Runs the food21 study until --minutes are up. The same command continues it.

In an environment that already has vlssl's dependencies and pytest, `python -m benchmarks.gpu.check` from the
root of the repository does the same, and installs nothing first.
"""

import argparse
import signal
import sys
import traceback
from dataclasses import replace
from pathlib import Path

import yaml

from benchmarks.gpu.loops import Workload
from benchmarks.gpu.process import Ending
from benchmarks.gpu.results import summary
from benchmarks.gpu.stages import STAGES, Check
from benchmarks.recording import ROOT, argument_parser
from vlssl.models.pretrained import hushed
from vlssl.runtime.console import say
from vlssl.runtime.cores import cores
from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.storage.files import cache_folder

STUDY = "food21"
ENCODER = "facebook/vit-mae-base"
MAX_WORKERS = 12
TINY_SIZE, TINY_BATCH = 32, 4
TINY_VIT = {"img_size": TINY_SIZE, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argument_parser(__doc__)
    parser.prog = "./run gpu-check"
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"any of {', '.join(STAGES)}; by default, all")
    add("--data", type=Path, help="a folder with train/ and test/, each with a folder for each class")
    add("--output", "-o", type=Path, help="for the results, logs and runs; by default runs/gpu-check")
    add("--tiny", action="store_true", help="every stage on generated images and tiny models, with no GPU")
    add("--minutes", type=float, default=20, help="study: the time after which it stops")
    add("--parallel", type=positive, default=1, help="study: runs at once")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="study: a setting for every run")
    add("--rounds", type=positive, default=3, help="speed: how often each loop is timed")
    add("--steps", type=positive, default=Workload.timed_steps, help="speed: the timed steps of a loop")
    add("--batch", type=positive, default=Workload.batch, help="speed: the labelled images of a step")
    add("--encoder", default=ENCODER, help="speed: a ViT-B/16, of which only the architecture is used")
    add("--usb", type=Path, default=cache_folder() / "usb", help="the folder of semilearn")
    options = parser.parse_intermixed_args(arguments)
    options.stages = options.stages or list(STAGES)
    for stage in options.stages:
        if stage not in STAGES:
            parser.error(f"There is no stage {stage!r}. {did_you_mean(stage, STAGES)}")
    if not options.minutes > 0:
        parser.error("--minutes must be above 0.")
    if options.tiny and options.data:
        parser.error("--tiny makes its own images. Leave out --data.")
    needs_data = not options.tiny and {"speed", "study"} & set(options.stages)
    has_data = options.data and all((options.data / part).is_dir() for part in ("train", "test"))
    if needs_data and not has_data:
        parser.error("The stages speed and study need --data: a folder that holds train/ and test/.")
    return options


def plan(options: argparse.Namespace) -> Check:
    output = (options.output or Path("runs", "gpu-check-tiny" if options.tiny else "gpu-check")).absolute()
    (output / "logs").mkdir(parents=True, exist_ok=True)
    data = (options.data or output / "tiny" / "photos").absolute()
    workload = Workload(
        data,
        options.usb.absolute(),
        workers=min(MAX_WORKERS, cores() - 1),
        encoder=options.encoder,
        batch=options.batch,
        warm_steps=min(Workload.warm_steps, options.steps),
        timed_steps=options.steps,
    )
    overrides = [f"data.source={data}", *options.set]
    check = Check(
        output, workload, options.rounds, STUDY, overrides, options.minutes, options.parallel, options.tiny
    )
    return shrunk(check) if options.tiny else check


def shrunk(check: Check) -> Check:
    """The same stages on the tests' tiny models, with one round, one seed and two steps a run."""
    sys.path.append(str(ROOT / "tests"))
    from tiny import tiny_clip, tiny_vit, write_photos

    folder = check.output / "tiny"
    study, encoder, text_model = folder / f"{STUDY}.yaml", folder / "vit", folder / "clip"
    if not study.exists():
        write_photos(check.workload.folder)
        with hushed():
            tiny_vit(encoder)
            tiny_clip(text_model)
        study.write_text(yaml.safe_dump({"base": str(ROOT / "recipes/studies" / study.name), "seeds": [0]}))
    workload = replace(check.workload, encoder=str(encoder), usb_shape=TINY_VIT)
    workload = replace(workload, batch=TINY_BATCH, warm_steps=1, timed_steps=2, workers=0)
    overrides = [f"encoder.name={encoder}", f"encoder.image_size={TINY_SIZE}", f"text.model={text_model}"]
    overrides += ["train.steps=2", f"train.batch_size={TINY_BATCH}", *check.overrides]
    return replace(check, workload=workload, rounds=1, study=str(study), overrides=overrides)


def run_stage(check: Check, stage: str) -> Ending:
    say(f"Running the stage {stage}. Its logs are in {check.output / 'logs'}.")
    check.results.begin(stage)
    ending = Ending("interrupted")
    try:
        ending = STAGES[stage](check)
    except Exception as error:  # one failed stage must not cost the others
        ending = Ending("failed", str(error) if isinstance(error, VlsslError) else traceback.format_exc())
    finally:
        check.results.update(stage, **ending._asdict())
    return ending


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        check = plan(options)
        endings = [run_stage(check, stage) for stage in STAGES if stage in options.stages]
    except (VlsslError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. The results so far are saved, and the study can be continued.")
    say(f"\n{summary(check.results.read())}\nThe results are in {check.results.path}.")
    if any(ending.status not in ("done", "unfinished") for ending in endings):
        sys.exit(1)


if __name__ == "__main__":
    main()
