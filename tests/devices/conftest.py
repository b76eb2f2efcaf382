import pytest
from simulated_device import simulated


@pytest.fixture(params=["cuda", "mps"])
def device(request):
    """The test runs on each simulated device, which `auto` then chooses, and must do some work there."""
    with simulated(request.param) as simulator:
        yield simulator
    assert simulator.operations > 20
