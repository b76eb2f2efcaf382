"""An encoder in ONNX Runtime and in OpenVINO, in each arithmetic that they offer on a CPU.

Both are given the graph that vlssl runs, with a fixed batch, and as many threads as PyTorch has. Converted
models are kept in a folder, since quantising takes minutes.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

Run = Callable[[np.ndarray], np.ndarray]  # from pixels (images, 3, size, size) in float32 to features
Contenders = dict[str, Callable[[], Run]]  # each is opened only in its turn, since all would take 4 GB

# These layers have the largest outliers among their inputs, so each quantiser is also tried without them.
SENSITIVE_LAYERS = ("mlp.2", "head", "patches")


def _made(file: Path, make: Callable[[Path], object]) -> Path:
    if not file.exists():
        make(file)
    return file


def onnx_runtime(encoder: nn.Module, example: np.ndarray, folder: Path) -> Contenders:
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    def export(file: Path) -> None:
        torch.onnx.export(encoder, (torch.from_numpy(example),), file, input_names=["pixels"], dynamo=False)

    def dynamic(file: Path, *, spare_sensitive: bool) -> None:
        names = [node.name for node in onnx.load(exact).graph.node] if spare_sensitive else []
        spared = [name for name in names if any(layer in name for layer in SENSITIVE_LAYERS)]
        quantize_dynamic(exact, file, ["MatMul"], per_channel=True, nodes_to_exclude=spared)

    def by_blocks(file: Path) -> None:
        """Accuracy level 4 also quantises the activations, a block at a time."""
        quantiser = MatMulNBitsQuantizer(
            str(exact), bits=8, block_size=128, is_symmetric=True, accuracy_level=4
        )
        quantiser.process()
        onnx.save(quantiser.model.model, file)

    def session(file: Path) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # which would count as work
        opened = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        return lambda pixels: opened.run(None, {"pixels": pixels})[0]

    exact = _made(folder / "float32.onnx", export)
    files = {
        "float32": exact,
        "int8, dynamic": _made(folder / "dynamic.onnx", partial(dynamic, spare_sensitive=False)),
        "int8, dynamic, sensitive layers spared": _made(
            folder / "spared.onnx", partial(dynamic, spare_sensitive=True)
        ),
        "int8, dynamic by blocks": _made(folder / "blocks.onnx", by_blocks),
    }
    return {f"ONNX Runtime, {title}": partial(session, file) for title, file in files.items()}


def openvino(encoder: nn.Module, calibration: list[np.ndarray], folder: Path) -> Contenders:
    import nncf
    import openvino as ov

    core = ov.Core()

    def convert() -> Any:
        example = torch.from_numpy(calibration[0])
        return ov.convert_model(encoder, example_input=example, input=[example.shape])

    def smooth_quant(*, spare_sensitive: bool) -> Any:
        spared = [f".*{layer}.*" for layer in SENSITIVE_LAYERS] if spare_sensitive else []
        return nncf.quantize(
            core.read_model(exact),
            nncf.Dataset(calibration),
            model_type=nncf.ModelType.TRANSFORMER,  # which turns SmoothQuant on
            subset_size=len(calibration),
            ignored_scope=nncf.IgnoredScope(patterns=spared, validate=False),
        )

    def compress() -> Any:
        return nncf.compress_weights(core.read_model(exact), mode=nncf.CompressWeightsMode.INT8_ASYM)

    def saved(name: str, make: Callable[[], Any]) -> Path:
        return _made(folder / f"{name}.xml", lambda file: ov.save_model(make(), file, compress_to_fp16=False))

    def compiled(file: Path, **settings: Any) -> Run:
        threads = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_CPU_PINNING": False}
        model = core.compile_model(file, "CPU", threads | settings)
        return lambda pixels: model(pixels)[0]

    exact = saved("float32", convert)
    smooth = saved("smooth", partial(smooth_quant, spare_sensitive=False))
    spared = saved("spared", partial(smooth_quant, spare_sensitive=True))
    weights = saved("weights", compress)
    contenders = {
        "float32": partial(compiled, exact, INFERENCE_PRECISION_HINT="f32"),
        "int8, SmoothQuant": partial(compiled, smooth),
        "int8, SmoothQuant, sensitive layers spared": partial(compiled, spared),
        "int8, dynamic by blocks": partial(compiled, weights, DYNAMIC_QUANTIZATION_GROUP_SIZE=128),
    }
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        contenders["bfloat16"] = partial(compiled, exact, INFERENCE_PRECISION_HINT="bf16")
    return {f"OpenVINO, {title}": contender for title, contender in contenders.items()}
