"""The whole objective. SemiVisBooster, TA-FixMatch and FixMatch_F are choices of its parts."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from vlssl.data.batches import Batch
from vlssl.data.viewers import WITH_GRADIENT, Use, independent
from vlssl.methods.base import LABELLED, Method, Targets
from vlssl.methods.on_top import overrides
from vlssl.models.network import Network
from vlssl.objective.debias import Debias
from vlssl.objective.guidance import Guidance
from vlssl.objective.passes import Passes
from vlssl.objective.teachers import Teacher
from vlssl.objective.token_edits import TokenEdits
from vlssl.objective.validation import STEP_HOOKS, Checks, require_setup
from vlssl.runtime import processes


class Output(NamedTuple):
    """Everything here is over the global batch, and the same on every process."""

    loss: Tensor
    statistics: dict[str, Tensor]
    pool_index: Tensor | None = None
    targets: Targets | None = None
    confidence: Tensor | None = None  # the probability that the weak view gave each pseudo-label


class Learner(nn.Module):
    def __init__(
        self,
        model: Network,
        method: Method,
        *,
        weight: float | None = None,
        debias: Debias | None = None,
        guidance: Guidance | None = None,
        edits: TokenEdits | None = None,
        teacher: Teacher | None = None,
        bucket: int | None = 1,
    ) -> None:
        super().__init__()
        require_setup(method)
        self.model, self.method, self.debias, self.guidance = model, method, debias, guidance
        self.edits = edits if edits and edits.active else None
        self.weight = method.default_weight if weight is None else weight
        self.bucket = bucket
        self.teacher, self.average = teacher, None
        if method.teacher_decay is not None and not teacher:
            average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(method.teacher_decay))
            average.update_parameters(model)  # the first update only copies
            self.average = average.requires_grad_(False)
        self.checks = Checks(method, bool(guidance), self.parameters())
        self.views = independent({"labelled": LABELLED, **method.views})
        self._guided = self._guided_views()
        if teacher:
            reads_weak = method.reads_weak_view and overrides(method, *STEP_HOOKS)
            if not reads_weak and "weak" not in (*self._guided, method.student_view):
                del self.views["weak"]
            self.views |= teacher.views()
        # The weak view's pass for the targets can serve guidance too, unless it is an averaged teacher's.
        self._guide_weak = (
            "weak" in self._guided and self.views["weak"].use is Use.TEACHER and not self.average
        )

    def forward(self, batch: Batch) -> Output:
        teacher: Any = self.average.module if self.average else None
        step = Passes(
            self.model,
            batch,
            self.views,
            self.edits,
            self.bucket,
            teacher=teacher,
            guide_weak=self._guide_weak,
        )
        self.checks.begin()
        targets, confidence = self._pseudo_label(step)
        losses = self._losses(step, targets)
        if self.guidance:
            rows = self.guidance.rows(*self._contrasted(step, targets))
            own = self.checks.terms("text_loss", {"contrastive": self.method.text_loss(rows, step)})
            losses |= self.guidance.terms(own["contrastive"], rows.texts)
        self.checks.losses(losses, step.results())
        return self._output(losses, step, targets)._replace(confidence=confidence)

    def _losses(self, step: Passes, targets: Targets) -> dict[str, Tensor]:
        """The labelled loss, L_u with or without token edits, and the method's own terms."""
        method, checked, seen, losses = self.method, self.checks.terms, step.after_selection(targets), {}
        guided = ["contrastive", "teds"] if self.guidance else []
        if self.views["labelled"].use in WITH_GRADIENT:
            losses["labelled"] = F.cross_entropy(seen["labelled"].logits, step.labels)
        if method.student_view:
            logits = self._with_margin(seen[method.student_view].logits)
            losses |= checked("loss", {"unlabelled": (plain := method.loss(logits, targets, step.number))})
            if self.edits:
                edited = method.loss(self._with_margin(seen["edited"].logits), targets, step.number)
                losses["unlabelled"] = torch.lerp(plain, edited, self.edits.weight)
                step.logged |= {"loss_plain": plain, "loss_edited": edited}
            losses |= checked("extra_losses", method.extra_losses(logits, targets), [*losses, *guided])
            losses["unlabelled"] = self.weight * losses["unlabelled"]
        taken = {*losses, *guided} - {"labelled"}
        for name, term in checked("further_losses", method.further_losses(step, targets), taken).items():
            losses[name] = self.weight * term if name.startswith("unlabelled") else term
        return losses

    def batch_norm_views(self) -> list[str]:
        """The views that BatchNorm's statistics are taken from: those of the labelled images' pass."""
        own = {name: view for name, view in self.views.items() if view.preprocess is None}
        if own["labelled"].use not in WITH_GRADIENT:  # the method mixes its views into a pass of its own
            return list(own)
        if "strong" in own and own["strong"].use in WITH_GRADIENT:
            uses = (*WITH_GRADIENT, *([] if self.average else [Use.TEACHER]))
            return [name for name, view in own.items() if view.use in uses]
        return ["labelled"]

    @torch.no_grad()
    def before_step(self, batch: Batch) -> None:
        """What only some batches ask for, kept out of `forward` so that every step there is the same."""
        if self.edits and "dictionary" in batch.views:
            encoder = self.model.encoders[0]
            with encoder.statistics_untouched(), torch.compiler.set_stance("force_eager"):
                tokens = encoder.tokens(batch.views["dictionary"])
            self.edits.rebuild_dictionary(tokens, batch.shared_generator())
            # The first process's, because a CNN's drop path differs between them.
            self.edits.dictionary.copy_(processes.gather(self.edits.dictionary[None])[0])

    @torch.no_grad()
    def after_update(self) -> None:
        if self.average:
            self.average.update_parameters(self.model)
        self.method.after_update()
        self.checks.state()

    def _pseudo_label(self, step: Passes) -> tuple[Targets, Tensor | None]:
        """From the weak views, as the model itself, its average or a frozen teacher sees them."""
        step.before_selection()
        if not self.method.uses_pool():
            return Targets(step.index, step.index.float()), None  # both empty
        with torch.no_grad():
            if self.teacher:
                probs = processes.gather(self.teacher(step.batch))
            else:
                probs = step.made["weak"].logits.softmax(1)
            targets = self.method.choose_targets(self.debias(probs) if self.debias else probs, step)
        targets = self.checks.targets(targets, probs)
        return targets, probs.gather(1, targets.labels[:, None].clamp_min(0))[:, 0]  # a method may give -100

    def _with_margin(self, logits: Tensor) -> Tensor:
        return logits + self.debias.margin() if self.debias else logits

    def _guided_views(self) -> list[str]:
        """The unlabelled views that give rows to the text loss."""
        if not (self.guidance and self.method.gives_pseudo_labels and self.method.uses_pool()):
            return []
        first = self.method.student_view or ("strong" if "strong" in self.views else "weak")
        return list(dict.fromkeys([first, *["weak"] * self.guidance.weak_rows]))

    def _contrasted(self, step: Passes, targets: Targets) -> list[Tensor]:
        """The features, labels and weights of the text loss's rows. A view without a gradient gets a pass."""

        def features(name: str) -> Tensor:
            ready = step.views[name].use in WITH_GRADIENT
            return (step.made[name] if ready else step.run(step.pixels(name))).features

        rows = [(features(name), targets.labels, targets.weights) for name in self._guided]
        labelled = features("labelled")
        rows.append((labelled, step.labels, torch.ones_like(labelled[:, 0])))
        return [torch.cat(column) for column in zip(*rows, strict=True)]

    def _output(self, losses: dict[str, Tensor], step: Passes, targets: Targets) -> Output:
        total = torch.stack(list(losses.values())).sum()
        logged = {"loss": total, **{f"loss_{name}": term for name, term in losses.items()}, **step.logged}
        logged |= self.guidance.statistics() if self.guidance else {}
        logged |= self.checks.statistics(self.method.statistics(), logged)
        statistics = {name: value.detach().clone() for name, value in logged.items()}
        return Output(total, statistics, step.index, targets if self.method.uses_pool() else None)
