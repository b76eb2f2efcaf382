"""The one results file of `./run gpu-check`, and the targets that it is compared with."""

import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from against_usb import EAGER, EDITED, REPLAYED, USB, Figures, ratio, typical

from vlssl.runtime.cores import cores
from vlssl.storage.files import read_json, write_json

FORMAT = 1
SPEED = "steps_per_second"
TARGET_BATCH = 32


def machine() -> dict[str, Any]:
    """Each stage notes its own, because stages can run on different days and machines."""
    describe = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    in_checkout = (Path(__file__).parents[1] / ".git").exists()
    return {
        "card": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "cores": cores(),
        "versions": {name: version(name) for name in ("torch", "transformers", "timm")},
        "commit": subprocess.run(describe, capture_output=True, text=True).stdout.strip()
        if in_checkout
        else None,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
    }


@dataclass(frozen=True)
class ResultsFile:
    """An entry for each stage. Every change is written at once, so a killed check keeps what it had."""

    path: Path

    def read(self) -> dict[str, Any]:
        return read_json(self.path, FORMAT) if self.path.exists() else {"format": FORMAT}

    def begin(self, stage: str) -> None:
        """Replace the entry of `stage`, and leave those of the others."""
        write_json(self.path, self.read() | {stage: {"status": "running", **machine()}})

    def update(self, stage: str, **values: Any) -> None:
        results = self.read()
        write_json(self.path, results | {stage: results[stage] | values})


def targets(rounds: list[dict[str, Figures]], judged: bool) -> list[dict[str, Any]]:
    """Each target beside its measurement. `met` is None if that is missing, or the run is not `judged`."""

    def target(name: str, measured: float | None, relation: str, bound: float) -> dict[str, Any]:
        met = None
        if judged and measured is not None:
            met = measured >= bound if relation == "at least" else measured <= bound
        return {"figure": name, "target": f"{relation} {bound:g}", "measured": measured, "met": met}

    rows = []
    for loop in (EAGER, REPLAYED):
        rows += [
            target(f"{loop}: speed over USB's", ratio(rounds, loop, USB, SPEED), "at least", 2),
            target(
                f"{loop}: share of the time the GPU is busy", typical(rounds, loop, "busy"), "at least", 0.9
            ),
            target(f"{loop}: peak memory over USB's", ratio(rounds, loop, USB, "peak_gib"), "at most", 1),
        ]
    first_step = typical(rounds, REPLAYED, "first_step_seconds")
    return [
        *rows,
        target("replayed: seconds to compile and capture", first_step, "at most", 120),
        target("replayed: cost of token edits", ratio(rounds, REPLAYED, EDITED, SPEED), "at most", 1.7),
    ]


def summary(results: dict[str, Any]) -> str:
    """The file in a few lines, for the terminal."""
    lines = []
    for stage, entry in results.items():
        if stage == "format":
            continue
        lines.append(
            f"{stage}: {entry['status']}, on {entry['card'] or 'no GPU'}. {entry.get('error') or ''}"
        )
        for row in entry.get("targets", []):
            measured = "not measured" if row["measured"] is None else f"{row['measured']:.3g}"
            verdict = {True: ", met", False: ", MISSED", None: ""}[row["met"]]
            lines.append(f"  {row['figure']}: {measured} ({row['target']}{verdict})")
        if entry.get("judged") is False:
            lines.append(f"  No verdicts: the targets are for a ViT-B/16 on a GPU, at batch {TARGET_BATCH}.")
        if "runs" in entry:
            lines.append(f"  {entry['runs_done']} of {entry['runs']} runs have finished.")
    return "\n".join(lines)
