"""The nodes by which an ONNX graph applies thresholds, against the code that `predict` uses."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from vlssl.commands.export.decisions import add_decisions, decision_outputs
from vlssl.models.task import MultiLabel, SingleLabel

ir, onnxruntime = (
    pytest.importorskip(name, reason="needs the onnx extra") for name in ("onnx_ir", "onnxruntime")
)

TENTHS = np.array(list(product(range(0, 11), repeat=3)), np.float32) / 10  # with ties, and on each threshold


def model_with(task, rules):
    rules = [dict(zip(["name", "measure", "threshold"], rule, strict=True)) for rule in rules]
    return SimpleNamespace(
        classes="abc",
        multi_label=isinstance(task, MultiLabel),
        thresholds=getattr(task, "thresholds", None),
        class_thresholds=[SimpleNamespace(rule=rule.copy) for rule in rules],
        decide=lambda probabilities: task.decide(probabilities, "abc", rules),
    )


@pytest.mark.parametrize("task", [SingleLabel(), MultiLabel((0.5, 0.7, 0.3))])
@pytest.mark.parametrize(
    "rules",
    [
        [("b", "recall", 0.2), ("b", "precision", 0.8)],
        [("a", "recall", 0.3), ("c", "recall", 0.1), ("b", "precision", 0.9)],
        [("a", "precision", None), ("b", "recall", 0.4)],
        [("c", "recall", None)],
    ],
)
def test_the_graph_decides_as_predict_does(task, rules):
    given = ir.Value(name="given", type=ir.TensorType(ir.DataType.FLOAT), shape=ir.Shape(["batch", 3]))
    graph, model = (
        ir.Graph([given], [given], nodes=[], opset_imports={"": 18}, name="test"),
        model_with(task, rules),
    )
    add_decisions(graph, model)
    session = onnxruntime.InferenceSession(ir.to_proto(ir.Model(graph, ir_version=10)).SerializeToString())
    predictions, review = session.run(["predictions", "review"], {"given": TENTHS})
    expected = decision_outputs(model, TENTHS)
    assert np.array_equal(predictions, expected[0]) and np.array_equal(review, expected[1])
    assert 0 < review.mean() < 1
