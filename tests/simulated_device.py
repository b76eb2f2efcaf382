"""A CUDA or MPS device for machines that have none. docs/training.md says what it can show.

Every tensor holds real values on the CPU. One that was moved to the device has a tag on its storage, and
answers `.device` accordingly. Each call of torch is checked against the real device's rules, and then run.
"""

import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from training.test_replay import Trace

CARD = "Simulated GPU"
HOST = torch.device("cpu")
# These take only a shape or a type from their other tensors, or hand them to autograd.
ANY_DEVICES = {"view_as", "reshape_as", "expand_as", "_has_compatible_shallow_copy_type", "__set__"}
ANY_DEVICES |= {"backward", "grad"}
# Elsewhere, a host tensor with no dimensions counts as a number.
NO_SCALARS = {"cat", "concat", "stack", "hstack", "vstack"}
# These wait for the device, to hand Python a value or to learn the shape of their result.
HOST_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
HOST_READS |= {"nonzero", "argwhere", "unique", "unique_consecutive", "masked_select", "bincount"}
FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}


class DeviceFault(AssertionError):
    """A call that the real device would refuse, or get wrong."""


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    return (
        [tensor for part in value for tensor in tensors_in(part)] if isinstance(value, list | tuple) else []
    )


def on_device(tensor):
    """The tag is on the storage, so that views share it. The tensors of a tracer are subclasses."""
    plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    return plain and hasattr(tensor.untyped_storage(), "on_simulated_device")


