"""Small methods that each lean on one part of the interface."""

import random

import numpy as np
import torch
import torch.nn.functional as F

from vlssl.methods import Method, OnTop, Targets, Use, View


class OneImage(Method):
    """Leaves a different process without a selected image at each step, whatever the weights."""

    def select(self, probs, index, step):
        return Targets(probs.argmax(1), (torch.arange(len(probs)) == step % len(probs)).to(probs))


class Lottery(Method):
    """Draws from all three global generators, and keeps a sum in a parameter that does not learn."""

    def __init__(self, setup):
        super().__init__(setup)
        self.drawn = torch.nn.Parameter(torch.zeros(()), requires_grad=False)

    def select(self, probs, index, step):
        weights = torch.rand(len(probs)).to(probs) * np.random.rand() * random.random()
        self.drawn += weights.sum()
        return Targets(probs.argmax(1), weights / (1 + self.drawn))

    def loss(self, logits, targets, step):
        return torch.rand(()) * super().loss(logits, targets, step)

    def statistics(self):
        return {"drawn": self.drawn}


class Averaged(Method):
    """An averaged teacher, and a call after the optimiser's step."""

    teacher_decay = 0.75

    def __init__(self, setup):
        super().__init__(setup)
        self.register_buffer("updates", torch.tensor(0.0))

    def after_update(self):
        self.updates += 1

    def statistics(self):
        return {"updates": self.updates}


class Contrasted(Method):
    """Features, a trained projection, a memory bank and two strong views."""

    views = {
        "weak": View(Use.TEACHER),
        "strong": View(Use.ALL, strong=True),
        "other": View(Use.ALL, strong=True),
    }

    def __init__(self, setup):
        super().__init__(setup)
        self.projection = torch.nn.Linear(setup.width, 4)
        self.register_buffer("bank", torch.zeros(setup.pool_size, 4))

    def choose_targets(self, probs, step):
        self.bank[step.index] = self.projection(step.seen["weak"].features)
        return super().choose_targets(probs, step)

    def further_losses(self, step, targets):
        first, second = (self.projection(step.seen[name].features) for name in ("strong", "other"))
        return {
            "views": F.mse_loss(first, second),
            "bank": F.mse_loss(first, self.bank.mean(0).expand_as(first)),
        }


class Mixed(Method):
    """A pass over pixels of its own making, and the labelled images' weak and strong logits."""

    views = {
        "labelled": View(Use.EARLY, labelled=True),
        "labelled_strong": View(Use.ALL, strong=True, labelled=True),
        "weak": View(Use.TEACHER),
    }
    student_view = None

    def choose_targets(self, probs, step):
        bar = step.seen["labelled"].logits.softmax(1).amax(1).mean()
        return Targets(probs.argmax(1), (probs.amax(1) >= 0.5 * bar).to(probs), probs)

    def further_losses(self, step, targets):
        pixels, order = step.pixels("weak").float(), torch.randperm(len(step.index))
        mixed = step.run((pixels + pixels[order]) / 2).logits
        return {
            "unlabelled": F.cross_entropy(mixed, (targets.soft + targets.soft[order]) / 2),
            "labelled_strong": F.cross_entropy(step.seen["labelled_strong"].logits, step.labels),
        }


class Contrary(Method):
    """A second head that predicts. It learns each class as the next one, so that its answers show."""

    def __init__(self, setup):
        super().__init__(setup)
        self.head = setup.new_head()

    def further_losses(self, step, targets):
        logits = self.head(step.seen["labelled"].features.detach())
        return {"second": F.cross_entropy(logits, (step.labels + 1) % self.setup.classes)}

    def predicting_head(self):
        return self.head


class Tinted(Method):
    """Learns a change to the pixels, over a number of images that two processes cannot halve."""

    teacher_decay = 0.5

    def __init__(self, setup):
        super().__init__(setup)
        self.tint = torch.nn.Parameter(torch.tensor(np.random.rand(3, 1, 1)))

    def further_losses(self, step, targets):
        pixels = step.pixels("labelled")[:3]
        tinted = step.run(pixels + 50 * self.tint).features
        wanted = step.run(pixels, teacher=True).logits.softmax(1)
        return {"tinted": F.cross_entropy(step.classify(tinted), wanted)}


class Lent(OnTop):
    """A text loss with a projection of its own, from the features to the bank, over any base."""

    def __init__(self, setup, base, *, pull: float = 1.0):
        super().__init__(setup, base)
        self.pull, self.back = pull, torch.nn.Linear(setup.width, setup.text_width)

    def text_loss(self, rows, step):
        distances = 1 - F.cosine_similarity(self.back(rows.features), rows.bank[rows.labels])
        return super().text_loss(rows, step) + self.pull * rows.weights @ distances / rows.weights.sum()
