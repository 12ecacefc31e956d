"""Talk to GitHub Actions through its files and log commands. Elsewhere, everything is just printed."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

# GitHub drops a step's summary if it is over 1 MiB.
MAX_LISTED = 100
_MAX_LINE = 400


def set_output(name: str, value: str) -> None:
    _append("GITHUB_OUTPUT", f"{name}={value}\n")
    print(value)


def warn(message: str) -> None:
    """Shown at the top of the run's page."""
    prefix = "::warning::" if os.environ.get("GITHUB_ACTIONS") else "Warning: "
    print(prefix + _one_line(message).replace("%", "%25"), flush=True)


def summarise(title: str, lines: Sequence[str]) -> None:
    """Add a section to the job's summary, unless it has no lines. They stay text, not Markdown."""
    if not lines:
        return
    # No line can close the fence or be a log command, since each begins with a dash.
    section = "\n".join([f"### {title}", "", "```text", *bullets(lines, MAX_LISTED), "```", "", ""])
    _append("GITHUB_STEP_SUMMARY", section)
    print(section, end="", flush=True)


def bullets(lines: Sequence[str], most: int) -> list[str]:
    listed = [f"- {_one_line(line)}" for line in lines[:most]]
    return [*listed, f"and {len(lines) - most:,} more"] if len(lines) > most else listed


def log(lines: Sequence[str]) -> None:
    """Print lines that may quote a probe. None of them can be a log command."""
    for line in lines:
        print(line.replace("::", ": :") if line.lstrip().startswith("::") else line, flush=True)


def _one_line(text: str) -> str:
    return re.sub(r"\s+", " ", text)[:_MAX_LINE]


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with open(path, "a", encoding="utf-8") as file:
            file.write(text)