class SimulatedDevice(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.faults = []  # also those that the program caught
        self.operations = 0  # that ran on the device
        self.replays = 0
        self.capturing_thread = None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._move(name, *args, **kwargs)
        if name == "_parse_to":
            return self._parse_to(*args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if kwargs.get("device") is not None:
            return self._create(name, function, args, kwargs)
        inputs = tensors_in([*args, *kwargs.values()])
        placed = [tensor for tensor in inputs if on_device(tensor)]
        if not placed:
            return function(*args, **kwargs)
        hosted = [tensor for tensor in inputs if not on_device(tensor)]
        self._check(name, args, kwargs, hosted)
        result = function(*args, **kwargs)
        if name == "grad":  # each gradient lies where its input does
            pairs = zip(tensors_in(args[1]), result, strict=True)
            self._tag(name, [gradient for source, gradient in pairs if on_device(source)])
        else:
            borrowed = [tensor.untyped_storage() for tensor in hosted]
            self._tag(name, [new for new in tensors_in(result) if new.untyped_storage() not in borrowed])
        return result

    def _fault(self, message):
        self.faults.append(fault := DeviceFault(message))
        raise fault

    def _tag(self, name, result):
        self.operations += 1
        for tensor in tensors_in(result):
            if self.device.type == "mps" and tensor.dtype == torch.float64:
                self._fault(f"float64 on MPS, from {name}")
            tensor.untyped_storage().on_simulated_device = True

    def _attribute(self, getter, tensor):
        value, attribute = getter(tensor), getattr(getter.__self__, "__name__", "")
        if not on_device(tensor):
            return value
        if attribute in ("is_cpu", "is_cuda", "is_mps"):
            return attribute == f"is_{self.device.type}"
        if isinstance(value, Tensor):  # such as a gradient, which autograd made out of our sight
            self._tag(attribute, value)
        return self.device if attribute == "device" else value

    def _is_ours(self, device):
        kind = torch.device(device).type
        if kind not in (self.device.type, "cpu", "meta"):
            self._fault(f"{device} was asked for, on a machine with {self.device.type}")
        return kind == self.device.type

    def _parse_to(self, *args, **kwargs):
        """The arguments of a tensor's or a module's `to`, which may name their device by a tensor."""
        device, *rest = torch._C._nn._parse_to(*args, **kwargs)
        return self.device if any(map(on_device, tensors_in(args))) else device, *rest

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cuda", "cpu"):
            args, kwargs = [name], {}
        device, dtype, non_blocking, memory_format = self._parse_to(*args, **kwargs)
        to_device = on_device(tensor) if device is None else self._is_ours(device)
        crosses = to_device != on_device(tensor)
        if crosses:
            self._check_transfer(name, non_blocking)
        place = HOST if to_device else device
        moved = tensor.to(place, dtype, copy=copy or crosses, memory_format=memory_format)
        if to_device:
            self._tag(name, moved)
        return moved

    def _create(self, name, function, args, kwargs):
        if not self._is_ours(kwargs["device"]):
            made = function(*args, **kwargs)
            return made.clone() if isinstance(made, Tensor) and on_device(made) else made
        self._check_generator(name, kwargs)
        made = function(*args, **kwargs | {"device": HOST})
        if name in FROM_DATA and not on_device(made):
            self._check_transfer(name)
            made = made.clone()  # or it might share the memory of its source
        self._tag(name, made)
        return made

    def _check(self, name, args, kwargs, hosted):
        """For a call with at least one tensor on the device. `hosted` are its tensors on the host."""
        if name in ("numpy", "__array__"):
            self._fault("numpy() of a tensor on the device")
        self._check_generator(name, kwargs)
        if name in HOST_READS or (name == "where" and len(args) == 1):
            self._check_capture(f"a host read by {name}")
        if name == "new_tensor" or (name == "copy_" and hosted):
            self._check_transfer(name, kwargs.get("non_blocking", False))
        elif name in ("__getitem__", "__setitem__"):
            self._check_indexing(name, *args)
        elif name not in ANY_DEVICES:
            in_place = name.endswith("_") and not name.endswith("__")
            written = tensors_in(args[0]) if in_place and args else []
            mixed = any(tensor.ndim or name in NO_SCALARS for tensor in hosted)
            if mixed or not all(map(on_device, written)):
                self._fault(f"mixed devices in {name}")

    def _check_indexing(self, name, tensor, index, value=None):
        """Indices may lie on the host. A slice is assigned by a copy, which may cross."""
        parts = index if isinstance(index, tuple) else (index,)
        indices = [part for part in parts if isinstance(part, Tensor) and part.ndim]
        if not on_device(tensor) and any(map(on_device, indices)):
            self._fault(f"mixed devices in {name}: a host tensor has an index on the device")
        if isinstance(value, Tensor) and on_device(value) != on_device(tensor):
            if indices and value.ndim:
                self._fault(f"mixed devices in {name}")
            self._check_transfer(name)
        if any(isinstance(part, list) for part in parts) or not all(map(on_device, tensors_in(parts))):
            self._check_transfer(name)
        fills = name == "__setitem__" and not isinstance(value, Tensor)  # which is a masked_fill_
        if not fills and any(part.dtype == torch.bool or not part.ndim for part in tensors_in(parts)):
            self._check_capture(f"a host read by {name}, of its index")

    def _check_generator(self, name, kwargs):
        if kwargs.get("generator") is not None:  # no other kind can be made on this machine
            self._fault(f"a host generator in {name} on the device")

    def _check_transfer(self, name, non_blocking=False):
        if non_blocking and self.device.type == "mps":  # pytorch/pytorch#139550
            self._fault(f"non_blocking in {name}, which on MPS can read memory that has been freed")
        self._check_capture(f"a host read or write by {name}")

    def _check_capture(self, what):
        if self.capturing_thread is threading.current_thread():
            self._fault(f"{what}, during the capture of a CUDA graph")


class _Graph:
    """Stands in for `torch.cuda.CUDAGraph`: it runs the captured operations again, on the same memory."""

    def __init__(self, simulator):
        self.simulator, self.trace = simulator, Trace()

    @contextmanager
    def capture(self, **options):
        self.simulator.capturing_thread = threading.current_thread()
        try:
            with self.trace:
                yield
        finally:
            self.simulator.capturing_thread = None

    def replay(self):
        self.simulator.replays += 1
        with torch._C.DisableTorchFunction():
            self.trace.replay()


def _nothing(*args, **kwargs):
    return None


def _patch_runtime(patch, simulator):
    """The calls that take no tensor. `torch.cuda.is_available` stays, because libraries cache its answer."""
    device = simulator.device
    event = SimpleNamespace(query=lambda: True, synchronize=_nothing)
    stream = SimpleNamespace(wait_stream=_nothing, record_event=lambda: event, is_capturing=lambda: False)
    patch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device(device.type))
    patch.setattr(torch.accelerator, "is_available", lambda: True)
    patch.setattr(torch.accelerator, "device_count", lambda: 1)
    patch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    patch.setattr(torch.accelerator, "set_device_index", _nothing)
    patch.setattr(torch.accelerator, "current_stream", lambda *_: stream)
    for name in ("manual_seed", "get_rng_state", "set_rng_state", "synchronize"):  # it draws from the host's
        patch.setattr(torch.get_device_module(device), name, _nothing)
    if device.type == "cuda":
        stand_ins = {
            "get_device_name": lambda *_: CARD,
            "is_bf16_supported": lambda *_, **__: True,
            "set_device": _nothing,
            "Stream": lambda *_: stream,
            "current_stream": lambda *_: stream,
            "stream": nullcontext,
            "device": nullcontext,
            "CUDAGraph": lambda: _Graph(simulator),
            "graph": _Graph.capture,
        }
        for name, stand_in in stand_ins.items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr("torch.cuda.amp.common.amp_definitely_not_available", lambda: False)


def _patch_unseen_paths(patch, simulator):
    """What a TorchFunctionMode does not reach: other threads, autocast, and the optimisers' grouping."""
    start, begin_autocast = threading.Thread.start, torch.autocast.__init__
    group = torch._C._group_tensors_by_device_and_dtype

    def start_with_device(thread):
        run = thread.run

        def run_with_device():
            with simulator:
                run()

        thread.run = run_with_device
        start(thread)

    def autocast_on_host(context, device_type, *args, **kwargs):
        begin_autocast(context, "cpu", *args, **kwargs)

    def group_by_tag(*args):
        groups = group(*args).items()
        return {(members[0][0][0].device, dtype): members for (_, dtype), members in groups}

    patch.setattr(threading.Thread, "start", start_with_device)
    patch.setattr(torch.autocast, "__init__", autocast_on_host)
    patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", group_by_tag)


@contextmanager
def simulated(kind):
    """Give this machine one device of `kind`, "cuda" or "mps". A swallowed fault is raised at the end."""
    simulator = SimulatedDevice(kind)
    with pytest.MonkeyPatch.context() as patch, torch.compiler.set_stance("force_eager"):
        _patch_runtime(patch, simulator)
        _patch_unseen_paths(patch, simulator)
        with simulator:
            yield simulator
    if simulator.faults:
        raise simulator.faults[0]
