"""The two further outputs of an export whose model has thresholds, in NumPy and as nodes of an ONNX graph.

The nodes follow `vlssl.models.decision` step by step, and every export compares the two.
"""

from typing import Any

import numpy as np

from vlssl.data.collection import UNLABELLED
from vlssl.inference.classifier import Classifier
from vlssl.models.decision import Limits

DECISION_OUTPUTS = ("predictions", "review")


def decision_outputs(model: Classifier, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's class index or row of 0 and 1, and a mask of those to review, which have -1 instead."""
    answers, review = model.decide(probabilities)
    return np.where(review[:, None] if model.multi_label else review, UNLABELLED, answers), review


class _Nodes:
    """Appends operators to an `onnx_ir.Graph`, as in `nodes("Not", value)`. An array becomes a constant."""

    def __init__(self, graph: Any) -> None:
        import onnx_ir

        self._ir, self._tape = onnx_ir, onnx_ir.tape.Tape(graph)

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Any:
        ir = self._ir
        values = [
            each if isinstance(each, ir.Value) else self("Constant", value=ir.tensor(np.asarray(each)))
            for each in inputs
        ]
        output = self._tape.op(operator, values, attributes)
        output.name = f"decision/{len(self._tape.nodes)}"
        return output

    def cast(self, value: Any, dtype: type) -> Any:
        return self("Cast", value, to=self._ir.DataType.from_numpy(np.dtype(dtype)))

    def reaches(self, probabilities: Any, thresholds: np.ndarray) -> Any:
        """The thresholds are rounded up to float32, which changes no comparison with a float32."""
        rounded = thresholds.astype(np.float32)
        rounded = np.where(rounded < thresholds, np.nextafter(rounded, np.float32(np.inf)), rounded)
        return self("GreaterOrEqual", probabilities, rounded)

    def count(self, mask: Any) -> Any:
        """(images, 1), the true values in each row."""
        return self("ReduceSum", self.cast(mask, np.int64), [1])


def add_decisions(graph: Any, model: Classifier) -> None:
    """Give an `onnx_ir.Graph` the `DECISION_OUTPUTS`, from the probabilities that are its first output."""
    import onnx_ir

    node, probabilities = _Nodes(graph), graph.outputs[0]
    limits = Limits.of(model.classes, [threshold.rule() for threshold in model.class_thresholds])
    if model.thresholds is None:
        answers, review = _decide(node, probabilities, limits)
        predictions = node("Squeeze", node("Where", review, UNLABELLED, answers), [1])
    else:
        answers, review = _decide_label_sets(node, probabilities, limits, model.thresholds)
        predictions = node("Where", review, UNLABELLED, answers)
    shape: list[int | str] = ["batch", len(model.classes)] if model.multi_label else ["batch"]
    outputs: list[tuple[Any, onnx_ir.DataType, list[int | str]]] = [
        (predictions, onnx_ir.DataType.INT64, shape),
        (node("Squeeze", review, [1]), onnx_ir.DataType.BOOL, ["batch"]),
    ]
    for name, (value, dtype, dimensions) in zip(DECISION_OUTPUTS, outputs, strict=True):
        value.name, value.dtype, value.shape = name, dtype, onnx_ir.Shape(dimensions)
        graph.outputs.append(value)


def _decide(node: _Nodes, probabilities: Any, limits: Limits) -> tuple[Any, Any]:
    """The class indices and the mask of images to review, both (images, 1)."""
    likeliest = node("ArgMax", probabilities, axis=1)
    is_likeliest = node("Equal", likeliest, np.arange(len(limits.claims_from)))
    is_accepted = node("And", is_likeliest, node.reaches(probabilities, limits.accepts_from))
    is_wanted = node("Or", is_accepted, node.reaches(probabilities, limits.claims_from))
    is_allowed = node("And", node("Or", is_accepted, limits.accepts_any), ~limits.may_hide_another)
    n_wanting, first_wanting = node.count(is_wanted), node("ArgMax", node.cast(is_wanted, np.float32), axis=1)
    answers = node("Where", node("Greater", n_wanting, 0), first_wanting, likeliest)
    is_refused = node("Not", node("GatherElements", is_allowed, answers, axis=1))
    return answers, node("Or", node("Greater", n_wanting, 1), is_refused)


def _decide_label_sets(
    node: _Nodes, probabilities: Any, limits: Limits, own_thresholds: list[float]
) -> tuple[Any, Any]:
    """The rows (images, classes) of 0 and 1, and the mask (images, 1) of images to review."""
    is_likely = node.reaches(probabilities, np.array(own_thresholds))
    is_accepted = node("And", is_likely, node.reaches(probabilities, limits.accepts_from))
    is_wanted = node("Or", is_likely, node.reaches(probabilities, limits.claims_from))
    is_refused = node("And", is_wanted, node("Not", node("Or", is_accepted, limits.accepts_any)))
    is_undecided = node("Or", is_refused, node("And", node("Not", is_wanted), limits.may_miss))
    return node.cast(is_wanted, np.int64), node("Greater", node.count(is_undecided), 0)
