"""The simulated device refuses what a real one does, and allows what a real one allows."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy

import numpy as np
import pytest
import torch
from simulated_device import DeviceFault, simulated
from torch import nn


def gradient_of(x):
    x.requires_grad_().sum().backward()
    return x.grad


def in_a_thread(work):
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(work).result()


# Each is given four numbers on the device, and the same on the host.
FAULTS = {
    "sum": ("mixed devices", lambda x, host: x + host),
    "view": ("mixed devices", lambda x, host: x.view(2, 2).T[0] * host[:2]),
    "stack": ("mixed devices", lambda x, host: torch.stack([x[0], host[0]])),
    "module": ("mixed devices", lambda x, host: nn.Linear(4, 2)(x)),
    "index": ("mixed devices", lambda x, host: host[x.long()]),
    "assignment": ("mixed devices", lambda x, host: x.__setitem__(x.long(), host)),
    "in place": ("mixed devices", lambda x, host: host[0].add_(x[0])),
    "gradient": ("mixed devices", lambda x, host: gradient_of(x) + host),
    "thread": ("mixed devices", lambda x, host: in_a_thread(lambda: x + host)),
    "numpy": ("numpy", lambda x, host: x.numpy()),
    "asarray": ("numpy", lambda x, host: np.asarray(x * 2)),
    "draw": ("host generator", lambda x, host: torch.rand(2, device=x.device, generator=torch.Generator())),
    "draw in place": ("host generator", lambda x, host: x.normal_(generator=torch.Generator())),
}
MPS_FAULTS = {
    "cast": ("float64", lambda x, host: x.double()),
    "from numpy": ("float64", lambda x, host: torch.from_numpy(np.ones(2)).to(x.device)),
    "reduction": ("float64", lambda x, host: x.sum(dtype=torch.float64)),
    "non_blocking": ("non_blocking", lambda x, host: host.to(x.device, non_blocking=True)),
}
CAPTURE_FAULTS = {
    "item": lambda x, host: x[0].item(),
    "branch": lambda x, host: bool(x.any()),
    "cpu": lambda x, host: x.cpu(),
    "nonzero": lambda x, host: x.nonzero(),
    "mask": lambda x, host: x[x > 1],
    "upload": lambda x, host: host.to(x.device),
    "constant": lambda x, host: torch.tensor([1.0], device=x.device),
}


def on_both(device):
    return torch.arange(4.0, device=device.device), torch.arange(4.0)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_on_either_device_is_caught(kind, name):
    message, work = FAULTS[name]
    work(torch.arange(4.0), torch.arange(4.0))  # which is no fault on the CPU
    with pytest.raises(DeviceFault, match=message), simulated(kind) as device:
        work(*on_both(device))


@pytest.mark.parametrize("name", MPS_FAULTS)
def test_a_fault_on_mps_alone_is_caught(name):
    message, work = MPS_FAULTS[name]
    with simulated("cuda") as device:
        work(*on_both(device))
    with pytest.raises(DeviceFault, match=message), simulated("mps") as device:
        work(*on_both(device))


@pytest.mark.parametrize("name", CAPTURE_FAULTS)
def test_waiting_for_the_host_is_a_fault_only_during_capture(name):
    with pytest.raises(DeviceFault, match="during the capture"), simulated("cuda") as device:
        tensors = on_both(device)
        CAPTURE_FAULTS[name](*tensors)
        assert not device.faults
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            CAPTURE_FAULTS[name](*tensors)


def test_a_fault_that_the_program_swallows_is_still_reported():
    with pytest.raises(DeviceFault, match="numpy"), simulated("cuda"), suppress(Exception):
        torch.ones(2).cuda().numpy()


def test_cuda_is_absent_beside_mps():
    with pytest.raises(DeviceFault, match="cuda was asked for"), simulated("mps"):
        torch.ones(2).cuda()


def test_what_a_real_device_allows_gives_the_cpus_values(device):
    x, host = on_both(device)
    layer = nn.Linear(4, 2)
    moved = deepcopy(layer).to(x)
    moved(x[torch.tensor([3, 2, 1, 0])] * torch.tensor(2.0)).sum().backward()
    layer(host.flip(0) * 2).sum().backward()
    assert moved.weight.grad.device == deepcopy(moved).weight.device == device.device
    assert torch.equal(moved.weight.grad.cpu(), layer.weight.grad)
    host[:2] = x[2:]
    host.to(x).zero_()  # a copy
    assert host.is_cpu and host.numpy().tolist() == [2, 3, 2, 3]
    with torch.autocast(x.device.type, torch.bfloat16):
        assert moved(x).dtype == torch.bfloat16
