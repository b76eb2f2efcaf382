"""Ways to adapt DINOv2-small to a pool at the scale of a CPU: its last two blocks, over stored activations.

    python benchmarks/tune_attempts.py SHARED WORK pcb_defects blood_cells dermoscopy solar_cells

Each is scored on 30% of the pool, which it never sees, and on the test images.
A new probe gets the tuned features beside the frozen ones. Figures are balanced accuracies at four labels a
class, for several draws of the labels; the network that the probe teaches is tuned for the first only.
"""

import argparse
import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import probe_sets
import torch
import torch.nn.functional as F
from fit_common import record
from vlssl.probe.solver import probabilities, solve

from vlssl.commands.fit.small import small_encoder
from vlssl.data.images import open_image
from vlssl.data.views import Augment, decode_side, plain_view
from vlssl.models.encoders.compact import pooled
from vlssl.models.encoders.details import parts_of
from vlssl.models.heads import fitted_head

BLOCKS, SHOTS, DRAWS, BATCH, RATE = 2, 4, 3, 32, 1e-4
EPOCHS = {"self-supervised": 3, "pseudo-labels": 5}


@torch.no_grad()
def activations(encoder, files, view, place):
    """What enters the blocks that are tuned, kept in the file `place`."""
    if not place.exists():
        images = (view(open_image(str(file), decode_side(encoder.preprocess))) for file in files)
        rows = (encoder.states((x[None] - encoder.mean) / encoder.std, -BLOCKS)[-1].half() for x in images)
        torch.save(torch.cat(list(rows)), place)
    return torch.load(place)


def summed_up(top, tokens):
    """The class token beside the mean patch, from a random half of the patches when training."""
    if top.training:
        tokens = tokens[:, [0, *(1 + torch.randperm(tokens.shape[1] - 1)[::2]).tolist()]]
    tokens = top(tokens.float())
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


@torch.no_grad()
def embedded(top, tokens):
    """`summed_up` for a head, and the class token, centre and peaks for a new probe."""
    last = torch.cat([top.eval()(batch.float()) for batch in tokens.split(BATCH)])
    both = torch.cat([last[:, 0], last[:, 1:].mean(1)], 1)
    return both, torch.cat([last[:, 0], *pooled(last[:, 1:])], 1).numpy()


def train(top, head, loss, count, epochs):
    optimiser = torch.optim.AdamW([*top.parameters(), *head.parameters()], RATE)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(count).tensor_split(count // BATCH)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, len(batches), pct_start=0.15)
    top.train()
    for rows in batches:
        optimiser.zero_grad()
        loss(rows).backward()
        optimiser.step()
        schedule.step()


def self_supervised(top, views, start, targets):
    """SimCLR's loss between the plain and the augmented view, on standardised features."""
    head = torch.nn.BatchNorm1d(start.shape[1])

    def loss(rows):
        first, second = (F.normalize(head(summed_up(top, view[rows])), dim=1) for view in views)
        logits, own = first @ second.T / 0.2, torch.arange(len(rows))
        return F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)

    train(top, head, loss, len(start), EPOCHS["self-supervised"])


def pseudo_labels(top, views, start, targets):
    """Cross-entropy to the probe's probabilities, each image weighted by the probe's confidence."""
    head = fitted_head(start, targets)

    def loss(rows):
        tokens = torch.where(torch.rand(len(rows), 1, 1) < 0.5, *(view[rows] for view in views))
        each = F.cross_entropy(head(summed_up(top, tokens)), targets[rows], reduction="none")
        return (each * targets[rows].amax(1)).mean()

    train(top, head, loss, len(start), EPOCHS["pseudo-labels"])
    return head


def attempts(args, name):
    data = probe_sets.load(args.shared, name)
    data["features"].append(np.arange(len(data["paths"]))[:, None])  # so that a task tells its images
    task = next(probe_sets.tasks(argparse.Namespace(shared=args.shared, splits=1, develop=True), name, SHOTS))
    frozen, pool = data["features"][:-1], task.features[-1][:, 0]
    scored = {"pool": task.test_features[-1][:, 0], "test": np.char.startswith(data["paths"], "test/")}
    truth = np.array([list(data["classes"]).index(path.split("/")[1]) for path in data["paths"]])

    def score(chances):
        each = {key: replace(task, test_labels=truth[rows]) for key, rows in scored.items()}
        return {key: round(each[key].scores(chances[scored[key]].argmax(1))[1], 1) for key in scored}

    def probe(features, parts, labels):
        text = [task.text[0], *[None] * (len(features) - 1)]
        head = solve([x[pool] for x in features], labels, task.n_classes, text, parts=parts).head
        return probabilities(head, features)

    encoder, rng = small_encoder(), np.random.default_rng(0)
    files, preprocess = [args.shared / "data" / name / path for path in data["paths"]], encoder.preprocess
    augment = Augment(flip_vertical=True)
    plain = activations(encoder, files, lambda x: plain_view(x, preprocess), args.work / f"{name}.states.pt")
    varied = activations(
        encoder,
        [files[row] for row in pool],
        lambda x: augment.view(x, preprocess, rng, strong=False).rot90(int(rng.integers(4)), (1, 2)),
        args.work / f"{name}.varied.pt",
    )
    orders = [np.random.default_rng(seed).permutation(len(pool)) for seed in range(1, DRAWS)]
    draws = [task.labels, *(task.labelled(o[task.keep(o).first(SHOTS)]).labels for o in orders)]
    taught = [probe(frozen, task.parts, labels) for labels in draws]
    targets, given = torch.from_numpy(taught[0][pool]), task.labels >= 0
    targets[given] = torch.eye(task.n_classes)[task.labels[given]]
    results, start = {"probe": [score(own) for own in taught]}, None
    parts = [*task.parts, [(kind, encoder.shape["width"]) for kind, _ in parts_of(encoder)]]
    methods = {"untuned": None, "self-supervised": self_supervised, "taught": pseudo_labels}
    for title, method in methods.items():
        torch.manual_seed(0)
        top = copy.deepcopy(torch.nn.Sequential(*encoder.net.blocks[-BLOCKS:], encoder.net.norm))
        head = method and method(top.requires_grad_(), [plain[pool], varied], start, targets)
        both, features = embedded(top, plain)
        np.save(args.work / f"{name}.{title}.npy", features)
        start = both[pool] if start is None else start
        with torch.no_grad():
            results[f"{title}, own head"] = [score((head or fitted_head(both[pool], targets))(both).numpy())]
        probes = (probe([*frozen, features], parts, labels) for labels in draws[: 1 if head else DRAWS])
        results[f"{title}, new probe"] = [score(own) for own in probes]
        print(name, title, results, flush=True)
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", nargs="+")
    given = parser.parse_args()
    for each in given.sets:
        record("tune", f"{each}, attempts", attempts(given, each))
