"""An example from the guide to adding a method, as users have copied it."""

import torch
import torch.nn.functional as F

from vlssl.methods import Alignment, Method, Projection, Queue, Use, View, confident


class CoMatch(Method):
    views = {
        "weak": View(Use.TEACHER),
        "strong": View(Use.ALL, strong=True),
        "second_strong": View(Use.ALL, strong=True),
    }

    def __init__(
        self, setup, *, threshold=0.95, graph_threshold=0.8, projection=64, queue_batches=32, align_batches=32
    ):
        super().__init__(setup)
        self.threshold, self.graph_threshold, self.start = threshold, graph_threshold, queue_batches
        self.project = Projection(setup.width, projection)
        self.align = Alignment(setup.classes, align_batches)
        length = queue_batches * (setup.batch_size + setup.labelled_batch_size)
        self.embeddings, self.probs = Queue(length, projection), Queue(length, setup.classes)

    def choose_targets(self, probs, step):
        probs, weak = self.align(probs), self.project(step.seen["weak"].features)
        step.notes.update(probs=probs, weak=weak)
        if step.number > self.start:  # the bank is full, so the neighbours get a vote
            nearness = (weak @ self.embeddings.rows.T / 0.2).softmax(1)
            probs = 0.9 * probs + 0.1 * nearness @ self.probs.rows
        return confident(probs, self.threshold, soft=probs)

    def further_losses(self, step, targets):
        labelled, first, second = (
            self.project(step.seen[name].features) for name in ("labelled", "strong", "second_strong")
        )
        self.embeddings.push(torch.cat([step.notes["weak"], labelled]))
        self.probs.push(torch.cat([step.notes["probs"], F.one_hot(step.labels, self.setup.classes)]))
        graph = (targets.soft @ targets.soft.T).fill_diagonal_(1)
        graph = F.normalize(graph * (graph >= self.graph_threshold), p=1, dim=1)
        return {"graph": F.cross_entropy(first @ second.T / 0.2, graph)}
