"""How much memory a process holds. Needs only the standard library."""

from __future__ import annotations

import ctypes
import functools
import os
import sys

RUSAGE_INFO_V0 = 0


class _RusageInfoV0(ctypes.Structure):
    """`struct rusage_info_v0` of macOS's sys/resource.h."""

    _fields_ = (
        ("ri_uuid", ctypes.c_uint8 * 16),
        ("ri_user_time", ctypes.c_uint64),
        ("ri_system_time", ctypes.c_uint64),
        ("ri_pkg_idle_wkups", ctypes.c_uint64),
        ("ri_interrupt_wkups", ctypes.c_uint64),
        ("ri_pageins", ctypes.c_uint64),
        ("ri_wired_size", ctypes.c_uint64),
        ("ri_resident_size", ctypes.c_uint64),
        ("ri_phys_footprint", ctypes.c_uint64),
        ("ri_proc_start_abstime", ctypes.c_uint64),
        ("ri_proc_exit_abstime", ctypes.c_uint64),
    )


def footprint(pid: int) -> int:
    """Bytes that the process holds, or 0 once it is gone."""
    return _physical_footprint(pid) if sys.platform == "darwin" else _resident_size(pid)


@functools.cache
def _libproc() -> ctypes.CDLL:
    return ctypes.CDLL("/usr/lib/libproc.dylib")


def _physical_footprint(pid: int) -> int:
    # Unlike the resident size, this counts Metal's buffers and compressed pages.
    usage = _RusageInfoV0()
    failed = _libproc().proc_pid_rusage(pid, RUSAGE_INFO_V0, ctypes.byref(usage))
    return 0 if failed else int(usage.ri_phys_footprint)


def _resident_size(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/statm") as statm:
            return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0
