"""Fails a daemon's allocations and system calls, through the preloaded tests/faults/faults.c."""

import contextlib
import ctypes
import errno
import itertools
import mmap
import os
import re
import subprocess

import pytest

from .daemon import BINARY

OWN, LIBRARY, SYSTEM = KINDS = ["own allocation", "library allocation", "system call"]
# A handshake allocates thousands of times in BoringSSL. FAULT_STRIDE=1 fails every one of those.
LIBRARY_STRIDE = int(os.environ.get("FAULT_STRIDE", 23))


class Plan(ctypes.Structure):
    _fields_ = [
        ("countdowns", ctypes.c_int64 * len(KINDS)),
        ("failed", ctypes.c_char * 104),
        ("locks", ctypes.c_int64),
        ("droughts", ctypes.c_int64 * len(KINDS)),
        ("error", ctypes.c_int64),
        ("tls_allocator_start", ctypes.c_int64),
        ("tls_allocator_end", ctypes.c_int64),
        ("spares_event_loop", ctypes.c_int64),
        ("close_delay_us", ctypes.c_int64),
        ("gcov_start", ctypes.c_int64),
        ("wall_clock_offset_s", ctypes.c_int64),
        ("read_cost_us", ctypes.c_int64),
    ]

    @contextlib.contextmanager
    def drought(self, *kinds):
        """Every call of these kinds fails meanwhile."""
        self.droughts[:] = [kind in kinds for kind in KINDS]
        try:
            yield
        finally:
            self.droughts[:] = [0] * len(KINDS)

    def fail_each_in_turn(self, kind, work, check, stride=None):
        """Fails the first call that `work` causes, then the second, until it makes no more.

        `work` returns whether it succeeded, which it must when nothing fails. `check` runs after
        each turn, with nothing failing.
        """
        index = KINDS.index(kind)
        stride = stride or (LIBRARY_STRIDE if kind == LIBRARY else 1)
        for number in itertools.count(1, stride):
            self.countdowns[index] = number
            try:
                succeeded = work()
                reached = self.countdowns[index] <= 0
                self.countdowns[index] = 0
                check()
            except Exception as error:
                error.add_note(f"call {number} failed: {self.failed.decode()}")
                raise
            if not reached:
                assert succeeded and number > 1
                return


def prepare(grid):
    """A Plan, and the variables that make a daemon follow it."""
    library = BINARY.with_name("faults.so")
    if not library.exists():
        pytest.skip(f"{library} has not been built")
    with (grid.folder / "plan").open("w+b") as file:
        file.truncate(ctypes.sizeof(Plan))
        plan = Plan.from_buffer(mmap.mmap(file.fileno(), 0))
    symbols = subprocess.check_output(["nm", "--print-size", BINARY], text=True)
    # A coverage build has gcov's functions after all of ours.
    gcov = re.findall(r"^(\w+) \w+ [Tt] _*gcov_\w+$", symbols, re.MULTILINE)
    plan.gcov_start = min((int(address, 16) for address in gcov), default=0)
    start, size = re.search(r"(\w+) (\w+) T OPENSSL_memory_alloc\b", symbols).groups()
    plan.tls_allocator_start = int(start, 16)
    plan.tls_allocator_end = int(start, 16) + int(size, 16)
    plan.error = errno.ENOMEM
    plan.spares_event_loop = grid.settings.get("memoryReserve") == 0
    options = f"{os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"
    return plan, {
        "LD_PRELOAD": library,
        "HBONED_TEST_FAULT_PLAN": file.name,
        "ASAN_OPTIONS": options,
    }
