"""A `Vit` whose blocks run in OpenVINO, with the integer scheme of `int8.py`.

Its fused kernels spend far less time between the matrix products than PyTorch's do. The graph is written out
here, which is much quicker than tracing one. OpenVINO's own quantisers either need calibration images, or
are slower and less accurate than this scheme.
"""

import os
import sys
import threading
from collections.abc import Sequence
from copy import deepcopy
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from vlssl.models.cpu_kernels import has_bfloat16
from vlssl.models.int8 import ROTATION_SIZE, TOKEN_STEPS, integer_weights, rotate, rotation
from vlssl.models.vit import Block, Vit
from vlssl.runtime.console import warn_once
from vlssl.runtime.errors import VlsslError

SEQUENCES = 2  # that one call of a graph takes. Fixed shapes are quicker, so an odd one has its own graph.
_TELEMETRY = "openvino_telemetry"

Node = Any  # of an OpenVINO graph


@cache
def _openvino() -> Any:
    """The package, or None. It would report its import to its makers if it could find its telemetry."""
    if find_spec("openvino") is None:
        return None
    is_hidden = sys.modules.setdefault(_TELEMETRY, cast(Any, None)) is None
    try:
        import openvino
        import openvino.opset13
    except (ImportError, OSError) as error:
        warn_once(
            f"OpenVINO could not be loaded ({error}), so the cheaper arithmetic runs in PyTorch, which is "
            "slower. To repair it, run: pip install --force-reinstall openvino"
        )
        return None
    finally:
        if is_hidden:
            del sys.modules[_TELEMETRY]
    return openvino


@cache
def _first_process() -> int:
    return os.getpid()


def _is_forked() -> bool:
    """Whether this process was forked from one that used OpenVINO. It would wait for ever for its threads."""
    return _first_process() != os.getpid()


def can_compile(vit: Vit) -> bool:
    """Whether OpenVINO works here, and each head and MLP has whole groups of channels to rotate."""
    widths = (vit.shape["width"] // vit.shape["heads"], vit.shape["hidden"])
    if any(width % ROTATION_SIZE for width in widths):
        return False
    return _openvino() is not None and not _is_forked()


class _Layer(NamedTuple):
    """A linear layer for rotated inputs."""

    integers: Tensor  # (outputs, inputs)
    scales: Tensor  # (outputs, 1)
    bias: Tensor  # (1, outputs)

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor, gain: Tensor | float = 1.0) -> "_Layer":
        """`gain` multiplies each output."""
        integers, scales = integer_weights(weight)
        return cls(integers, (gain * scales)[:, None], (gain * bias)[None])


