"""Works out the change lists and the paste box's data in a second process, while the first surveys.

They are a third of the build. multiprocessing is avoided, since on macOS it runs a caller's script again.
"""

from __future__ import annotations

import gc
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from opmatrix.errors import EnvironmentBroken
from opmatrix.site.releases.comparisons import Comparison, Comparisons, pairs_to_compare
from opmatrix.site.remedies.paste import explain_data
from opmatrix.site.survey.reading import columns_of, stored_records
from opmatrix.stacks.catalog import all_stacks
from opmatrix.store.reader import Location, Results, locate

# The second process must import the same opmatrix as the first, wherever that was found.
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import main; main(sys.argv[1])"


class Answers(NamedTuple):
    # By the ids of the older and the newer stack.
    comparisons: dict[tuple[str, str], Comparison]
    explain_data: object


@contextmanager
def results_and_answers(db: Path | None) -> Iterator[tuple[Results, Callable[[], Answers]]]:
    """The results, and a function that waits for the second process. `db` is as for `open_results`."""
    location = locate(db)
    with TemporaryDirectory(prefix="opmatrix-site-") as folder:
        job, copy = Path(folder, "job.pickle"), Path(folder, "results.sqlite")
        # A run may be writing to the database, and both processes must see the same results.
        with location.open(copy) as results:
            job.write_bytes(pickle.dumps(Location(location.shipped, location.database and copy)))
            command = [sys.executable, "-c", _START, str(job), *map(str, sys.path)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
                try:
                    yield results, lambda: _received(process)
                finally:
                    process.kill()


def _received(process: subprocess.Popen[bytes]) -> Answers:
    output, errors = process.communicate()
    if process.returncode:
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line or f"exit status {process.returncode}"
        raise EnvironmentBroken(f"the second process that builds the site failed: {cause}")
    answers: Answers = pickle.loads(output)
    return answers


def main(job: str) -> None:
    gc.disable()
    location: Location = pickle.loads(Path(job).read_bytes())
    with location.open() as results:
        sys.stdout.buffer.write(pickle.dumps(_work_out(results)))


def _work_out(results: Results) -> Answers:
    columns = columns_of(results.settings(), all_stacks())
    comparisons = Comparisons([stack.id for stack in columns])
    renamed = {}
    for record in stored_records(results, all_stacks()):
        comparisons.add(record.counted)
        if record.stored_as:
            renamed[record.stored_as] = record.info.id
    lists = {(old.id, new.id): comparisons.between(old, new) for old, new in pairs_to_compare(columns)}
    return Answers(lists, explain_data(results, renamed))
