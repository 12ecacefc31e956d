"""Gives each failure a standalone script that shows it."""

from __future__ import annotations

import contextlib
import hashlib
import re
from pathlib import Path

from opmatrix.check.execution import Event
from opmatrix.check.report import Failure
from opmatrix.faults.known import FAULTS
from opmatrix.files import replacing
from opmatrix.harness.process.limits import total_memory
from opmatrix.harness.process.supervised import Supervised
from opmatrix.logs import log
from opmatrix.paths import PACKAGE, cache_dir
from opmatrix.stacks.overlay import Overlay

_SECONDS = 120
# -S keeps the hooks of `check` out, and the environment's packages are then added by hand.
_WRITE_SCRIPTS = (
    "import site, sys, types; packages, ours, *pieces = sys.argv[1:]; sys.path.append(packages); "
    "site.addpackage(packages, '00_opmatrix_behind.pth', set()); "
    "sys.modules['opmatrix'] = types.ModuleType('opmatrix'); sys.modules['opmatrix'].__path__ = [ours]; "
    "from opmatrix.worker.program.twin.scripts import write_scripts; write_scripts(pieces)"
)


def scripts_for(found: list[tuple[Failure, Event]], overlay: Overlay) -> list[str | None]:
    """A known fault has its smallest program. For any other, the twin's inputs are shrunk."""
    pieces = sorted({event["piece"] for failure, event in found if event.get("piece") and not failure.fault})
    if pieces:
        _shrink(pieces, overlay)
    return [_script(failure, event) for failure, event in found]


def _shrink(pieces: list[str], overlay: Overlay) -> None:
    log.info("Writing a small script for each wrong op")
    command = [overlay.runtime.python, "-S", "-c", _WRITE_SCRIPTS, overlay.packages, PACKAGE, *pieces]
    with Supervised(memory=total_memory() // 2) as process, contextlib.suppress(KeyboardInterrupt):
        process.start(command, overlay.runtime.variables)  # type: ignore[arg-type]
        process.watch(_SECONDS)


def _script(failure: Failure, event: Event) -> str | None:
    fault = next((fault for fault in FAULTS if fault.id == failure.fault), None)
    if fault:
        return _stored(fault.id, f'"""{fault.title}."""\n\n{fault.source}')
    written = Path(event["piece"]).with_suffix(".py") if event.get("piece") else None
    return (
        _stored(str(failure.op), written.read_text(encoding="utf-8"))
        if written and written.exists()
        else None
    )


def _stored(name: str, source: str) -> str | None:
    """In the cache, under a name that follows from the text, so that nothing else is ever replaced."""
    digest = hashlib.sha256(source.encode()).hexdigest()[:8]
    path = cache_dir() / "findings" / f"{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')}_{digest}.py"
    try:
        if not path.exists():
            with replacing(path) as file:
                file.write(source.encode())
    except OSError:
        return None
    return str(path)
