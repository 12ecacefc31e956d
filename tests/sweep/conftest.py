import pytest

from opmatrix.stacks.catalog import newest_stack
from opmatrix.stacks.runtime import prepare
from opmatrix.sweep.driver import Driver


@pytest.fixture(scope="session")
def driver(simulation):
    started = Driver(newest_stack(), prepare(newest_stack(), emulate=True), under_metalfix=False)
    yield started
    started.close()
