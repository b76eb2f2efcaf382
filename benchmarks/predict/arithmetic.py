"""The default encoders in vlssl, ONNX Runtime and OpenVINO: speed, and the cosine with float32's features.

    pip install --target PEERS openvino nncf
    PYTHONPATH=PEERS python -m benchmarks.predict.arithmetic SHARED WORK

All get the same resized pixels, and take turns batch by batch. Times are CPU seconds. The quantisers that
need calibration get other images of the same set. WORK keeps the converted models, which take about 2 GB.
"""

import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.predict.peers import Run, onnx_runtime, openvino
from benchmarks.recording import Recorder, Trial, benchmark_parser
from vlssl.data.images import open_image
from vlssl.data.views import Preprocess, plain_view
from vlssl.features.encoder_choice import load_frozen
from vlssl.features.extractor import CPU_BATCH
from vlssl.models.cpu_kernels import has_bfloat16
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


def measure(runs: dict[str, Run], pixels: np.ndarray) -> Trial:
    """One batch through each."""
    seconds, features = {}, {}
    for title, run in runs.items():
        start = time.process_time()
        features[title] = torch.tensor(run(pixels))
        seconds[title] = time.process_time() - start
    figures = {}
    for title in runs:
        figures[f"{title}: images per CPU second"] = len(pixels) / seconds[title]
        figures[f"{title}: speed over --fast's"] = seconds[FAST] / seconds[title]
        figures[f"{title}: cosine"] = float(F.cosine_similarity(features[title], features[EXACT]).mean())
    return figures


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
        runs = {EXACT: ours(encoder.runner()), FAST: ours(encoder.runner("int8"))}
        if has_bfloat16():
            runs["vlssl, bfloat16"] = ours(encoder.runner("bfloat16"))
        graph = fused(encoder)
        runs |= onnx_runtime(graph, calibration[0], folder)
        runs |= openvino(graph, calibration, folder)
        measure(runs, calibration[0])  # to warm up
        recorder.start_timing()
        recorder.record(
            name,
            [
                measure(runs, pixels)
                for pixels in batches_of(data / "test", options.rounds, encoder.preprocess)
            ],
            seeds=[SEED],
            batch=CPU_BATCH,
            calibration_images=options.calibration * CPU_BATCH,
            peers=", ".join(f"{package} {version(package)}" for package in MEASURED_PACKAGES),
        )


if __name__ == "__main__":
    main()
