"""The one results file of `./run gpu-check`, and the targets that it is compared with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.gpu.loops import EAGER, EDITED, REPLAYED, USB, Figures, median_of, median_ratio
from benchmarks.recording import provenance
from vlssl.storage.files import read_json, write_json

FORMAT = 1
SPEED = "steps_per_second"
TARGET_BATCH = 32


@dataclass(frozen=True)
class ResultsFile:
    """An entry for each stage. Every change is written at once, so a killed check keeps what it had."""

    path: Path

    def read(self) -> dict[str, Any]:
        return read_json(self.path, FORMAT) if self.path.exists() else {"format": FORMAT}

    def begin(self, stage: str) -> None:
        """Replace the entry of `stage`. Each names its machine, since stages can run on different ones."""
        write_json(self.path, self.read() | {stage: {"status": "running", **provenance()}})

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
        speed = median_ratio(rounds, loop, USB, SPEED)
        memory = median_ratio(rounds, loop, USB, "peak_gib")
        busy = median_of(rounds, loop, "busy")
        rows.append(target(f"{loop}: speed over USB's", speed, "at least", 2))
        rows.append(target(f"{loop}: share of the time the GPU is busy", busy, "at least", 0.9))
        rows.append(target(f"{loop}: peak memory over USB's", memory, "at most", 1))
    first_step = median_of(rounds, REPLAYED, "first_step_seconds")
    edit_cost = median_ratio(rounds, REPLAYED, EDITED, SPEED)
    rows.append(target("replayed: seconds to compile and capture", first_step, "at most", 120))
    rows.append(target("replayed: cost of token edits", edit_cost, "at most", 1.7))
    return rows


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