class _BlockWeights(nn.Module):
    """A `Block`'s weights as integers. None of them stays in a mapped file."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        attention, up, down = block.attn, cast(nn.Linear, block.mlp[0]), cast(nn.Linear, block.mlp[2])
        weights, biases = attention.qkv.weight.chunk(3), attention.qkv.bias.chunk(3)
        self.heads = attention.heads
        self.before_attn = deepcopy(block.before_attn)
        self.before_mlp = deepcopy(block.before_mlp)
        self.query = _Layer.of(weights[0], biases[0], gain=(len(biases[0]) / self.heads) ** -0.5)
        self.key = _Layer.of(weights[1], biases[1])
        # Attention averages the values, so rotating those rotates its output at no cost.
        self.value = _Layer.of(rotate(weights[2].T).T, rotate(biases[2])[0])
        self.out = _Layer.of(attention.out.weight, attention.out.bias, block.scales[0])
        self.up = _Layer.of(up.weight, up.bias)
        self.down = _Layer.of(down.weight, down.bias, block.scales[1])


class _Graph:
    """Writes the steps of a block. Tokens are rows (sequences × tokens, width)."""

    def __init__(self, sequences: int) -> None:
        self.op = _openvino().opset13
        self.sequences = sequences

    def constant(self, values: Tensor) -> Node:
        return self.op.constant(values.contiguous().numpy())

    def reshape(self, node: Node, *shape: int) -> Node:
        return self.op.reshape(node, list(shape), special_zero=False)

    def times(self, rows: Node, weights: Node) -> Node:
        return self.op.matmul(rows, weights, transpose_a=False, transpose_b=True)

    def normalised(self, rows: Node, norm: nn.LayerNorm) -> Node:
        standard = self.op.mvn(rows, [-1], normalize_variance=True, eps=norm.eps, eps_mode="inside_sqrt")
        return standard * self.constant(norm.weight[None]) + self.constant(norm.bias[None])

    def rotated(self, rows: Node) -> Node:
        groups = self.reshape(rows, -1, ROTATION_SIZE)
        return self.reshape(self.times(groups, self.constant(rotation(torch.float32).T)), *rows.shape)

    def quantised(self, rows: Node) -> tuple[Node, Node]:
        """Signed bytes, and each row's scale (rows, 1)."""
        largest = self.op.reduce_max(self.op.abs(rows), [1], keep_dims=True)
        scales = self.op.add(self.op.multiply(largest, np.float32(1 / TOKEN_STEPS)), np.float32(1e-20))
        steps = rows * self.op.divide(np.float32(1), scales)
        low, high = np.float32(-128), np.float32(127)
        integers = self.op.fake_quantize(steps, low, high, low, high, levels=256)
        # OpenVINO keeps in float32 whatever reaches an output without passing a matrix product. That suits
        # the residual stream, and this product with 1 keeps it from spreading back through the scales.
        return integers, self.times(scales, self.constant(torch.ones(1, 1)))

    def linear(self, quantised: tuple[Node, Node], layer: _Layer) -> Node:
        integers, scales = quantised
        weights = self.op.convert(self.constant(layer.integers), np.float32) * self.constant(layer.scales)
        return self.times(integers, weights) * scales + self.constant(layer.bias)

    def leading(self, rows: Node, count: int) -> Node:
        """The first `count` tokens of each sequence."""
        tokens = self.reshape(rows, self.sequences, -1, rows.shape[1])
        return self.reshape(self.op.slice(tokens, [0], [count], [1], axes=[1]), -1, rows.shape[1])

    def attention(self, query: Node, key: Node, value: Node, heads: int) -> Node:
        width = query.shape[1]
        query, key, value = (
            self.op.transpose(self.reshape(rows, self.sequences, -1, heads, width // heads), [0, 2, 1, 3])
            for rows in (query, key, value)
        )
        weights = self.op.softmax(self.times(query, key), axis=3)
        attended = self.op.matmul(weights, value, transpose_a=False, transpose_b=False)
        return self.reshape(self.op.transpose(attended, [0, 2, 1, 3]), -1, width)

    def block(self, rows: Node, block: _BlockWeights, queries: int | None) -> Node:
        """As `Block.forward`."""
        inputs = self.quantised(self.rotated(self.normalised(rows, block.before_attn)))
        query, key, value = (self.linear(inputs, layer) for layer in (block.query, block.key, block.value))
        if queries:
            rows, query = self.leading(rows, queries), self.leading(query, queries)
        rows = rows + self.linear(self.quantised(self.attention(query, key, value, block.heads)), block.out)
        inputs = self.quantised(self.rotated(self.normalised(rows, block.before_mlp)))
        hidden = self.op.gelu(self.linear(inputs, block.up), "erf")  # its tanh form differs by under 0.001
        return rows + self.linear(self.quantised(self.rotated(hidden)), block.down)


class CompiledVit(Vit):
    """A copy of a `Vit` that has no gradients, and runs only on the CPU. Several threads may call it at once.

    The first input of each shape waits a second or two for its graph.
    """

    @torch.no_grad()
    def __init__(self, vit: Vit) -> None:
        with torch.device("meta"):
            super().__init__(**vit.shape)
        self.patches, self.start, self.norm, self.head = deepcopy(
            (vit.patches, vit.start, vit.norm, vit.head)
        )
        self.blocks = nn.ModuleList(_BlockWeights(cast(Block, block)) for block in vit.blocks)
        self._cores = torch.get_num_threads()  # now, since a worker thread is given only its share
        self._starts: dict[tuple[int, int], Tensor] = {}
        self._graphs: dict[tuple[Any, ...], Any] = {}
        self._lock = threading.Lock()

    def start_at(self, rows: int, columns: int) -> Tensor:
        if (rows, columns) not in self._starts:
            self._starts[rows, columns] = super().start_at(rows, columns)
        return self._starts[rows, columns]

    def after_blocks(self, tokens: Tensor, depths: Sequence[int], queries: int | None = None) -> list[Tensor]:
        if _is_forked():
            raise VlsslError("This encoder was prepared before a fork. Open it again in the new process.")
        requests = []
        for part in tokens.detach().contiguous().split(SEQUENCES):
            key = (tuple(part.shape), tuple(depths), queries)
            with self._lock:
                if key not in self._graphs:
                    self._graphs[key] = self._compile(*key)
            requests.append(self._graphs[key].create_infer_request())
            requests[-1].start_async(part.numpy())
        for request in requests:
            request.wait()
        return [
            torch.cat([torch.from_numpy(request.get_output_tensor(number).data) for request in requests])
            for number in range(len(depths))
        ]

    def _compile(self, shape: tuple[int, ...], depths: Sequence[int], queries: int | None) -> Any:
        """`after_blocks` for tokens of this shape. Each core serves one call at a time."""
        openvino = _openvino()
        sequences, _, width = shape
        graph = _Graph(sequences)
        tokens = graph.op.parameter(list(shape), np.float32)
        rows, outputs = graph.reshape(tokens, -1, width), []
        for depth, block in enumerate(list(self.blocks)[: depths[-1]], 1):
            rows = graph.block(rows, cast(_BlockWeights, block), queries if depth == depths[-1] else None)
            if depth in depths:
                outputs.append(graph.reshape(rows, sequences, -1, width))
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if has_bfloat16() else "f32",
            "INFERENCE_NUM_THREADS": self._cores,
            "NUM_STREAMS": self._cores,
            "ENABLE_CPU_PINNING": False,
        }
        return openvino.Core().compile_model(openvino.Model(outputs, [tokens]), "CPU", settings)
