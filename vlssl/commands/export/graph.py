"""One ONNX graph from pixels to probabilities and any embedding. It is kept only if it matches the model."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from vlssl.commands.export.decisions import DECISION_OUTPUTS, add_decisions, decision_outputs
from vlssl.data.patch_views import PatchLayout
from vlssl.data.views import PatchPreprocess, own_decode_side
from vlssl.inference.classifier import Classifier
from vlssl.inference.exports import DESCRIPTION, EXPORT_FOLDER, FINGERPRINT_KEY, RULES_KEY, model_fingerprint
from vlssl.inference.model_card import CARD, may_be_edited, write_card
from vlssl.inference.model_folder import HEAD_WEIGHTS, MANIFEST
from vlssl.inference.shared_space import image_vectors
from vlssl.models.frozen import with_weights
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import write_json
from vlssl.storage.overwriting import Folder, guard

FORMAT, MULTI_LABEL_FORMAT, THRESHOLDS_FORMAT, PATCHES_FORMAT = 1, 2, 3, 4
TOLERANCE = 1e-3  # by which an output of the graph may differ from the model's
PATCHES_TOLERANCE = 0.05  # patches are rounded to two bits, and now and then a close call goes the other way
GRAPH = "model.onnx"
SCRIPT = "classify.py"
_IMPORT_OF_VLSSL = re.compile(r"^from (vlssl\.\w+)\.(\w+) import (?:\([^)]*\)|.*)\n", re.MULTILINE)


class Exported(NamedTuple):
    graph: Path
    script: Path
    difference: float  # the largest, between its outputs and the model's


class _Framing(NamedTuple):
    """How an image is resized and cropped for an encoder."""

    size: int
    resize: int | None
    interpolation: str
    decode_side: int
    patches: PatchLayout | None  # if it is cut into a strip of patches instead

    @classmethod
    def of(cls, preprocess: Any, decode_side: int) -> "_Framing":
        side = own_decode_side(preprocess, decode_side)
        patches = preprocess.layout if isinstance(preprocess, PatchPreprocess) else None
        return cls(preprocess.size, preprocess.resize, preprocess.interpolation, side, patches)

    def example(self, blocks: Tensor) -> Tensor:
        """An input (images, height, width, RGB), from tiny pictures (images, 3, rows, columns)."""
        if self.patches is None:
            return nn.functional.interpolate(blocks, self.size).permute(0, 2, 3, 1).contiguous()
        frames = []
        for number, picture in enumerate(blocks.permute(0, 2, 3, 1).numpy(), 1):  # each of another shape
            frames.append(self.patches.pack(Image.fromarray(picture).resize((number * self.size, self.size))))
        return torch.from_numpy(np.stack(frames))

    def as_json(self, usual_decode_side: int) -> dict[str, Any]:
        resize = self.resize and max(self.resize, self.size)
        described = {"size": self.size, "resize": resize, "interpolation": self.interpolation}
        if self.patches:
            described["patch"] = self.patches.patch
        return (
            described
            if self.decode_side == usual_decode_side
            else described | {"decode_side": self.decode_side}
        )


def _input_names(count: int) -> list[str]:
    return ["pixels", *(f"pixels_{number}" for number in range(2, count + 1))]


class _Graph(nn.Module):
    """The model as ONNX sees it. It has one input for each framing, which several encoders may share.

    Of a cascade it is the first stage, with a second output that marks the images to pass on.
    """

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model
        self.encoders = nn.ModuleList(map(with_weights, model.encoders))  # a trace sees only submodules
        framing_by_encoder = [
            _Framing.of(encoder.preprocess, model.decode_side) for encoder in model.encoders
        ]
        self.framings = list(dict.fromkeys(framing_by_encoder))
        self.input_by_encoder = [self.framings.index(framing) for framing in framing_by_encoder]
        self.names = _input_names(len(self.framings))
        self.outputs = ["probabilities", "image_embedding"] if model.text_side else ["probabilities"]
        if model.fallback:
            self.outputs = ["probabilities", "passes_on"]

    def forward(self, pixels: list[Tensor]) -> tuple[Tensor, ...]:
        """From uint8 batches (images, height, width, RGB) to probabilities and any embedding."""
        inputs = [batch.float().permute(0, 3, 1, 2) for batch in pixels]
        features = []
        for encoder, input_index in zip(self.encoders, self.input_by_encoder, strict=True):
            features.append(encoder(inputs[input_index]))
        adapted = self.model.adapt(torch.cat(features, dim=1))
        probabilities = self.model.task.probabilities(self.model.logits(adapted))
        if self.model.fallback:
            head: Any = self.model.head
            return probabilities, self.model.fallback.takes(
                probabilities.amax(1), head.outsider_scores(adapted)
            )
        if self.model.text_side:
            return probabilities, image_vectors(self.model, adapted)
        return (probabilities,)

    @property
    def has_patches(self) -> bool:
        return any(framing.patches for framing in self.framings)

    def examples(self, count: int) -> list[Tensor]:
        """Inputs of coloured blocks, which give more varied predictions than noise does."""
        blocks = torch.randint(256, (count, 3, 4, 4), generator=torch.Generator().manual_seed(count)).byte()
        return [framing.example(blocks) for framing in self.framings]

    def description(self) -> dict[str, Any]:
        """The content of classifier.json."""
        inputs = zip(self.names, self.framings, strict=True)
        rules = [threshold.rule() for threshold in self.model.class_thresholds]
        version = MULTI_LABEL_FORMAT if self.model.multi_label else FORMAT
        version = THRESHOLDS_FORMAT if rules else version
        return {
            "format": PATCHES_FORMAT if self.has_patches else version,
            FINGERPRINT_KEY: model_fingerprint(self.model),
            "classes": self.model.classes,
            **({"thresholds": self.model.thresholds} if self.model.multi_label else {}),
            **({RULES_KEY: rules} if rules else {}),
            "flags_outsiders": False,
            "decode_side": self.model.decode_side,
            "conversion": self.model.conversion.as_json(),
            "inputs": [{"name": name, **framing.as_json(self.model.decode_side)} for name, framing in inputs],
            "outputs": [*self.outputs, *(DECISION_OUTPUTS if rules else ())],
        }


class _Cascade(_Graph):
    """All the stages of a cascade, as their joined graph must behave. It is never traced."""

    def __init__(self, model: Classifier) -> None:
        super().__init__(model)
        self.stages = [_Graph(stage).eval() for stage in model.stages]
        self.framings = list(dict.fromkeys(each for stage in self.stages for each in stage.framings))
        self.inputs_by_stage = [list(map(self.framings.index, stage.framings)) for stage in self.stages]
        self.names = _input_names(len(self.framings))
        self.outputs = ["probabilities"]

    def forward(self, pixels: list[Tensor]) -> tuple[Tensor, ...]:
        pairs = zip(self.stages, self.inputs_by_stage, strict=True)
        *earlier, (probabilities, *_) = (stage([pixels[each] for each in inputs]) for stage, inputs in pairs)
        for own, passes_on in reversed(earlier):
            probabilities = torch.where(passes_on[:, None], probabilities, own)
        return (probabilities,)


def check_onnx_folder(folder: Path) -> None:
    if folder.suffix.lower() == ".onnx" and not folder.is_dir():
        raise VlsslError(f"An export is a folder, so leave .onnx off the name {folder.name}.")
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise VlsslError("Exporting to ONNX needs an extra: pip install 'vlssl[onnx]'")
    # Earlier releases marked an outdated export with STALE.txt.
    names = r"model\.onnx(\.data)?|classifier\.json|classify\.py|README\.md|__pycache__|STALE\.txt"
    guard(folder, Folder(DESCRIPTION, names), "an export's", "Give -o a new folder.")
    if may_be_edited(folder):
        raise VlsslError(f"{folder / CARD} may hold your edits. Move it elsewhere, or give -o a new folder.")
    place = folder.resolve()
    for parent in place.parents:
        if (
            (parent / MANIFEST).is_file()
            and (parent / HEAD_WEIGHTS).is_file()
            and place != parent / EXPORT_FOLDER
        ):
            raise VlsslError(
                f"{folder} is inside a model's folder, which the next fit replaces. Leave out -o, or give a "
                "folder outside it."
            )


@contextmanager
def _without_warnings() -> Iterator[None]:
    """PyTorch's exporter prints many warnings about its internals, which a user cannot act on."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _convert(graph: _Graph) -> Any:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    batch = torch.export.Dim("batch")
    try:
        with _without_warnings():
            program: Any = torch.onnx.export(
                graph,
                (graph.examples(2),),  # a batch of 1 would be taken for a constant
                input_names=graph.names,
                output_names=graph.outputs,
                dynamic_shapes=([{0: batch} for _ in graph.names],),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        why = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise VlsslError(f"PyTorch cannot export this model ({why}). Try another encoder.") from error
    # The exporter gives each node a stack trace, which holds the paths of this installation.
    ClearMetadataAndDocStringPass()(program.model)
    return program


def _convert_cascade(cascade: _Cascade, scratch: Path) -> tuple[Any, float]:
    """The program, and the largest difference of any stage alone, as the examples may not reach every one."""
    import onnx_ir

    from vlssl.commands.export.cascade import joined

    stages, differences = [], []
    for graph in cascade.stages:
        program = _convert(graph)
        with TemporaryDirectory(dir=scratch) as folder:
            program.save(Path(folder, GRAPH))
            differences.append(_largest_difference(graph, Path(folder, GRAPH)))
        stages.append(program.model_proto)
    inputs = [[cascade.names[each] for each in of_stage] for of_stage in cascade.inputs_by_stage]
    program.model = onnx_ir.from_proto(joined(stages, inputs))
    return program, float(np.max(differences))


@torch.no_grad()
def _largest_difference(graph: _Graph, path: Path) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    differences = []
    for pixels in map(graph.examples, (1, 3)):
        found = session.run(None, {name: x.numpy() for name, x in zip(graph.names, pixels, strict=True)})
        wanted = [output.float().numpy() for output in graph(pixels)]
        if len(found) > len(wanted):  # from its own probabilities, since a rounding error may tip a decision
            wanted += [output.astype(float) for output in decision_outputs(graph.model, found[0])]
        for output, expected in zip(found, wanted, strict=True):
            differences.append(np.abs(output - expected).max())
    return float(np.max(differences))


def export_onnx(model: Classifier, folder: Path) -> Exported:
    """The graph is traced and checked on the CPU. The model then returns to its device."""
    device = model.device
    try:
        kind = _Cascade if model.fallback else _Graph
        return _write(kind(model.cpu()).eval(), folder)
    finally:
        model.to(device)


def standalone_script() -> str:
    """classify.py, with the source of each module of vlssl in place of its first import.

    So the export needs no vlssl, and yet converts pixels and decides with the very code that `predict` uses.
    """
    included = set()

    def source_of_module(match: re.Match[str]) -> str:
        package, name = match.groups()
        if name in included:
            return ""
        included.add(name)
        source = files(package).joinpath(f"{name}.py").read_text(encoding="utf-8")
        return _IMPORT_OF_VLSSL.sub(source_of_module, source) + "\n\n"

    script = Path(__file__).with_name(SCRIPT).read_text(encoding="utf-8")
    return _IMPORT_OF_VLSSL.sub(source_of_module, script)


def _write(graph: _Graph, folder: Path) -> Exported:
    say("Converting the model. That can take a minute.")
    with replacing(folder) as draft:
        draft.mkdir()
        program, of_stages = (
            _convert_cascade(graph, draft) if isinstance(graph, _Cascade) else (_convert(graph), 0)
        )
        if graph.model.class_thresholds:
            add_decisions(program.model.graph, graph.model)
        program.save(draft / GRAPH)  # beyond 2 GB the weights go to model.onnx.data
        del program
        difference = float(np.maximum(_largest_difference(graph, draft / GRAPH), of_stages))
        tolerance = PATCHES_TOLERANCE if graph.has_patches else TOLERANCE
        if not difference <= tolerance:  # which is also true of NaN
            raise VlsslError(
                f"The ONNX graph's outputs differ from the model's by {difference:.2g}, so it was not "
                "kept. Upgrade torch, onnxscript and onnxruntime."
            )
        write_json(draft / DESCRIPTION, graph.description())
        write_card(graph.model, draft, is_export=True)
        (draft / SCRIPT).write_text(standalone_script(), encoding="utf-8")
    return Exported(folder / GRAPH, folder / SCRIPT, difference)
