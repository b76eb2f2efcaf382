"""The top of a training run's report: whether it beat the labels alone, and what to do next."""

import os
from pathlib import Path
from typing import Any, Literal

from vlssl.data.collection import counted
from vlssl.evaluation.differences import Difference, from_controls
from vlssl.evaluation.intervals import wilson
from vlssl.evaluation.summary import CONTROL_TITLES, Summary
from vlssl.reports.next_steps import TEST_FOLDER, Advice
from vlssl.reports.verdict import POOR, Verdict
from vlssl.runtime.quoting import shell_words
from vlssl.runtime.user_objects import is_object_name
from vlssl.training.recipe import flat_settings

_SUPERVISED_METHODS = ("supervised", "supervised_strong")
_RIVALS = {"labels_only": "the labels alone", "labels_strong": "the labels alone with strong augmentation"}


def _against_rivals(summary: Summary) -> dict[str, Difference]:
    """The differences from the controls that have the same labels."""
    differences = from_controls(summary)
    titles = {words: CONTROL_TITLES[key] for key, words in _RIVALS.items()}
    return {words: differences[title] for words, title in titles.items() if title in differences}


def _uses_pool(recipe: dict[str, Any]) -> bool:
    has_pool_term = recipe.get("distillation") or recipe.get("alignment")
    return recipe["method"]["name"] not in _SUPERVISED_METHODS or bool(has_pool_term)


def training_verdict(summary: Summary, recipe: dict[str, Any]) -> Verdict:
    """`recipe` is the run's resolved recipe, as plain values."""
    scored = summary.test or summary.val
    if not scored:
        reasons = ["The run had no test or validation images."]
        return Verdict("no", "Do not rely on this model yet: it has not been measured.", reasons, False)

    images = counted(scored.images, "test image" if summary.test else "validation image")
    low, high = wilson(scored.accuracy, scored.images)
    reasons = [f"It was right on {scored.accuracy:.1%} of {images} (95% interval {low:.0%} to {high:.0%})."]
    rivals = _against_rivals(summary)
    for rival, difference in rivals.items():
        value, low, high = (100 * share for share in difference[:3])
        reasons.append(f"Against {rival}, that is {value:+.1f} points ({low:+.1f} to {high:+.1f}).")

    trust: Literal["no", "partly", "yes"] = "partly"
    if summary.read_hidden_labels:
        headline = "This run is an experiment: compare it only with runs that read the hidden labels too."
    elif not _uses_pool(recipe):
        headline = "This run learnt from the labels alone, so it is a baseline."
    elif not rivals:
        headline = "No control shows yet whether this run beats the labels alone."
    elif any(difference.high < 0 for difference in rivals.values()):
        trust, headline = "no", "This run did worse than training on the labels alone."
    elif all(difference.low > 0 for difference in rivals.values()):
        trust, headline = "yes", "This run beat training on the labels alone."
    else:
        headline = "This run is not clearly better than training on the labels alone."
    if min(scored.headline().values()) < POOR:
        reasons.append("The model is often wrong, so do not rely on its answers.")
        trust = "no" if trust == "no" else "partly"
    return Verdict(trust, headline, reasons, needs_labels=False)


def _train_again(text: str, folder: Path, record: dict[str, Any], **settings: object) -> Advice:
    """`text`, and the command that trains the run's recipe with these settings, if there can be one."""
    overrides = [f"{key}={value}" for key, value in settings.items()]
    if any(map(is_object_name, flat_settings(record["recipe"]).values())):
        return Advice(f"{text} Call vlssl.run_recipe again, with {' and '.join(overrides)}.")
    place = record.get("started_in") or "the folder where the run began"  # the recipe's paths start there
    return Advice(
        f"{text} Run this in {place}.", shell_words("vlssl", "train", folder / "recipe.yaml", *overrides)
    )


def training_steps(folder: Path, summary: Summary, record: dict[str, Any]) -> list[Advice]:
    """What to do after the run in `folder`, in order. `record` is its run.json."""
    folder = Path(os.path.abspath(folder))
    recipe = record["recipe"]
    steps = []
    if not summary.test:
        images = folder / TEST_FOLDER
        text = f"Measure it. Put images that it has not seen in {images}, with a subfolder for each class."
        steps.append(Advice(text, shell_words("vlssl", "evaluate", folder, images)))
    elif _uses_pool(recipe) and not _against_rivals(summary):
        text = "Train its controls on the same labels. This run is not trained again."
        steps.append(_train_again(text, folder, record, output=folder, **{"train.compare": "true"}))
    else:
        text = "One seed can mislead. Try another, or let vlssl study pair several."
        seed = recipe["seed"] + 1
        steps.append(_train_again(text, folder, record, output=f"{folder}-seed{seed}", seed=seed))
    if not is_object_name(recipe["encoder"]["name"]):
        text = "Try it on any photo, at the address that this prints."
        steps.append(Advice(text, shell_words("vlssl", "serve", folder)))
    return steps
