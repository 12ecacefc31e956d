from packaging.version import Version

from opmatrix.automation.releases import newer_than_tested
from opmatrix.stacks.catalog import newest_stack
from opmatrix.wheels.index import newest_release


def test_a_newer_keras_or_a_newer_tensorflow_that_loads_is_noticed():
    stack = newest_stack()
    assert newer_than_tested(["2.18.99", stack.tensorflow, "2.22.1"], stack.keras) == []
    lines = newer_than_tested([stack.tensorflow, "2.19.99", "2.22.1"], "3.100.0")
    assert [line.split()[:2] for line in lines] == [["tensorflow", "2.19.99"], ["keras", "3.100.0"]]


def test_the_index_names_the_newest_keras():
    assert Version(newest_release("keras")) >= Version(newest_stack().keras)
