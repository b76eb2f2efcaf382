"""The patch model's defaults, chosen with whole data sets left out, and its effect on other sets.

Every choice goes by the hidden labels of the *other* sets' unlabelled training images.

detectors   For each small-object set, the detectors' settings that the other such sets choose.
blend       For every set, the blend's prior that the others choose, and the test accuracy under both choices.
trial       The skill of the whole-image model, and the evidence from the trial on a few images.
details     The test accuracy if the patches take the place of the details.
before      That of the solver in the checkout --before, on the same features of the whole image.
"""

import argparse
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from benchmarks.probe import patch_sets
from benchmarks.probe.earlier_solver import earlier_probabilities
from benchmarks.probe.patch_sets import LABELS, MADE, OTHERS, SMALL_OBJECTS, PatchSet
from benchmarks.probe.patches import SEEDS, Draw, predict
from benchmarks.probe.tasks import SPECIALIST
from benchmarks.recording import Recorder, Trial, benchmark_parser, read_entries
from vlssl.probe.solvers.patch_blend import DEFAULT_PRIOR, BlendPrior
from vlssl.probe.solvers.patch_detectors import (
    DEFAULT_SETTINGS,
    DetectorLearner,
    DetectorSettings,
    fit_whitening,
    image_scores,
    taking_turns,
)
from vlssl.probe.solvers.patch_trial import PatchTrial, skill
from vlssl.probe.solvers.with_patches import blended, fit_beside

DETECTORS = [
    replace(DEFAULT_SETTINGS, concept_weight=weight, concept_fixedness=fixedness, rounds=rounds)
    for (weight, fixedness), rounds in product([(0, 0), *product((0.5, 0.75), (0, 12))], (0, 1))
]
PRIORS = [BlendPrior(*pair) for pair in ((0.3, 0.5), (0.3, 0.1), (0.6, 0.25), (0.6, 0.05), (0.9, 0.05))]
CHOOSING_DRAWS = 8  # of four labels a class, all from a quarter of the training images

Entry = tuple[str, list[Trial], dict]


