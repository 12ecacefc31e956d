"""What makes a probe run again, and whether the shipped results are those of the present probes."""

import shutil
from dataclasses import replace

import pytest

from opmatrix.errors import EnvironmentBroken
from opmatrix.faults.known import FAULTS
from opmatrix.harness.planning.digests import catalogue_file_digest, code_digest, probes_digest
from opmatrix.harness.planning.manifest import Manifests
from opmatrix.paths import shipped_probes
from opmatrix.stacks.catalog import all_stacks, newest_stack
from opmatrix.store.reader import open_shipped_results


def test_a_catalogue_file_goes_stale_with_itself_and_its_helpers_only(tmp_path):
    catalogue = shutil.copytree(shipped_probes(), tmp_path / "probes")
    files = ["layers/core.py", "layers/spatial.py", "calls/losses.py", "ops/arrays.py"]
    digests = {file: catalogue_file_digest(shipped_probes(), file) for file in files}

    def made_stale_by(edited):
        with (catalogue / edited).open("a") as stream:
            stream.write("# An edit.\n")
        before = dict(digests)
        digests.update({file: catalogue_file_digest(catalogue, file) for file in files})
        return [file for file in files if digests[file] != before[file]]

    assert made_stale_by("layers/core.py") == ["layers/core.py"]
    assert made_stale_by("calls/_inputs.py") == ["calls/losses.py"]
    assert made_stale_by("_keras.py") == files[:3]


def test_the_cases_are_listed_again_when_a_fault_is_added(simulation, monkeypatch):
    stack, manifests = newest_stack(), Manifests([shipped_probes()])
    assert manifests.cached(stack) or (manifests.build(stack) and manifests.cached(stack))
    monkeypatch.setattr("opmatrix.harness.planning.manifest.FAULTS", [*FAULTS, replace(FAULTS[0], id="new")])
    assert Manifests([shipped_probes()]).cached(stack) is None


def test_a_missing_part_of_opmatrix_is_an_error(tmp_path):
    with pytest.raises(EnvironmentBroken, match="model"):
        code_digest(["model.py"], tmp_path)


def test_a_data_file_beside_probes_counts_and_an_unreadable_file_is_never_unchanged(tmp_path):
    (tmp_path / "table.csv").write_text("1")
    before = probes_digest(tmp_path)
    assert probes_digest(tmp_path) == before
    (tmp_path / "table.csv").write_text("2")
    assert probes_digest(tmp_path) != before
    (tmp_path / "gone.py").symlink_to("nowhere")
    assert probes_digest(tmp_path) != probes_digest(tmp_path)


@pytest.mark.exhaustive
@pytest.mark.parametrize("stack", all_stacks(), ids=lambda stack: stack.id)
def test_the_shipped_results_are_fresh(simulation, stack):
    manifests = Manifests([shipped_probes()])
    items = {item.probe: item for item in (manifests.cached(stack) or manifests.build(stack)).items}
    with open_shipped_results() as results:
        shipped = results.current(stacks=[stack.id])
    of_probes = [result for result in shipped if not result.case.variant.startswith("sweep-")]
    present = {(probe, item.hash) for probe, item in items.items()}
    stale = {
        result.case.probe for result in of_probes if (result.case.probe, result.probe_hash) not in present
    }
    simulated = {result.case.probe for result in of_probes if result.setting.evidence == "simulated"}
    missing = {probe for probe, item in items.items() if item.cases and not item.on_request} - simulated
    assert (sorted(stale), sorted(missing)) == ([], [])
