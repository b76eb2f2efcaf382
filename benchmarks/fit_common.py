"""What the benchmarks of `vlssl fit` share. ROOT holds data/<set>/ and features/<set>.{npz,splits.json}."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

RESULTS = Path(__file__).parent / "results"


def reference(root, name):
    """The stored features of a set, and its five choices of labels at each count."""
    file = next((root / "features").rglob(f"{name}.npz"))
    return np.load(file), json.loads(file.with_suffix(".splits.json").read_text())["labelled"]


def lay_out(root, name, folder, labels=4, split=0):
    """A user's folder: the split's images in class folders, and the others under names that tell nothing."""
    stored, splits = reference(root, name)
    shutil.rmtree(folder, ignore_errors=True)
    chosen, places = set(splits[str(labels)][split]), []
    for number, path in enumerate(stored["paths"].tolist()):
        hidden = path.startswith("train/") and path not in chosen
        place = f"train/unlabelled/{number * 7919 % 100_003}{Path(path).suffix}" if hidden else path
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(root / "data" / name / path, folder / place)
        places.append(folder / place)
    return places


def vlssl(*arguments):
    """Run the command in a process of its own, and give what the whole of it cost."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "vlssl", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The command failed.")
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_gb": round(usage.ru_maxrss / 2**20, 2),
    }


def accuracies(summary):
    keys = [key for key in ("test", "names_only", "labels_only") if summary[key]]
    return {key: round(100 * summary[key]["accuracy"], 2) for key in keys}


def fill_cache(encoder, files, features):
    """Put `features` where `fit` will find them, as if `encoder` had made them from `files`."""
    from vlssl.features.embed import cache_of

    from vlssl.data.collection import DIGEST
    from vlssl.data.images import digest

    cache = cache_of(encoder)
    digests = np.array([digest(file) for file in files], DIGEST)
    for start in range(0, len(files), 32):  # about as many as a processor embeds between two writes
        cache.add(digests[start : start + 32], features[start : start + 32])
        cache.flush()


def fill_with_clusters(files, classes, rng, more_encoders=()):
    """Cache noisy clusters as the default encoders' features. The files take the classes in turn."""
    from vlssl.probe.space import unit

    from vlssl.probe.pipeline import PROBE_ENCODERS, PROBE_PROMPT, load_frozen
    from vlssl.text.bank import class_texts, embed_texts

    names = unit(embed_texts(PROBE_ENCODERS[0], class_texts(classes, PROBE_PROMPT)).numpy())
    for encoder in load_frozen([*PROBE_ENCODERS, *more_encoders]):
        centres = unit(rng.standard_normal((len(classes), encoder.width)))
        centres += names if encoder.name == PROBE_ENCODERS[0] else 0
        features = rng.standard_normal((len(files), encoder.width), np.float32) * 0.2
        features += centres[np.arange(len(files)) % len(classes)]
        fill_cache(encoder, files, features)


@contextmanager
def noting_other_work(result):
    """Add to `result` how many cores were busy meanwhile with anything but this process and its children."""
    import psutil

    def seconds():
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return sum(psutil.cpu_times()[:3]) - sum(sum(own.cpu_times()[:4]) for own in family)

    start, before = time.perf_counter(), seconds()
    yield
    result["cores_in_other_use"] = round((seconds() - before) / (time.perf_counter() - start), 2)


def hardware():
    import torch

    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    facts = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", info, re.MULTILINE))
    name = "{model name}, family {cpu family}".format_map(facts) if len(facts) == 2 else platform.machine()
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {os.cpu_count()} cores"


def record(name, key, value, prefix="fit_"):
    """Set one entry of a results file, so that a benchmark can be run a part at a time."""
    path = RESULTS / f"{prefix}{name}.json"
    results = json.loads(path.read_text()) if path.exists() else {"format": 1}
    RESULTS.mkdir(exist_ok=True)
    path.write_text(json.dumps(results | {key: {"hardware": hardware(), **value}}, indent=2) + "\n")
    print(key, json.dumps(value))
