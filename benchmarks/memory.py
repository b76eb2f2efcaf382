"""The trainer's start-up, step and peak memory as the pool grows, on generated 16 px files and a tiny ViT.

    python benchmarks/memory.py

The model is tiny so that anything that grows with the pool shows. FlexMatch keeps a state for each image.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

STEPS = 100
RECIPE = f"""
data: {{source: photos, labels_per_class: 4}}
encoder:
  name: timm:vit_tiny_patch16_224
  weights: random
  image_size: 16
  options: {{patch_size: 4, embed_dim: 16, depth: 2, num_heads: 2}}
method: {{name: flexmatch}}
train: {{steps: {STEPS}, device: cpu, report: false}}
"""


def main():
    rng, made = np.random.default_rng(0), 0
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "recipe.yaml").write_text(RECIPE)
        for size in (12_000, 120_000):
            for number in range(made, size):
                path = root / "photos" / f"class {number % 10}" / f"{number}.bmp"
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(path)
            made = size
            for files in ("new", "seen before"):
                command = [sys.executable, "-m", "vlssl", "train", "recipe.yaml", f"output={size} {files}"]
                environment = os.environ | {"VLSSL_CACHE": str(root / f"cache {size}")}
                start = time.perf_counter()
                child = subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.DEVNULL)
                peak = os.wait4(child.pid, 0)[2].ru_maxrss / 1024
                whole = time.perf_counter() - start
                training = json.loads((root / f"{size} {files}" / "summary.json").read_text())["seconds"]
                print(
                    f"{size:7,} images, {files:11}: {whole - training:5.1f} s outside the steps, "
                    f"{1000 * training / STEPS:3.0f} ms a step, peak {peak:4.0f} MiB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
