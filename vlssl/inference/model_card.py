"""What a model says of itself: facts and figures from its `info`, and the README.md that holds them."""

from vlssl.evaluation.multi_label_scores import tag_comparisons
from vlssl.evaluation.scores import Scores
from vlssl.evaluation.summary import Summary
from vlssl.models.network import Network
from vlssl.runtime import __version__
from vlssl.runtime.markdown import plain, table

HIDDEN_LABELS = "Training read the hidden labels, so this is a study and no semi-supervised result."


def facts(model: Network, info: Summary) -> dict[str, str]:
    counts = {"Classes": len(model.classes), "Labelled images": info.labelled}
    counts |= {"Unlabelled images": info.unlabelled, "Training steps": info.steps}
    found = {title: f"{count:,}" for title, count in counts.items() if count is not None}
    if info.method:
        found["Method"] = info.trained_with or info.method
    if info.baseline:
        found["Method"] = f"the {info.baseline} alone, which did best on held-out labels"
    if info.kind:
        found["Confidence"] = (
            f"calibrated on the {info.calibrated_on}" if info.calibrated_on else "not calibrated"
        )
    return found


def _accuracy_table(results: dict[str, Scores], trained_with: dict[str, str]) -> str:
    header = ["Classifier", "Accuracy", "Balanced accuracy"]
    rows = [[name, f"{own.accuracy:.1%}", f"{own.balanced_accuracy:.1%}"] for name, own in results.items()]
    if trained_with:
        header.append("Trained with")
        rows = [[*row, trained_with.get(row[0], "")] for row in rows]
    return table(header, *rows)


def card(model: Network) -> str:
    """The model card. It needs no network, because licences were noted when the encoders were loaded."""
    summary = Summary.of(model.info)
    parts = [
        "# Image classifier",
        f"Made with vlssl {__version__}. It gives every image "
        + ("any number of its classes." if model.multi_label else "one of its classes, even if none fits.")
        + (" It flags those that seem to be of no class." if model.flags_outsiders else ""),
        "    vlssl predict THIS_FOLDER photos/ -o predictions.csv",
        table(["Fact", "Value"], *facts(model, summary).items()),
        "## Accuracy",
        *([HIDDEN_LABELS] if model.info.get("read_hidden_labels") else []),
    ]
    measured = summary.comparisons()
    for _, title, results in measured:
        parts += [f"{title}:", _accuracy_table(results, summary.training_by_row())]
    for _, title, own, ranked in (tagged := tag_comparisons(model.info)):
        rows = [[name, f"{r.mean_average_precision:.1%}"] for name, r in ranked.items()]
        parts += [f"{title}:", table(["Classifier", "Mean average precision"], *rows), own.decisions()]
    if not measured and not tagged:
        parts.append("Not measured. Run `vlssl evaluate THIS_FOLDER LABELLED_IMAGES`.")
    weights = [[e.name, f"{e.preprocess.size} px", e.licence or "not known"] for e in model.encoders]
    parts += [
        "## Base weights",
        table(["Encoder", "Image size", "Licence"], *weights),
        "A licence is the one that the publisher's model card or timm stated when the weights were loaded. "
        "Check it, and the terms of the training images, before you pass this model on.",
        "## Classes",
        f"In the order of the probabilities: {', '.join(map(plain, model.classes))}.",
    ]
    if model.thresholds:
        parts.append(f"Their thresholds, in that order: {', '.join(f'{t:g}' for t in model.thresholds)}.")
    return "\n\n".join(parts) + "\n"
