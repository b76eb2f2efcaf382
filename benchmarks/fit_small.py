"""What `fit --small` loses beside the probe, at four labels a class.

    python benchmarks/fit_small.py SHARED

`fit_small_speed.py` has what it gains.
"""

from dataclasses import replace

import numpy as np
import probe_sets
from vlssl.features.embed import embed
from vlssl.probe.distillation import teach
from vlssl.probe.solver import probabilities

from vlssl.commands.fit.small import small_encoder
from vlssl.data.collection import ImageSet
from vlssl.data.stores import Files
from vlssl.models.encoders.details import parts_of


def accuracy(args, name):
    encoder, data = small_encoder(), probe_sets.load(args.shared, name)
    images = ImageSet.of(Files(args.shared / "data" / name / path for path in data["paths"]))
    data["features"].append(embed(encoder, images))  # so that each task deals these out with the rest
    for whole in probe_sets.tasks(args, name, 4):
        task = replace(
            whole, **{key: getattr(whole, key)[:-1] for key in ("features", "text", "test_features")}
        )
        solution = task.solve()
        head = teach(
            whole.features[-1:], [parts_of(encoder)], solution.probabilities, task.labels, solution.inside
        )
        probe = task.scores(task.probabilities(solution.head).argmax(1))
        small = task.scores(probabilities(head, whole.test_features[-1:]).argmax(1))
        figures = {"probe": probe, "small": small, "change": np.subtract(small, probe)}
        yield {
            f"{title}, {kind}": own[place]
            for place, kind in enumerate(("plain", "balanced"))
            for title, own in figures.items()
        }


if __name__ == "__main__":
    probe_sets.main("fit_small", __doc__, {"accuracy": accuracy}, probe_sets.EVERYDAY + probe_sets.SPECIALIST)
