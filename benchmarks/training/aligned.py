"""What a study cannot say of the recipe food101_aligned: its teacher's accuracy, and new classes by name.

    python -m benchmarks.training.aligned FOLDER WORK

FOLDER has train/CLASS and test/CLASS, and WORK keeps the runs, so that the benchmark resumes. Any KEY=VALUE
after them overrides the recipe.

`teacher` scores the probe that has a run's labels, and the image-text model that has only the names.

`in_pool` and `unseen` leave a third of the classes out of the labels and the names. Their training images
stay in the pool in the first, and not in the second. The student then classifies their test images among
their names, and among all names. Seed s leaves out every third class from the s-th on, so three seeds leave
out each class once.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import vlssl
from benchmarks.recording import Recorder, Trial, benchmark_parser
from vlssl.data.collection import Data
from vlssl.data.conversion import WITHOUT_SCALE
from vlssl.probe.pipeline import ProbeOptions, embed_class_names, fit_probe
from vlssl.probe.solvers.single_label import probabilities
from vlssl.training.hidden_labels import make_split
from vlssl.training.recipe import Recipe, read_recipe
from vlssl.training.run import train
from vlssl.training.run_data import read_run_data

RECIPE = "food101_aligned"
SEEDS = [0, 1, 2]
LEFT_OUT_EVERY = 3
POOLS = {"in_pool": [], "unseen": ["data.outside_share=0"]}  # the overrides of each part


def percent(is_right: np.ndarray) -> float:
    return 100 * float(np.mean(is_right))


def probe_options(recipe: Recipe) -> ProbeOptions:
    return ProbeOptions(**recipe.probe.model_dump(), details=False, seed=recipe.seed)


def features_of_test_images(recipe: Recipe, data: Data) -> list[np.ndarray]:
    """Each of the probe's encoders' features (test images, width)."""
    choice = probe_options(recipe).encoder_choice(WITHOUT_SCALE, whole_frame=False)
    return list(choice.extractor().extract(data.test).complete().arrays)


def zero_shot_accuracy(recipe: Recipe, data: Data, among: list[str]) -> float:
    """The image-text model's accuracy on the test images of the classes `among`, by their names alone."""
    options = probe_options(recipe)
    encoder = options.encoders.index(recipe.text.model)
    texts = embed_class_names(data, options)[encoder]
    assert texts is not None
    classes = np.array([data.classes.index(name) for name in among])
    guesses = classes[(features_of_test_images(recipe, data)[encoder] @ texts[classes].T).argmax(1)]
    return percent((guesses == data.test.labels)[np.isin(data.test.labels, classes)])


def teacher(recipe: Recipe, source: Data) -> Trial:
    split = make_split(recipe.data, recipe.seed, source)
    data = split.data
    solution = fit_probe(data, probe_options(recipe), whole_frame=False).single_label
    assert solution.head is not None
    guesses = probabilities(solution.head, features_of_test_images(recipe, data)).argmax(1)
    return {
        "probe": percent(guesses == data.test.labels),
        "probe, on the pool": percent((solution.probabilities.argmax(1) == split.truth)[split.hidden]),
        "names alone": zero_shot_accuracy(recipe, data, data.classes),
    }


def new_names(recipe: Recipe, source: Data, folder: Path) -> Trial:
    run = train(recipe, source)
    model = vlssl.load(run.folder)
    left_out = list(run.split.outside_classes)
    files = [file for name in left_out for file in sorted((folder / "test" / name).iterdir())]
    truth = np.array([file.parent.name for file in files])

    def accuracy_among(names: list[str]) -> float:
        return percent(truth == [prediction.label for prediction in model.predict(files, classes=names)])

    assert run.summary.test is not None
    return {
        "student, new classes": accuracy_among(left_out),
        "teacher by name, new classes": zero_shot_accuracy(recipe, source, left_out),
        "chance": 100 / len(left_out),
        "student, new classes among all names": accuracy_among(source.classes),
        "student, its own classes": 100 * run.summary.test.accuracy,
    }


def measure(part: str, seed: int, source: Data, options: argparse.Namespace) -> Trial:
    overrides = [f"data.source={options.folder}", f"seed={seed}", *options.overrides]
    if part == "teacher":
        return teacher(read_recipe(RECIPE, overrides), source)
    left_out = sorted(source.classes)[seed % LEFT_OUT_EVERY :: LEFT_OUT_EVERY]
    overrides += [f"data.outside_classes={json.dumps(left_out)}", *POOLS[part], "train.eval_every=null"]
    overrides += [f"output={options.work / f'{part}-seed{seed}'}"]
    return new_names(read_recipe(RECIPE, overrides), source, options.folder)


def main() -> None:
    parser = benchmark_parser("training.aligned", __doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--parts", nargs="+", choices=["teacher", *POOLS], default=["teacher", *POOLS])
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()

    recorder = Recorder(options)
    source = read_run_data(read_recipe(RECIPE, [f"data.source={options.folder}"]).data)
    for part in options.parts:
        trials = [measure(part, seed, source, options) for seed in options.seeds]
        recorder.record(f"{options.folder.name}, {part}", trials, seeds=options.seeds)


if __name__ == "__main__":
    main()
