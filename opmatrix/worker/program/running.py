"""Keeps on disk what the process is running, so that `check` can name it if the process dies."""

from __future__ import annotations

import json
import mmap
import os
from collections.abc import Mapping
from typing import Any

from opmatrix.worker.program.journal import Journal

RUNNING_SUFFIX, NODES_SUFFIX = ".running", ".nodes"
_SIZE = 2**14


class Running:
    """The file holds a line of JSON, or starts with a newline while nothing runs."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self._stem = os.path.join(self._journal.folder, self._journal.process)
        with open(self._stem + RUNNING_SUFFIX, "w+b") as file:
            file.write(b"\n" * _SIZE)
            file.flush()
            self._file = mmap.mmap(file.fileno(), 0)

    def set(self, **fields: Any) -> None:
        line = json.dumps(fields).encode()
        if len(line) < _SIZE:
            self._file[: len(line) + 1] = line + b"\n"

    def clear(self) -> None:
        self._file[:1] = b"\n"

    def describe_nodes(self, nodes: Mapping[str, Mapping[str, Any]]) -> None:
        """TensorFlow's log gives only the name of the node whose kernel was running."""
        with open(self._stem + NODES_SUFFIX, "a", encoding="utf-8") as file:
            print(json.dumps(nodes), file=file)
