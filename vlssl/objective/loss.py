"""The training loss: L = L_s + λ_u · L_u + the method's further terms + λ_c · L_c + λ_t · L_TEDS.

SemiVisBooster is this sum with text guidance, TA-FixMatch with token edits, and FixMatch_F with a frozen
teacher. A text-aligned student adds the terms `distillation` and `alignment`.
"""

from collections.abc import Mapping
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from vlssl.data.batches import Batch
from vlssl.data.view_makers import WITH_GRADIENT, Use, View, independent
from vlssl.methods.base import LABELLED, Method, Targets
from vlssl.methods.stacking import overrides
from vlssl.models.network import Network
from vlssl.objective.debias import Debias
from vlssl.objective.forward_passes import ForwardPasses
from vlssl.objective.teachers import Teacher
from vlssl.objective.terms.base import LossTerm, PoolTerm, join_by_name, with_pool_view
from vlssl.objective.terms.classification import labelled_loss, method_losses, unlabelled_loss
from vlssl.objective.terms.distillation import Distillation
from vlssl.objective.terms.text_guidance import Guidance, contrastive_inputs
from vlssl.objective.token_edits import TokenEdits
from vlssl.objective.validation import CheckedMethod, MethodHooks, is_shipped
from vlssl.objective.wrong_labels import WrongLabelControl
from vlssl.runtime import processes

# The hooks that are given the whole step, and so may read the weak view's output.
STEP_HOOKS = ("choose_targets", "further_losses", "text_loss")
PREDICTED = "predicted"  # the weak view, where only the history needs the student to see it


class StepOutput(NamedTuple):
    """The loss of a batch and what is logged about it. It covers the global batch, on every process."""

    loss: Tensor
    statistics: dict[str, Tensor]
    pool_index: Tensor | None = None  # the unlabelled images' indices in the pool
    targets: Targets | None = None
    confidence: Tensor | None = None  # the probability that the weak view gave each pseudo-label
    student: Tensor | None = None  # the class that the student itself gives each weak view


