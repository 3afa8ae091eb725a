"""Upgrades, and traffic that checks every byte across them."""

import itertools
import os
import random
import select
import signal
import socket
import struct
import threading

from . import apps
from .waiting import PATIENCE_S

# Its length is prime, so that no lost or repeated block of a usual size goes unseen.
PATTERN = random.Random(7).randbytes(1_000_003)
# Far longer than a test waits, so that a flow that stays behind shows as a process that stays.
LONG_DRAIN = "100s"


def enable(grid):
    grid.settings.update(drainDeadline=LONG_DRAIN, logLevel="info")
    for node in grid.nodes:
        node.settings["handoverSocket"] = grid.folder / f"{node.name}.sock"


def from_file(node, workers=1, **options):
    node.settings["workers"] = workers
    node.launch(node.config(), **options)


def under(istio):
    """Like from_file. As in a cluster, each proxy has a network namespace of its own."""
    istio.env.update(CONNECTION_TERMINATION_DEADLINE=LONG_DRAIN, RUST_LOG="info")
    homes = {}

    def launch(node, workers=1):
        if node not in homes:
            homes[node] = itertools.cycle([node.add_outsider(f"proxy{n}") for n in range(3)])
        istio.launch(node, next(homes[node]), ZTUNNEL_WORKER_THREADS=workers)

    return launch


def follow(node, launch=from_file, workers=1):
    """Starts a successor, and returns the old daemon once that knows it to be ready."""
    old, since = node.daemon, len(node.daemon.log)
    launch(node, workers)
    old.wait_for("successor ready", since=since)
    return old


def upgrade(*nodes, launch=from_file, workers=1):
    """Upgrades all at once, and returns how many flows each has moved."""
    olds = [follow(node, launch, workers) for node in nodes]
    for old in olds:
        old.signal(signal.SIGTERM)
    for node, old in zip(nodes, olds):
        old.wait_exit()
        node.daemon.wait_for("took over")
    return [old.wait_for("handed over")["flows"] for old in olds]


def listener_pid(node):
    """The process that listens on the hand-over socket, or None."""
    with node.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
        if probe.connect_ex(str(node.settings["handoverSocket"])) != 0:
            return None
        return struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


class Replacement:
    """The daemon that `--replace` leaves behind, which is no child of the test."""

    def __init__(self, node, config):
        self.command = node.launch(config, arguments=["--replace"])
        self.command.wait_exit()
        self._pidfd = os.pidfd_open(listener_pid(node))

    def has_exited(self, patience_s=PATIENCE_S):
        return bool(select.select([self._pidfd], [], [], patience_s)[0])

    def close(self):
        if not self.has_exited(0):
            signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)
        os.close(self._pidfd)


class Repeating:
    """Calls step() on a thread until finish(), which raises whatever that raised."""

    def __init__(self, step, pause_s=0.02):
        self.count = 0
        self._stop = threading.Event()
        self._running = apps.in_background(self._run, step, pause_s)

    def _run(self, step, pause_s):
        while not self.count or not self._stop.wait(pause_s):
            step()
            self.count += 1

    @property
    def is_running(self):
        return not self._running.done()

    def finish(self):
        self._stop.set()
        self._running.result(PATIENCE_S)


def _pattern(offset, length):
    start = offset % len(PATTERN)
    part = PATTERN[start : start + length]
    return part + PATTERN[: length - len(part)]


class Busy:
    """Keeps a connection to an echo server busy, and compares all that comes back."""

    def __init__(self, connection):
        self._connection = connection
        self._dice = random.Random(1)
        self._sent = 0
        self._reading = apps.in_background(self._read)
        self._sending = Repeating(self._send)

    def _send(self):
        length = self._dice.choice([1, 1000, 20_000, 70_000])
        self._connection.sendall(_pattern(self._sent, length))
        self._sent += length

    def _read(self):
        received = 0
        while data := self._connection.recv(apps.CHUNK):
            if data != _pattern(received, len(data)):
                raise AssertionError(f"wrong bytes after {received}")
            received += len(data)
        return received

    def finish(self):
        """Raises ConnectionError after a reset, and AssertionError for any other damage."""
        try:
            self._sending.finish()
            self._connection.shutdown(socket.SHUT_WR)
        except OSError as error:
            if isinstance(error, TimeoutError):
                raise
            self._reading.result(PATIENCE_S)
            raise ConnectionResetError from error
        assert self._reading.result(PATIENCE_S) == self._sent


def _fill(end):
    """Stalls a socket. A Python stream is only written to, since its windows are the test's."""
    if isinstance(end, socket.socket):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
        return apps.fill(end)
    end.sendall(PATTERN[:1000])
    return PATTERN[:1000]


def _idle(near, far):
    def check():
        for writer, reader in [(near, far), (far, near)]:
            apps.send_and_finish(writer, b"still here")
            assert apps.read_to_end(reader) == b"still here"

    return check


def _stalled(near, far):
    filling = [apps.in_background(_fill, end) for end in (near, far)]
    written = [future.result(PATIENCE_S) for future in filling]

    def check():
        for writer, reader, data in zip((near, far), (far, near), written):
            writer.shutdown(socket.SHUT_WR)
            intact = apps.read_to_end(reader) == data
            assert intact

    return check


def _closed_by_near(near, far):
    apps.send_and_finish(near, b"that is all")
    assert apps.read_to_end(far) == b"that is all"

    def check():
        sending = apps.in_background(apps.send_and_finish, far, PATTERN)
        intact = apps.read_to_end(near) == PATTERN
        sending.result(PATIENCE_S)
        assert intact

    return check


def _closed_by_far(near, far):
    return _closed_by_near(far, near)


def _busy(near, far):
    def echo_and_finish():
        apps.echo(far)
        far.shutdown(socket.SHUT_WR)

    apps.in_background(echo_and_finish)
    return Busy(near).finish


STATES = [_closed_by_far, _closed_by_near, _idle, _stalled, _busy]


def hold_flows(*openers, states=STATES):
    """Each opener gives the two ends of a new flow. Brings one of each into each state, and
    returns a function that ends them all and checks what they carried."""
    ends = [(state, opener, opener()) for opener in openers for state in states]
    preparing = [apps.in_background(state, *pair) for state, _, pair in ends]
    checks = [future.result(PATIENCE_S) for future in preparing]

    def check_all():
        for (state, opener, _), check in reversed(list(zip(ends, checks))):
            try:
                check()
            except Exception as error:
                error.add_note(f"in the flow {opener.__name__}, {state.__name__}")
                raise

    return check_all
