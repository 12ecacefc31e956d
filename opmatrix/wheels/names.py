"""What a macOS wheel's file name says about it."""

from __future__ import annotations

import re
from typing import NamedTuple

from packaging.utils import InvalidWheelFilename
from packaging.version import Version

_NAME = re.compile(
    r"(?P<project>[\w.]+)-(?P<version>\d[\w.+]*)(-\d\w*)?-cp3(?P<minor>\d+)-\w+-"
    r"(?P<platform>macosx_(?P<macos>\d+_\d+)_(?P<arch>arm64|x86_64))\.whl"
)


class WheelName(NamedTuple):
    filename: str
    project: str
    version: str
    python: str
    platform: str
    # The oldest macOS that pip installs it on.
    macos: str
    arch: str

    @classmethod
    def parse(cls, filename: str) -> WheelName:
        match = _NAME.fullmatch(filename)
        if match is None:
            raise InvalidWheelFilename(f"{filename} is not the name of a CPython wheel for macOS")
        return cls(
            filename,
            project=match["project"].lower().replace("_", "-"),
            version=match["version"],
            python=f"3.{match['minor']}",
            platform=match["platform"],
            macos=match["macos"].replace("_", "."),
            arch=match["arch"],
        )

    def order(self) -> tuple[Version, str, Version, Version, str]:
        return Version(self.version), self.arch, Version(self.python), Version(self.macos), self.filename
