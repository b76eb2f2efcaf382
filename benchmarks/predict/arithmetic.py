"""The default encoders in vlssl, ONNX Runtime and OpenVINO: speed, and the cosine with float32's features.

    pip install --target PEERS nncf
    PYTHONPATH=PEERS python -m benchmarks.predict.arithmetic SHARED WORK

All get the same resized pixels, and each takes turns with --fast, batch by batch. So does --fast itself,
which shows the noise. Times are CPU seconds. The quantisers that need calibration get other images of the
same set. WORK keeps the converted models, which take about 2 GB.
"""

import sys
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.predict.peers import Contenders, Run, onnx_runtime, openvino
from benchmarks.recording import Recorder, Trial, benchmark_parser
from vlssl.data.images import open_image
from vlssl.data.views import Preprocess, plain_view
from vlssl.features.encoder_choice import load_frozen
from vlssl.features.extractor import CPU_BATCH
from vlssl.models.encoders.plain import PlainEncoder
from vlssl.models.encoders.vit_weights import VitWeights
from vlssl.models.frozen import FrozenEncoder
from vlssl.models.revisions import pretrained_folder
from vlssl.runtime.defaults import PROBE_ENCODERS

SEED = 0
EXACT = "vlssl, float32"
FAST = "vlssl, --fast"
MEASURED_PACKAGES = ("onnxruntime", "openvino", "nncf")


def batches_of(folder: Path, count: int, preprocess: Preprocess) -> list[np.ndarray]:
    files = sorted(folder.glob("*/*.jpg"))
    chosen = np.random.default_rng(SEED).choice(len(files), count * CPU_BATCH, replace=False)
    views = torch.stack([plain_view(open_image(files[index]), preprocess) for index in chosen])
    return [batch.float().numpy() for batch in views.split(CPU_BATCH)]


def ours(runner: nn.Module) -> Run:
    return lambda pixels: runner(torch.from_numpy(pixels)).numpy()


def fused(encoder: FrozenEncoder) -> nn.Module:
    """Its plain form with one layer for queries, keys and values, as --fast has."""
    weights = VitWeights.read(pretrained_folder(encoder.name) or Path())
    vit = weights.network() if weights else None
    if vit is None:
        raise SystemExit(f"{encoder.name} is no DINOv2, SigLIP or ViT.")
    return PlainEncoder(encoder.name, encoder.library, vit, encoder.preprocess)


def timed(run: Run, pixels: np.ndarray) -> tuple[np.ndarray, float]:
    start = time.process_time()
    features = run(pixels)
    return features, time.process_time() - start


def measure(title: str, run: Run, fast: Run, pixels: np.ndarray, exact: np.ndarray) -> Trial:
    """One batch through `run`, and then through --fast."""
    features, seconds = timed(run, pixels)
    _, fast_seconds = timed(fast, pixels)
    cosines = F.cosine_similarity(torch.tensor(features), torch.tensor(exact))
    return {
        f"{title}: images per CPU second": len(pixels) / seconds,
        f"{title}: speed over --fast's": fast_seconds / seconds,
        f"{title}: cosine": float(cosines.mean()),
    }


@torch.no_grad()
def main() -> None:
    parser = benchmark_parser("predict.arithmetic", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/")
    parser.add_argument("work", type=Path)
    parser.add_argument("--set", default="food21")
    parser.add_argument("--encoders", nargs="+", default=PROBE_ENCODERS)
    parser.add_argument("--rounds", type=int, default=10, help="each has a batch of new test images")
    parser.add_argument("--calibration", type=int, default=16, help="batches of training images")
    options = parser.parse_args()
    recorder = Recorder(options)
    # Without this package, OpenVINO and NNCF send no usage statistics.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    data = options.shared / "data" / options.set

    for name in options.encoders:
        encoder = load_frozen(name, "cpu")
        folder = options.work / options.set / Path(name).name
        folder.mkdir(parents=True, exist_ok=True)
        calibration = batches_of(data / "train", options.calibration, encoder.preprocess)
        graph, fast = fused(encoder), ours(encoder.runner("int8"))
        contenders: Contenders = {
            EXACT: partial(ours, encoder.runner()),
            FAST: partial(ours, encoder.runner("int8")),
        }
        contenders |= onnx_runtime(graph, calibration[0], folder)
        contenders |= openvino(graph, calibration, folder)
        batches = batches_of(data / "test", options.rounds, encoder.preprocess)
        exact = list(map(contenders[EXACT](), batches))
        fast(calibration[0])  # to warm up
        recorder.start_timing()
        trials = []
        for title, open_contender in contenders.items():
            run = open_contender()
            run(calibration[0])
            trials += [measure(title, run, fast, *pair) for pair in zip(batches, exact, strict=True)]
            del run
        recorder.record(
            name,
            trials,
            seeds=[SEED],
            batch=CPU_BATCH,
            calibration_images=options.calibration * CPU_BATCH,
            peers=", ".join(f"{package} {version(package)}" for package in MEASURED_PACKAGES),
        )


if __name__ == "__main__":
    main()
