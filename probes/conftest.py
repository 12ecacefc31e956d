"""Makes `pytest probes/` run the catalogue. Any other pytest run passes this folder by."""

import pytest

# Probe files need TensorFlow, and only a worker inside a stack imports them.
collect_ignore_glob = ["*"]


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    # Unless this folder was named on the command line, the session has begun by now.
    if not pluginmanager.has_plugin("session"):
        pluginmanager.import_plugin("opmatrix.harness.plugin")