def detector_areas(data: PatchSet) -> list[Trial]:
    """For each draw and each of `DETECTORS`, the mean area under the ROC curve on the unlabelled images."""
    rng, patches, classes = np.random.default_rng(100), data.features.patches, data.object_classes
    assert patches is not None
    rows = rng.permutation(np.flatnonzero(data.is_train))
    per_class = max(6, len(rows) // 4 // len(data.classes))
    is_labelled = taking_turns(data.present[rows]) <= per_class
    labelled, pool = rows[is_labelled], rows[~is_labelled]
    known = data.present & np.isin(np.arange(len(data.present)), labelled)[:, None]
    whitening = fit_whitening(patches, rows, DEFAULT_SETTINGS.shrinkage)
    learner = DetectorLearner(patches, whitening, known, labelled, pool)
    orders = [rng.permutation(labelled) for _ in range(CHOOSING_DRAWS)]
    parts = [np.r_[order[taking_turns(known[order]) <= 4], pool] for order in orders]
    detectors = torch.stack([learner.learn(parts, each)[:, :, classes] for each in DETECTORS], 2)
    scores = image_scores(patches, pool, whitening, detectors.flatten(1), DEFAULT_SETTINGS.top)
    scores = scores.reshape(len(pool), *detectors.shape[1:]).transpose(1, 2, 0, 3)
    truth = data.present[pool][:, classes]
    return [
        {
            _title(each): 100 * roc_auc_score(truth, of_each)
            for each, of_each in zip(DETECTORS, draw, strict=True)
        }
        for draw in scores
    ]


def _title(settings: DetectorSettings | BlendPrior) -> str:
    if isinstance(settings, BlendPrior):
        return f"whole {settings.whole}, patches {settings.patches}"
    return (
        f"concepts {settings.concept_weight:g}, fixedness {settings.concept_fixedness:g}, "
        f"rounds {settings.rounds}"
    )


def _best_elsewhere(entries: dict, part: str, name: str, figures: list[str]) -> int:
    """The number of the figure whose mean is highest over the recorded sets other than `name`."""
    by_set: dict[str, list[list[float]]] = {}
    for title, entry in entries.items():
        if (
            title.startswith(f"{part}:")
            and entry["set"] != name
            and entry["set"] in SMALL_OBJECTS + MADE + OTHERS
        ):
            by_set.setdefault(entry["set"], []).append([entry["figures"][each]["mean"] for each in figures])
    return int(np.mean([np.mean(means, 0) for means in by_set.values()], 0).argmax())


def detectors(options: argparse.Namespace) -> Iterator[Entry]:
    for name in options.sets or SMALL_OBJECTS + MADE:
        yield f"detectors: {name}", detector_areas(patch_sets.load(options.shared, name)), {"set": name}


def _blend_trial(shared: Path, name: str, draw: Draw, settings: DetectorSettings) -> Trial:
    whole, features, is_pool = draw.whole, draw.features, ~draw.is_labelled
    assert features.patches is not None
    fit = fit_beside(whole, features.patches, draw.labels, draw.seed, settings)
    assert fit is not None
    trial = {"no patches": draw.score(whole.head)}
    for prior in PRIORS:
        solution = blended(whole, fit, features.arrays, draw.labels, seed=draw.seed, blend_prior=prior)
        in_pool = solution.probabilities[is_pool].argmax(1)
        title = _title(prior)
        trial[f"{title}, pool"] = 100 * balanced_accuracy_score(draw.data.truth[draw.rows[is_pool]], in_pool)
        trial[title] = trial[f"{title}, pool"] if draw.data.is_train.all() else draw.score(solution.head)
        trial[f"{title}, uses patches"] = solution is not whole
        if name == "commutators":
            cracked = patch_sets.moved_cracks(shared)
            trial[f"{title}, moved crack"] = 100 * float(np.mean(predict(solution.head, cracked) == 0))
    return trial


def blend(options: argparse.Namespace) -> Iterator[Entry]:
    for name in options.sets or SMALL_OBJECTS + MADE + OTHERS:
        settings = DEFAULT_SETTINGS  # which no other set has helped to choose
        if name in SMALL_OBJECTS + MADE:
            titles = list(map(_title, DETECTORS))
            settings = DETECTORS[_best_elsewhere(read_entries(options.output), "detectors", name, titles)]
        for per_class in LABELS.get(name, [4]):
            draws = [Draw(patch_sets.load(options.shared, name), per_class, seed) for seed in SEEDS]
            trials = [_blend_trial(options.shared, name, draw, settings) for draw in draws]
            yield f"blend: {name}, {per_class} labels", trials, {"set": name, "detectors": asdict(settings)}


def _trial(draw: Draw) -> Trial:
    present, patches = draw.labels[:, None] == np.arange(len(draw.data.classes)), draw.features.patches
    assert patches is not None
    trial = PatchTrial.of(draw.whole, present, ~draw.is_labelled, np.arange(len(present)))
    return {
        "skill": skill(draw.whole, present),
        "evidence": trial.evidence(patches.subset(trial.rows), draw.seed),
    }


def trial(options: argparse.Namespace) -> Iterator[Entry]:
    for name in options.sets or SMALL_OBJECTS + MADE + OTHERS:
        per_class = LABELS.get(name, [4])[0]
        draws = [Draw(patch_sets.load(options.shared, name), per_class, seed) for seed in SEEDS]
        yield f"trial: {name}, {per_class} labels", list(map(_trial, draws)), {"set": name}


def details(options: argparse.Namespace) -> Iterator[Entry]:
    for name in options.sets or SPECIALIST + SMALL_OBJECTS:
        per_class = LABELS.get(name, [4])[0]
        draws = [
            Draw(patch_sets.load(options.shared, name), per_class, seed).without_details() for seed in SEEDS
        ]
        trials: list[Trial] = [
            {"neither": draw.score(draw.whole.head), "patches alone": draw.score(draw.with_patches().head)}
            for draw in draws
        ]
        yield f"details: {name}, {per_class} labels", trials, {"set": name}


def _earlier_trial(options: argparse.Namespace, name: str, draw: Draw) -> Trial:
    queries = [draw.data.features.subset(draw.scored).arrays]
    if name == "commutators":
        queries.append(patch_sets.moved_cracks(options.shared).arrays)
    scored, *moved = earlier_probabilities(
        options.before, draw.problem, draw.seed, queries, layout=draw.features.layout
    )
    trial = {"balanced": draw.balanced(scored.argmax(1))}
    if moved:
        trial["moved crack"] = 100 * float(np.mean(moved[0].argmax(1) == 0))
    return trial


def before(options: argparse.Namespace) -> Iterator[Entry]:
    for name in (options.sets or SMALL_OBJECTS + OTHERS) if options.before else ():
        for per_class in LABELS.get(name, [4]):
            draws = [Draw(patch_sets.load(options.shared, name), per_class, seed) for seed in SEEDS]
            trials = [_earlier_trial(options, name, draw) for draw in draws]
            yield f"before: {name}, {per_class} labels", trials, {"set": name}


def print_left_out(results: Path) -> None:
    """For each recorded set, the accuracy under the prior that the others choose."""
    entries = read_entries(results)
    blends = {title: entry for title, entry in entries.items() if title.startswith("blend:")}
    if len({entry["set"] for entry in blends.values()}) < 2:
        return
    in_pool = [f"{_title(prior)}, pool" for prior in PRIORS]
    print("| | No patches | Left out | Its prior | Under the default prior |")
    for title, entry in blends.items():
        chosen = _title(PRIORS[_best_elsewhere(entries, "blend", entry["set"], in_pool)])
        none, left_out, default = (
            "{mean:.1f} ± {sd:.1f}".format_map(entry["figures"][each])
            for each in ("no patches", chosen, _title(DEFAULT_PRIOR))
        )
        print(f"| {title} | {none} | {left_out} | {chosen} | {default} |")


PARTS = {"detectors": detectors, "blend": blend, "trial": trial, "details": details, "before": before}


def main() -> None:
    parser = benchmark_parser("probe.patch_defaults", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and features/")
    parser.add_argument("--parts", nargs="*", default=list(PARTS), choices=list(PARTS))
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--before", type=Path, help="a checkout of an earlier commit")
    options = parser.parse_args()
    recorder = Recorder(options)
    for part in options.parts:
        seeds = range(CHOOSING_DRAWS) if part == "detectors" else SEEDS
        for title, trials, facts in PARTS[part](options):
            recorder.record(title, trials, seeds=seeds, **facts)
    print_left_out(options.output)


if __name__ == "__main__":
    main()
