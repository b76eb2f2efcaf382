"""A method that uses each hook, attribute and field that the guide lists and its examples leave out."""

import torch
import torch.nn.functional as F

from vlssl.methods import (
    Count,
    Method,
    Momentum,
    Positive,
    Probability,
    Seen,
    Setup,
    Step,
    Targets,
    TextRows,
    Use,
    View,
    confident,
    mixup,
    sharpen,
)


class EveryHook(Method):
    views = {
        "weak": View(Use.TEACHER),
        "early": View(Use.EARLY),
        "strong": View(Use.SELECTED, strong=True),
        "raw": View(Use.PIXELS, labelled=True),
    }
    student_view = "strong"
    default_weight = 2.0
    gives_pseudo_labels = True
    needs_pixels = True
    reads_weak_view = True

    def __init__(
        self,
        setup: Setup,
        *,
        threshold: Probability = 0.0,
        temperature: Positive = 0.5,
        momentum: Momentum | None = None,
        repeats: Count = 1,
    ) -> None:
        super().__init__(setup)
        assert (setup.classes, setup.pool_size, setup.steps) == (3, 34, 3)
        assert (setup.batch_size, setup.labelled_batch_size, setup.cached) == (4, 4, False)
        assert (setup.width, setup.text_width) == (8, 8)
        assert (len(setup.labels), setup.class_counts().tolist()) == (6, [2, 2, 2])
        assert setup.ramp(0) < setup.ramp(3, share=0.4) == 1
        self.threshold, self.temperature, self.repeats = threshold, temperature, repeats
        self.teacher_decay = setup.momentum(momentum)
        self.second_head = setup.new_head()
        self.register_buffer("updates", torch.tensor(0.0))

    def choose_targets(self, probs, step: Step) -> Targets:
        assert len(step.index) == len(probs)
        assert torch.equal(step.labels, torch.as_tensor(self.setup.labels)[step.labelled_index])
        step.notes["number"] = step.number
        return confident(probs, self.threshold, soft=sharpen(probs, self.temperature))

    def loss(self, logits, targets, step):
        return self.setup.ramp(step + 1) * super().loss(logits, targets, step)

    def extra_losses(self, logits, targets):
        return {"size": 0.01 * logits.square().mean()}

    def further_losses(self, step, targets):
        assert step.notes["number"] == step.number
        pixels = step.pixels("raw")
        assert pixels.shape == (4, 3, 16, 16) and pixels.max() > 1
        assert step.pixel_scale.numel() == 3
        mixed, soft = mixup(pixels, F.one_hot(step.labels, 3).float(), alpha=0.5, strength=1)
        seen = step.run(mixed)
        assert isinstance(seen, Seen)
        assert not step.run(mixed, teacher=True).logits.requires_grad
        torch.testing.assert_close(step.classify(seen.features), seen.logits)
        second_logits = self.second_head(step.seen["early"].features)
        return {
            "mixed": F.cross_entropy(seen.logits, soft),
            "second": F.cross_entropy(second_logits, targets.labels),
        }

    def text_loss(self, rows: TextRows, step):
        assert (rows.bank.shape, rows.texts.shape) == ((3, 8), (3, 8))
        assert rows.similarity.shape == (len(rows.features), 3)
        return rows.usual_loss

    def after_update(self):
        self.updates += 1

    def statistics(self):
        return {"updates": self.updates.clone()}

    def predicting_head(self):
        return self.second_head
