"""Waits until a daemon has written every line that it has logged, or is about to in this turn.

A daemon queues lines for a thread that writes them. /proc shows what each thread is blocked in, so
nothing is asked of the daemon, and nothing is added to its log.
"""

import contextlib
import ctypes
import os
import re
from pathlib import Path

from .waiting import wait_until

_call_number = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
EPOLL_WAITS = {_call_number(b"epoll_wait"), _call_number(b"epoll_pwait")}
FUTEX, FUTEX_COMMAND, FUTEX_WAIT_BITSET = _call_number(b"futex"), 0x7F, 9
# The batch under way, a line that counts dropped ones, and the batch that was filling.
WRITES_TO_EMPTY_THE_QUEUE = 3


def _processes_writing(path):
    """Not only the one that the test started: it may be a wrapper, or have forked."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/fd/1") == str(path):
                yield Path("/proc", pid)


def _blocked_in(thread):
    """The system call's number and arguments. A thread that has been woken is in none."""
    words = (thread / "syscall").read_text().split()
    return [None] if words == ["running"] else [int(word, 0) for word in words]


def _state(thread):
    return re.search(r"State:\s+(.)", (thread / "status").read_text())[1]


def _waits_for_lines(thread):
    """On a condition variable, with no deadline. A mutex waits with another command."""
    call = _blocked_in(thread) if _state(thread) == "S" else [None]
    return call[0] == FUTEX and call[2] & FUTEX_COMMAND == FUTEX_WAIT_BITSET and call[4] == 0


def _writes(thread):
    return int(re.search(r"syscw: (\d+)", (thread / "io").read_text())[1])


def _settle(process):
    def wait(condition, what):
        wait_until(lambda: condition() or _state(process) in "TZ", what)

    threads = {(thread / "comm").read_text().strip(): thread for thread in process.glob("task/*")}
    if "log" not in threads:
        return  # until that thread starts, lines are written at once
    workers = [thread for name, thread in threads.items() if name.startswith("worker-")]
    for loop in [process, *workers]:
        wait(lambda loop=loop: _blocked_in(loop)[0] in EPOLL_WAITS, f"{loop} to end its turn")
    writer = threads["log"]
    enough = _writes(writer) + WRITES_TO_EMPTY_THE_QUEUE
    wait(lambda: _waits_for_lines(writer) or _writes(writer) >= enough, "the log to be written")


def wait_until_written(log_path):
    """A daemon that is stopped, or that ends meanwhile, writes no more and is not waited for."""
    for process in _processes_writing(log_path.resolve()):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            _settle(process)