class Objective(nn.Module):
    """The model with everything else that its loss depends on. Called on a batch, it gives the loss.

    Checkpoints key on the names of the submodules, so renaming one needs a migration.

    Args:
        model: The student.
        method: Turns the weak view's probabilities into targets.
        weight: λ_u, or None for the method's default.
        labelled_weight: Multiplies L_s.
        debias: DebiasPL's correction of the pseudo-labels.
        guidance: SemiVisBooster's text losses.
        edits: TA-FixMatch's token edits.
        teacher: A frozen source of the weak view's probabilities, in place of the student.
        wrong_labels: Drops or corrects the teacher's wrong pseudo-labels, or keeps them from one loss.
        predicts: Whether each output holds the student's own predictions. That never affects training.
        terms: Any further terms, by the section of the recipe that turned each on.
        bucket: How rejected images are skipped. See `ForwardPasses`.
    """

    def __init__(
        self,
        model: Network,
        method: Method,
        *,
        weight: float | None = None,
        labelled_weight: float = 1.0,
        debias: Debias | None = None,
        guidance: Guidance | None = None,
        edits: TokenEdits | None = None,
        teacher: Teacher | None = None,
        wrong_labels: WrongLabelControl | None = None,
        predicts: bool = False,
        terms: Mapping[str, LossTerm] | None = None,
        bucket: int | None = 1,
    ) -> None:
        super().__init__()
        self._checked_method = None
        if not is_shipped(method):
            self._checked_method = CheckedMethod(method, model, guidance)
        self.model = model
        self.method = method
        self.debias = debias
        self.guidance = guidance
        self.edits = edits if edits and edits.active else None
        self.teacher = teacher
        self.wrong_labels = wrong_labels
        self.predicts = predicts
        self.terms = nn.ModuleDict(terms)
        self.average = None  # a moving average of the student, as in Mean Teacher
        if method.teacher_decay is not None and not teacher:
            self.average = _moving_average(model, method.teacher_decay)
        self.weight = method.default_weight if weight is None else weight
        self.labelled_weight = labelled_weight
        self.bucket = bucket

        self.views = independent({"labelled": LABELLED, **method.views})  # what each batch must hold
        self._contrasted_views = self._choose_contrasted_views()
        if any(isinstance(term, PoolTerm) for term in self.terms.values()):
            self.views = independent(with_pool_view(self.views))
        if teacher:
            if not self._needs_weak_view_beside_teacher():
                del self.views["weak"]
            self.views |= teacher.views()
        if predicts and (teacher or self.average or not method.uses_pool()):
            self.views[PREDICTED] = View(Use.PIXELS)
        # One pass of the weak view can serve the targets and the text loss, if it is the student's.
        self._weak_with_gradient = (
            "weak" in self._contrasted_views and self.views["weak"].use is Use.TEACHER and not self.average
        )

    @property
    def hooks(self) -> MethodHooks:
        """The method, within a checking wrapper if it comes from outside the package."""
        return self._checked_method or self.method

    def forward(self, batch: Batch) -> StepOutput:
        """The loss of one batch, L = L_s + λ_u · L_u + further terms + λ_c · L_c + λ_t · L_TEDS.

        With z the student's logits, x the B labelled images and u the U unlabelled ones:

        1. The weak views give probabilities p (U, classes), without gradient. They come from the student, its
           moving average or a frozen teacher.
        2. The method turns p into pseudo-labels ŷ (U,) and weights w (U,).
        3. L_s = mean CE(z(weak x), y), and by default L_u = mean w · CE(z(strong u), ŷ), as in FixMatch
           (Sohn et al., 2020).
        4. The method and the recipe's `LossTerm`s add their further terms.
        5. Text guidance adds L_c, which contrasts image features with the classes' texts, and L_TEDS, which
           keeps those texts apart, as in SemiVisBooster (Zhang et al., 2025).

        Args:
            batch: This process's share of the batch. Each view is (images, 3, size, size), with pixels from 0
                to 255, or (images, width) if features are cached.

        Returns:
            The scalar loss over the global batch, with each term as a statistic `loss_NAME`.
        """
        step = self._forward_passes(batch)
        student = self._separate_predictions(batch) if PREDICTED in self.views else None
        step.before_selection()
        targets, confidence = self._pseudo_label(step)
        if self.predicts and student is None:
            student = step.outputs["weak"].logits.argmax(1)
        step.after_selection(targets)
        classified, contrasted = self._targets_by_loss(targets, step.index)

        labelled = labelled_loss(step)  # L_s
        unlabelled = unlabelled_loss(step, classified, self.hooks, self.weight, self.debias)  # λ_u · L_u
        further = method_losses(step, classified, self.hooks, self.weight)
        if labelled and "labelled" in further:  # the one term that a method may replace
            labelled["labelled"] = further.pop("labelled")
        if self.labelled_weight != 1:
            losses = labelled or further
            losses["labelled"] = self.labelled_weight * losses["labelled"]
        text = self._text_losses(step, contrasted)  # λ_c · L_c and λ_t · L_TEDS
        added = [term(step, classified) for term in self.terms.values()]

        terms = join_by_name(labelled, unlabelled, further, text, *added)
        loss = torch.stack(list(terms.values())).sum()

        statistics = self._statistics(loss, terms, step)
        logged_targets = None if confidence is None else targets
        return StepOutput(loss, statistics, step.index, logged_targets, confidence, student)

    def _forward_passes(self, batch: Batch) -> ForwardPasses:
        return ForwardPasses(
            self.model,
            batch,
            self.views,
            self.edits,
            self.bucket,
            teacher=cast(Network, self.average.module) if self.average else None,
            weak_with_gradient=self._weak_with_gradient,
        )

    @torch.no_grad()
    def _pseudo_label(self, step: ForwardPasses) -> tuple[Targets, Tensor | None]:
        """The method's targets, and the probability that the weak view gave each pseudo-label."""
        if not self.method.uses_pool():
            for term in self.terms.values():
                if isinstance(term, Distillation):  # for the token edits and the logs
                    return term.pseudo_labels(step.index)
            return Targets(torch.zeros_like(step.index), torch.zeros_like(step.index).float()), None
        if self.teacher:
            probs = processes.gather(self.teacher(step.batch))
        else:
            probs = step.outputs["weak"].logits.softmax(1)
        targets = self.hooks.choose_targets(self.debias(probs) if self.debias else probs, step)
        if self.wrong_labels:
            targets = self.wrong_labels.for_any_loss(targets, step.index)
        classes = targets.labels.clamp_min(0)  # a method may give -100, which cross-entropy ignores
        return targets, probs.gather(1, classes[:, None])[:, 0]

    def _targets_by_loss(self, targets: Targets, index: Tensor) -> tuple[Targets, Targets]:
        """The targets of the classification loss, and those of the contrastive loss."""
        control = self.wrong_labels
        if not control:
            return targets, targets
        return control.for_classification(targets, index), control.for_contrastive(targets, index)

    @torch.no_grad()
    def _separate_predictions(self, batch: Batch) -> Tensor:
        """The student's classes (images,) for the weak views, where another model makes the pseudo-labels.

        The pass is in evaluation mode, so it draws no random number and moves no statistic.
        """
        was_training = self.model.training
        with torch.compiler.set_stance("force_eager"):
            logits = self.model.eval()(batch.views[PREDICTED])
        self.model.train(was_training)
        return processes.gather(logits.argmax(1))

    def _text_losses(self, step: ForwardPasses, targets: Targets) -> dict[str, Tensor]:
        if not self.guidance:
            return {}
        features, labels, weights = contrastive_inputs(step, targets, self._contrasted_views)
        return self.guidance(features, labels, weights, lambda rows: self.hooks.text_loss(rows, step))

    def _statistics(self, loss: Tensor, terms: dict[str, Tensor], step: ForwardPasses) -> dict[str, Tensor]:
        logged = join_by_name(
            {"loss": loss},
            {f"loss_{name}": term for name, term in terms.items()},
            step.logged,
            self.guidance.statistics() if self.guidance else {},
            self.hooks.statistics(),
        )
        return {name: value.detach().clone() for name, value in logged.items()}

    @torch.no_grad()
    def before_step(self, batch: Batch) -> None:
        """Rebuild the token edits' dictionary if `batch` holds images for it.

        This is kept out of `forward`, which must do the same work in every step to be replayed as a graph.
        """
        if not self.edits or "dictionary" not in batch.views:
            return
        encoder = self.model.encoders[0]
        with encoder.statistics_untouched(), torch.compiler.set_stance("force_eager"):
            tokens = encoder.tokens(batch.views["dictionary"])
        self.edits.rebuild_dictionary(tokens, batch.shared_generator())
        # All processes take the first one's dictionary, because a CNN's drop path differs between them.
        self.edits.dictionary.copy_(processes.gather(self.edits.dictionary[None])[0])

    @torch.no_grad()
    def after_update(self) -> None:
        """Call this after each step of the optimiser."""
        if self.average:
            self.average.update_parameters(self.model)
        self.hooks.after_update()

    def batch_norm_views(self) -> list[str]:
        """The views that BatchNorm takes its statistics from: those that share the labelled images' pass."""
        views = {name: view for name, view in self.views.items() if view.preprocess is None}
        views.pop(PREDICTED, None)
        if views["labelled"].use not in WITH_GRADIENT:  # the method mixes all of its views into one pass
            return list(views)
        if views.get("strong", View(Use.PIXELS)).use not in WITH_GRADIENT:
            return ["labelled"]
        shared_uses = WITH_GRADIENT if self.average else (*WITH_GRADIENT, Use.TEACHER)
        return [name for name, view in views.items() if view.use in shared_uses]

    def _choose_contrasted_views(self) -> list[str]:
        """The unlabelled views that the text loss contrasts."""
        if not (self.guidance and self.method.gives_pseudo_labels and self.method.uses_pool()):
            return []
        student_view = self.method.student_view or ("strong" if "strong" in self.views else "weak")
        if self.guidance.weak_rows and student_view != "weak":
            return [student_view, "weak"]
        return [student_view]

    def _needs_weak_view_beside_teacher(self) -> bool:
        """A frozen teacher supplies the probabilities, so the student's weak pass can often be saved."""
        method_reads_it = self.method.reads_weak_view and overrides(self.method, *STEP_HOOKS)
        return method_reads_it or "weak" in (*self._contrasted_views, self.method.student_view)


def _moving_average(model: Network, decay: float) -> AveragedModel:
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(decay))
    average.update_parameters(model)  # the first update only copies
    return average.requires_grad_(False)
