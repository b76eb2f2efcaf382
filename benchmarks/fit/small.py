"""The test accuracy that `fit --small` costs at 4 labels per class. `benchmarks.fit.speed` has its gains.

python -m benchmarks.fit.small SHARED
"""

from functools import cache
from pathlib import Path

from benchmarks.probe.tasks import EVERYDAY, SPECIALIST, FeatureSet, Split, load_pooled, run_parts
from benchmarks.recording import Trial
from vlssl.commands.fit.small import small_extractor
from vlssl.options.fit import FitOptions
from vlssl.probe.solvers.distillation import distil

LABELS_PER_CLASS = 4


@cache
def load_student(shared: Path, name: str) -> FeatureSet:
    return load_pooled(shared, name).embedded_by(small_extractor(FitOptions()))


def accuracy(split: Split) -> Trial:
    teacher = split.task(LABELS_PER_CLASS)
    student = split.task(LABELS_PER_CLASS, data=load_student(split.shared, split.name))
    solution = teacher.solve()
    head = distil(
        student.features, student.layout, solution.probabilities, student.labels, solution.in_distribution
    )
    figures = {}
    for kind, score in (("plain", teacher.accuracy), ("balanced", teacher.balanced_accuracy)):
        figures[f"probe, {kind}"] = score(teacher.predict(solution.head))
        figures[f"small, {kind}"] = score(student.predict(head))
        figures[f"change, {kind}"] = figures[f"small, {kind}"] - figures[f"probe, {kind}"]
    return figures


if __name__ == "__main__":
    run_parts("fit.small", __doc__, {"accuracy": accuracy}, EVERYDAY + SPECIALIST)
