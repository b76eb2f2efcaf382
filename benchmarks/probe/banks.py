"""How well a text bank's cosines rank the pairs of classes, as DINOv2's class means do.

    python -m benchmarks.probe.banks SHARED

The class means are of all training images. The descriptions are those in `recipes/descriptions/`. The spread
is over bootstrap samples of each class's images, of which the first is the images as they are.
"""

from itertools import product
from pathlib import Path

import numpy as np
import torch

from benchmarks.probe.name_prior import MINILM
from benchmarks.probe.tasks import FeatureSet, load_pooled
from benchmarks.recording import Recorder, benchmark_parser
from vlssl.readers.classes.lists import read_classes
from vlssl.runtime.defaults import PROBE_ENCODERS
from vlssl.text.bank import BankSettings, build_bank
from vlssl.text.geometry import class_mean_cosines, cosine_matrix, rank_correlation

SETS = ("birds", "cars")
MODELS = {"SigLIP2": PROBE_ENCODERS[0], "MiniLM": MINILM}
SAMPLES = 10


def visual_cosines(data: FeatureSet, seed: int) -> np.ndarray:
    truth, rng = data.truth, np.random.default_rng(seed)
    by_class = [np.flatnonzero(data.is_train & (truth == label)) for label in range(len(data.classes))]
    rows = np.concatenate([rng.choice(rows, len(rows)) if seed else rows for rows in by_class])
    members = truth[rows, None] == np.arange(len(data.classes))
    return class_mean_cosines(torch.from_numpy(data.features.arrays[1][rows]), torch.from_numpy(members))


def main() -> None:
    parser = benchmark_parser("probe.banks", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds features/")
    options = parser.parse_args()
    recorder = Recorder(options)
    for name in SETS:
        data = load_pooled(options.shared, name)
        texts = {
            "names": None,
            "descriptions": read_classes(f"{name}20")[1],
        }
        banks = {}
        for model, kind, centre in product(MODELS, texts, (False, True)):
            bank = build_bank(data.classes, texts[kind], BankSettings(MODELS[model], centre=centre))
            banks[f"{model}, {kind}, {'centred' if centre else 'plain'}"] = cosine_matrix(bank.vectors)
        visuals = [visual_cosines(data, seed) for seed in range(SAMPLES)]
        trials = [
            {title: rank_correlation(bank, visual) for title, bank in banks.items()} for visual in visuals
        ]
        recorder.record(name, trials, seeds=range(SAMPLES))


if __name__ == "__main__":
    main()
