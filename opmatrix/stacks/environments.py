"""Builds a lock's virtual environment in the cache."""

from __future__ import annotations

from pathlib import Path

from opmatrix.paths import cache_dir
from opmatrix.stacks.builds import build_once, digest
from opmatrix.stacks.pythons import obtain_python
from opmatrix.stacks.uv import run_uv

# Stacks that share an environment differ in their kernel table, so a variable names the stand-in.
# Unlike PYTHONPATH, this survives programs that set their own.
_STANDIN_HOOK = (
    'import os, site; "OPMATRIX_STANDIN" in os.environ and site.addsitedir(os.environ["OPMATRIX_STANDIN"])\n'
)


def environment_dir(lock: Path) -> Path:
    return cache_dir() / "environments" / f"{lock.stem}-{digest(lock.read_bytes())}"


def site_packages(environment: Path, python: str) -> Path:
    return environment / "lib" / f"python{python}" / "site-packages"


def build_environment(lock: Path, python: str, arch: str, *, simulated: bool) -> Path:
    """The environment that holds exactly the wheels of `lock`."""

    def build(folder: Path) -> None:
        interpreter = obtain_python(python, arch)
        run_uv(
            ["venv", "--no-project", "--allow-existing", "--python", interpreter, folder],
            doing=f"create an environment with {interpreter}",
        )
        install_lock(lock, "--python", folder / "bin" / "python")
        if simulated:
            (site_packages(folder, python) / "opmatrix_standin.pth").write_text(_STANDIN_HOOK)

    # The link dangles once its Python has been uninstalled or upgraded.
    return build_once(environment_dir(lock), build, lambda folder: (folder / "bin" / "python").exists())


def install_lock(lock: Path, *destination: str | Path) -> None:
    # No bytecode is compiled here: Python caches the tenth of it that gets imported.
    exactly = ["--no-deps", "--require-hashes", "--only-binary", ":all:", "--requirements", str(lock)]
    run_uv(["pip", "install", *exactly, *destination], doing=f"install {lock.parent.name}/{lock.name}")
