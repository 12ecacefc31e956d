"""A temporary environment that holds what the user adds, in front of a stack's packages or the user's own."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opmatrix.errors import EnvironmentBroken, InputError
from opmatrix.logs import log
from opmatrix.stacks.additions import Additions, pinned, require_pins
from opmatrix.stacks.catalog import Stack
from opmatrix.stacks.environments import site_packages
from opmatrix.stacks.locks import LINUX
from opmatrix.stacks.own_environment import PLUGIN, TENSORFLOWS, installed_versions
from opmatrix.stacks.runtime import Runtime, native_target, prepare, runtime_of
from opmatrix.stacks.uv import BuildFailed, run_uv

# A second copy of TensorFlow would shadow the first.
_PROVIDED = (*TENSORFLOWS, PLUGIN, "tf-nightly")
# Other versions of these can stop TensorFlow from loading.
_KEPT = ("numpy", "protobuf", "ml-dtypes", "h5py")
# These have one series of releases for each of TensorFlow's.
_IN_STEP = ("tf-keras", "tensorflow-text")
_USERS_MISTAKES = re.compile(
    r"No solution found|Failed to (parse|build)|not found|does not appear to be|Couldn't parse|Unexpected '"
    r"|Unsupported|Expected ",
)


class Overlay:
    """Made in `folder`, which the caller removes. Nothing is ever installed into what lies behind it."""

    def __init__(self, folder: Path, stack: Stack, additions: Additions, emulate: bool = False) -> None:
        self.folder, self._stack, self._additions = folder, stack, additions
        own = additions.own
        has_plugin = own and native_target() != LINUX
        base = runtime_of(folder) if has_plugin else prepare(stack, emulate)
        self.behind = own.packages if own else (site_packages(base.python.parents[1], stack),)
        run_uv(
            [
                "venv",
                "--no-project",
                "--allow-existing",
                "--python",
                own.python if own else base.python,
                folder,
            ],
            doing="create a temporary environment",
        )
        (self.packages,) = folder.glob("lib/python*/site-packages")
        self.warnings: list[str] = []
        self.runtime = _moved(base, folder)
        if additions.requirements or additions.files:
            self._install()
        folders = [*map(str, self.behind), *filter(None, [base.variables.get("OPMATRIX_STANDIN")])]
        # This sorts before the .pth files that import from those folders.
        (self.packages / "00_opmatrix_behind.pth").write_text(
            "".join(f"import site; site.addsitedir({one!a})\n" for one in folders)
        )

    def versions(self) -> dict[str, str]:
        """Of every package that a program can import."""
        return installed_versions([self.packages, *self.behind])

    def projects(self) -> list[str]:
        """The files and folders that were installed from this machine's disk, and so are the user's code."""
        return sorted(
            {
                f"{folder}/{file.parts[0]}" + "/" * (len(file.parts) > 1)
                for folder in (self.packages, *self.behind)
                for one in _local_projects(folder)
                for file in one.files or ()
            }
        )

    def _install(self) -> None:
        requirements, files = self._additions.requirements, self._additions.files
        named = ", ".join([*requirements, *map(str, files)])
        log.info("Installing %s, for this run only", named)
        present = installed_versions(self.behind)
        tensorflow = next(present[name] for name in TENSORFLOWS if name in present)
        kept = dict.fromkeys(_IN_STEP, ".".join([*tensorflow.split(".")[:2], "*"]))
        kept.update((name, present[name]) for name in _KEPT if name in present)
        overrides = [f"{name}; sys_platform == 'never'" for name in _PROVIDED]
        constraints = [f"{name}=={version}" for name, version in kept.items()]
        wanted = pinned(self._additions.stated, self._stack, "keras")
        if "keras" in present and present["keras"] in wanted:
            constraints.append(f"keras=={present['keras']}")
        elif wanted:
            requirements = [*requirements, f"keras{wanted}"]
            constraints += self._what_tensorflow_needs_of_keras()
        options = [
            *("--constraint", self._list("kept.txt", constraints)),
            *("--override", self._list("provided.txt", [*overrides, *self._overrides_of_pins(present)])),
            *(f"--requirements={file}" for file in files),
        ]
        try:
            run_uv(
                ["pip", "install", "--python", self.runtime.python, *options, "--", *requirements],
                doing=f"add {named} to the stack",
            )
        except BuildFailed as error:
            kind = InputError if _USERS_MISTAKES.search(error.log) else EnvironmentBroken
            raise kind(str(error)) from error
        if not self._additions.own:
            require_pins(self._stack, list(_requirements_of(_local_projects(self.packages))))

    def _what_tensorflow_needs_of_keras(self) -> list[str]:
        behind = distributions(path=list(map(str, self.behind)))
        tensorflows = (one for one in behind if canonicalize_name(one.metadata["Name"] or "") in TENSORFLOWS)
        return [f"keras{one.specifier}" for one in _requirements_of(tensorflows) if one.name == "keras"]

    def _overrides_of_pins(self, present: dict[str, str]) -> Iterator[str]:
        """A frozen file pins NumPy and its like for the TensorFlow of the machine that it was frozen on."""
        in_files = Additions(files=self._additions.files).stated
        for name in _KEPT:
            if name in present and present[name] not in (wanted := pinned(in_files, self._stack, name)):
                self.warnings.append(f"The files ask for {name}{wanted}, but {present[name]} was kept.")
                yield f"{name}=={present[name]}"

    def _list(self, name: str, lines: Sequence[str]) -> str:
        (self.folder / name).write_text("\n".join(lines), encoding="utf-8")
        # uv splits these options at spaces, but not a URL's escaped ones.
        return (self.folder / name).as_uri()


def _moved(base: Runtime, folder: Path) -> Runtime:
    inside = {"VIRTUAL_ENV": str(folder), "PATH": f"{folder / 'bin'}{os.pathsep}{base.variables['PATH']}"}
    return replace(
        base,
        python=folder / "bin" / "python",
        variables={**base.variables, **inside},
        program_variables={**base.program_variables, **inside},
    )


def _local_projects(folder: Path) -> Iterator[Distribution]:
    for one in distributions(path=[str(folder)]):
        source = json.loads(one.read_text("direct_url.json") or "{}")
        # conda's packages name the folder that they were built in.
        if (
            source.get("url", "").startswith("file:")
            and (one.read_text("INSTALLER") or "").strip() != "conda"
        ):
            yield one


def _requirements_of(installed: Iterable[Distribution]) -> Iterator[Requirement]:
    return (Requirement(text) for one in installed for text in one.requires or ())
