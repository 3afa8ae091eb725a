"""Allocations and system calls fail in turn, through the preloaded tests/faults/faults.c.

The work at hand succeeds or fails cleanly, a bystander's flow goes on, the descriptors come back,
and LeakSanitizer has the last word when the daemon exits.
"""

import contextlib
import ctypes
import http.client
import itertools
import mmap
import os
import random
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from testbed import apps, endpoints
from testbed.daemon import BINARY
from testbed.waiting import wait_until

KINDS = ["own allocation", "library allocation", "system call"]
# A handshake allocates thousands of times in BoringSSL. FAULT_STRIDE=1 fails every one of those.
LIBRARY_STRIDE = int(os.environ.get("FAULT_STRIDE", 23))
PAYLOAD = random.Random(0).randbytes(100_000)

pytestmark = pytest.mark.settings(poolIdleTimeout="1ms", logLevel="info")
every_kind = pytest.mark.parametrize("kind", KINDS)


class Plan(ctypes.Structure):
    _fields_ = [
        ("countdowns", ctypes.c_int64 * len(KINDS)),
        ("failed", ctypes.c_char * 104),
        ("locks", ctypes.c_int64),
    ]


@pytest.fixture
def rig(grid):
    """One daemon, which holds both ends of every tunnel."""
    library = BINARY.with_name("faults.so")
    if not library.exists():
        pytest.skip(f"{library} has not been built")
    (node,) = grid.add_nodes(1)
    client, server, bystander = map(node.add_pod, ["client", "server", "bystander"])
    outsider = node.add_outsider("outsider")
    server.serve(8080)
    outsider.serve(8080)
    service = grid.add_service("web", [server])
    grid.settings.update(endpoints.SETTINGS)
    with (grid.folder / "plan").open("w+b") as file:
        file.truncate(ctypes.sizeof(Plan))
        plan = Plan.from_buffer(mmap.mmap(file.fileno(), 0))
    options = f"{os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"
    node.start(env={"LD_PRELOAD": library, "FAULT_PLAN": file.name, "ASAN_OPTIONS": options})
    return SimpleNamespace(
        plan=plan,
        node=node,
        client=client,
        server=server,
        outsider=outsider,
        service=service,
        standing=apps.assert_echoes(bystander.connect(server.ip, 8080)),
    )


def fail_each_in_turn(rig, kind, work):
    """`work` returns whether it succeeded, which it must when nothing fails."""
    daemon, plan, index = rig.node.daemon, rig.plan, KINDS.index(kind)
    if kind == "own allocation" and "libcrypto" not in Path(f"/proc/{daemon.pid}/maps").read_text():
        pytest.skip("BoringSSL is linked statically, so its allocations cannot be told from ours")
    descriptors = daemon.descriptor_count()
    for number in itertools.count(1, LIBRARY_STRIDE if kind == "library allocation" else 1):
        plan.countdowns[index] = number
        try:
            succeeded = work()
            wait_until(lambda: daemon.descriptor_count() == descriptors, "descriptors to be freed")
            reached = plan.countdowns[index] <= 0
            plan.countdowns[index] = 0
            apps.assert_echoes(rig.standing)
        except Exception as error:
            error.add_note(f"call {number} failed: {plan.failed.decode()}")
            raise
        if not reached:
            assert succeeded and number > 1
            return


def echoes(source, ip, port):
    """A flow that fails must do so with a reset, and never after a wrong byte."""
    reply = b""
    # Writing and reading on one thread, so that a write cannot take the reset from a read.
    with contextlib.suppress(ConnectionError), source.connect(ip, port) as connection:
        connection.sendall(PAYLOAD)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
        while chunk := connection.recv(len(PAYLOAD)):
            reply += chunk
        assert reply == PAYLOAD, f"EOF after {len(reply)} bytes"
    assert PAYLOAD.startswith(reply)
    return reply == PAYLOAD


@every_kind
def test_a_flow_through_a_new_tunnel(rig, kind):
    fail_each_in_turn(rig, kind, lambda: echoes(rig.client, rig.service.ip, 80))


@pytest.mark.parametrize("kind", ["own allocation", "system call"])
def test_plaintext_flows(rig, kind):
    def work():
        leaving = echoes(rig.client, rig.outsider.ip, 8080)
        return echoes(rig.outsider, rig.server.ip, 8080) and leaving

    fail_each_in_turn(rig, kind, work)


@every_kind
def test_admin_requests(rig, kind):
    def succeeds(port, path):
        with contextlib.suppress(ConnectionError, http.client.HTTPException):
            return endpoints.fetch(rig.node, port, path).status == 200
        return False

    pages = [(endpoints.ADMIN, "/config_dump"), (endpoints.STATS, "/metrics")]
    fail_each_in_turn(rig, kind, lambda: sum(succeeds(*page) for page in pages) == len(pages))


@pytest.mark.parametrize("kind", ["own allocation", "library allocation"])
def test_reloads(rig, kind):
    labels = itertools.count()

    def work():
        rig.server.record["canonicalRevision"] = f"v{next(labels)}"
        return rig.node.daemon.reload(rig.node.config())["level"] == "info"

    fail_each_in_turn(rig, kind, work)


def test_relaying_takes_no_lock_and_allocates_nothing(rig):
    def cost_of(work, times):
        """Countdowns that start at zero fail nothing, and count the calls."""
        rig.plan.countdowns[:] = [0] * len(KINDS)
        rig.plan.locks = 0
        for _ in range(times):
            work()
        return -sum(rig.plan.countdowns[:2]), rig.plan.locks

    def relay():
        apps.assert_echoes(rig.standing, PAYLOAD[:40_000])

    cost_of(relay, 20)  # the worker fills its stock of blocks
    # Not zero: timers run meanwhile, and one of them gives that stock back.
    assert max(cost_of(relay, 1000)) < 100
    assert min(cost_of(lambda: echoes(rig.client, rig.server.ip, 8080), 5)) >= 5
