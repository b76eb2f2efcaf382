"""The graphs of a cascade's stages, joined into one that runs each stage only on the images that reach it."""

from collections.abc import Sequence

import onnx
from onnx import TensorProto, helper
from onnx.compose import add_prefix

PROBABILITIES = "probabilities"


def joined(stages: Sequence[onnx.ModelProto], inputs: Sequence[Sequence[str]]) -> onnx.ModelProto:
    """One model with the output `probabilities`.

    Args:
        stages: The first to the last. The second output of each but the last is a mask of what it passes on.
        inputs: For each stage, the joined model's name for each of its inputs.
    """
    graphs = [add_prefix(stage, f"stage_{number}/").graph for number, stage in enumerate(stages)]
    declared = {}
    for graph, names in zip(graphs, inputs, strict=True):
        for value, name in zip(graph.input, names, strict=True):
            declared[name] = helper.make_value_info(name, value.type)
    nodes = _from_stage(graphs, inputs, 0, {name: name for name in declared}, PROBABILITIES)
    output = helper.make_value_info(PROBABILITIES, graphs[0].output[0].type)
    weights = [tensor for graph in graphs for tensor in graph.initializer]
    graph = helper.make_graph(nodes, "cascade", list(declared.values()), [output], weights)
    return helper.make_model(graph, opset_imports=stages[0].opset_import, ir_version=stages[0].ir_version)


def _from_stage(
    graphs: Sequence[onnx.GraphProto],
    inputs: Sequence[Sequence[str]],
    number: int,
    pixels: dict[str, str],
    output: str,
) -> list[onnx.NodeProto]:
    """The nodes of one stage and of all that follow. `pixels` names the rows of each input that reach it."""
    graph = graphs[number]
    pairs = zip(inputs[number], graph.input, strict=True)
    nodes = [helper.make_node("Identity", [pixels[name]], [value.name]) for name, value in pairs]
    nodes += graph.node
    own = graph.output[0].name
    if number == len(graphs) - 1:
        return [*nodes, helper.make_node("Identity", [own], [output])]

    def named(word: str) -> str:
        return f"after_{number}/{word}"

    def branch(branch_nodes: list[onnx.NodeProto], result: str) -> onnx.GraphProto:
        value = helper.make_tensor_value_info(result, TensorProto.FLOAT, None)
        return helper.make_graph(branch_nodes, result, [], [value])

    passed = {name: named(name) for names in inputs[number + 1 :] for name in names}
    passing_on = [
        helper.make_node("GatherND", [pixels[name], named("rows")], [passed[name]]) for name in passed
    ]
    passing_on += _from_stage(graphs, inputs, number + 1, passed, named("answers"))
    passing_on += [helper.make_node("ScatterND", [own, named("rows"), named("answers")], [named("merged")])]
    # A ViT cannot take a batch of no images, so the later stages are skipped if none is passed on.
    return [
        *nodes,
        helper.make_node("NonZero", [graph.output[1].name], [named("indices")]),
        helper.make_node("Transpose", [named("indices")], [named("rows")]),
        helper.make_node("Size", [named("rows")], [named("count")]),
        helper.make_node("Cast", [named("count")], [named("any")], to=TensorProto.BOOL),
        helper.make_node(
            "If",
            [named("any")],
            [output],
            then_branch=branch(passing_on, named("merged")),
            else_branch=branch([helper.make_node("Identity", [own], [named("kept")])], named("kept")),
        ),
    ]
