import pytest

from opmatrix.store.reader import open_shipped_results


@pytest.fixture(scope="session")
def shipped():
    with open_shipped_results() as results:
        yield results
