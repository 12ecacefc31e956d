"""Sharing a run with other machines, which must be just like this one."""

from __future__ import annotations

import json
import socket
from collections import Counter
from collections.abc import Sequence

from opmatrix.errors import EnvironmentBroken, InputError
from opmatrix.harness.options import MAX_WORKERS, RunOptions
from opmatrix.harness.planning.digests import LISTING_CODE, code_digest, probes_digest
from opmatrix.harness.process.plan import local_folders, portable_folders
from opmatrix.stacks.catalog import Stack, all_stacks
from opmatrix.stacks.host import current_host, why_cannot_run
from opmatrix.stacks.runtime import fingerprint

_ANSWER_TIMEOUT = 120
_QUESTION = """
from opmatrix.harness.pytest_adapter.gateways import describe
channel.send(describe(*channel.receive()))
"""


def describe(stack_ids: Sequence[str], folders: Sequence[str]) -> str:
    """What must be the same on every machine of a run, as JSON. This runs on the gateway too."""
    host = current_host()
    version = code_digest([*LISTING_CODE, "harness"])
    traits = {"its host": f"{host} ({host.arch})", "its version of opmatrix": version}
    for stack in all_stacks():
        if stack.id in stack_ids:
            traits[f"its stack {stack.id}"] = why_cannot_run(stack) or fingerprint(stack)
    for name, folder in zip(folders, local_folders(folders)):
        traits[f"its probes in {name}" if name else "its catalogue"] = (
            probes_digest(folder) if folder.is_dir() else "missing"
        )
    return json.dumps({"name": socket.gethostname(), "traits": traits})


def check_machines(options: RunOptions, stacks: Sequence[Stack]) -> list[str]:
    """Refuse to run here or on a gateway unlike this machine. Returns the machines with several workers."""
    if reason := why_cannot_run():
        raise EnvironmentBroken(f"probes cannot run here: {reason}")
    if not (specs := options.gateways):
        return []
    question = ([stack.id for stack in stacks], portable_folders(options.folders))
    here = json.loads(describe(*question))
    workers: Counter[str] = Counter()
    for spec, count in Counter(expand(specs)).items():
        there = here if spec == "popen" else json.loads(_ask(spec, question))
        for trait, ours in here["traits"].items():
            if (theirs := there["traits"].get(trait, "missing")) != ours:
                raise InputError(
                    f"cannot share a run with {spec}, which differs in {trait} ({theirs} there, {ours} "
                    "here); run there on its own, and merge with `opmatrix export` and `import`"
                )
        workers[there["name"]] += count
    return [name for name, count in workers.items() if count > 1]


def expand(specs: Sequence[str]) -> list[str]:
    """xdist reads "2*popen" as two gateways."""
    expanded = []
    for spec in specs:
        count, star, rest = spec.partition("*")
        if star and count.isdecimal() and not 1 <= int(count) <= MAX_WORKERS:
            raise InputError(f"--tx {spec}: a gateway takes from 1 to {MAX_WORKERS} workers")
        expanded += [rest] * int(count) if star and count.isdecimal() else [spec]
    return expanded


def _ask(spec: str, question: object) -> str:
    import execnet

    group = execnet.Group()
    try:
        channel = group.makegateway(spec).remote_exec(_QUESTION)
        channel.send(question)
        return str(channel.receive(_ANSWER_TIMEOUT))
    except (ValueError, AttributeError) as error:
        raise InputError(f"--tx {spec} is not a gateway: {error}") from error
    except execnet.RemoteError as error:
        cause = str(error).strip().splitlines()[-1]
        raise EnvironmentBroken(f"gateway {spec} cannot run opmatrix: {cause}") from error
    except (OSError, EOFError, execnet.HostNotFound) as error:
        raise EnvironmentBroken(f"cannot reach gateway {spec}: {error}") from error
    finally:
        group.terminate(timeout=5)
