"""What the daemon gives up, and how it ends when it is stuck or broken.

The keeper's forbidden system calls are in tests/unit/confinement_test.c, and the carrier's in
test_carrier_confinement.py.
"""

import os
import re
import signal
import socket
import time
from pathlib import Path

import pytest
from testbed import apps
from testbed.daemon import children
from testbed.waiting import wait_until

DAC_READ_SEARCH, NET_BIND_SERVICE, NET_ADMIN, SYS_PTRACE, SYS_ADMIN = 2, 10, 12, 19, 21
FROM_FILE = {DAC_READ_SEARCH, NET_ADMIN, SYS_PTRACE, SYS_ADMIN}


def threads(pid):
    """Each thread's /proc status, by its name."""
    paths = Path(f"/proc/{pid}/task").glob("*/status")
    statuses = [dict(re.findall(r"(\w+):\s*(.*)", path.read_text())) for path in paths]
    return {status["Name"]: status for status in statuses}


def assert_confined(daemon, capabilities):
    if os.environ.get("HBONED_SYSTEM_CALL_FILTER") == "false":
        pytest.skip("the system call filter is off for this run")
    assert_process_confined(daemon.pid, {"log", "watchdog", "requests-0"}, capabilities)
    assert_process_confined(daemon.carrier_pid, {"log", "watchdog", "worker-0"}, ())
    (finder,) = children(daemon.pid, "hboned-origins")
    assert_process_confined(finder, set(), capabilities & {NET_ADMIN, SYS_ADMIN})


def assert_process_confined(pid, some_threads, capabilities):
    statuses = threads(pid)
    assert some_threads < statuses.keys()
    filters_here = re.search(r"Seccomp_filters:\s*(\d+)", Path("/proc/self/status").read_text())
    for status in statuses.values():
        assert status["NoNewPrivs"] == "1"
        assert int(status["Seccomp_filters"]) == int(filters_here[1]) + 1
        assert int(status["CapEff"], 16) == sum(1 << number for number in capabilities)
        assert status["CapPrm"] == status["CapEff"]
    assert re.search(r"core file size +0 +0 ", Path(f"/proc/{pid}/limits").read_text())


def without(*capabilities):
    names = ",".join(f"-{name}" for name in capabilities)
    return ("setpriv", "--bounding-set", names, "--inh-caps", names)


def test_under_istio_the_keeper_has_two_capabilities_and_the_carrier_none(ambient, istio):
    istio.start()
    assert_confined(ambient.node.daemon, {NET_ADMIN, SYS_ADMIN})


def test_with_a_file_it_can_still_read_what_a_reload_names(inbound):
    assert_confined(inbound.daemon, FROM_FILE)


@pytest.mark.settings(dnsEnabled=True, dnsAddress="localhost:53")
def test_a_reserved_port_keeps_its_capability(inbound):
    assert_confined(inbound.daemon, FROM_FILE | {NET_BIND_SERVICE})


def test_a_fatal_signal_prints_addresses_and_nothing_else(pair):
    apps.exchange(pair.client.connect(pair.server.ip, 8080), b"a secret")
    daemon = pair.n1.daemon
    # ThreadSanitizer holds a signal back inside its handler, so the daemon exits by itself.
    status = 128 + signal.SIGABRT if daemon.has_sanitizer("libtsan") else -signal.SIGABRT
    daemon.signal(signal.SIGABRT)
    daemon.wait_exit(status)
    first, *frames = daemon.stderr_path.read_text().splitlines()
    assert re.fullmatch(r"hboned \S+: fatal signal SIGABRT in thread \S+", first)
    assert any("(ev_run+0x" in frame for frame in frames)
    assert all(re.fullmatch(r"(\S+\(\w*\+0x\w+\))? ?\[0x\w+\]", frame) for frame in frames), frames


@pytest.mark.settings(stallTimeout="4s")
def test_a_daemon_that_was_stopped_has_not_stalled(pair):
    connection = pair.client.connect(pair.server.ip, 8080)
    connection.sendall(b"x")
    pair.n1.daemon.signal(signal.SIGSTOP)
    time.sleep(5)  # the subject of the test, and no wait for an event
    pair.n1.daemon.signal(signal.SIGCONT)
    assert apps.exchange(connection, b"y") == b"xy"
    pair.n1.daemon.stop()


def test_the_watchdog_feeds_systemd_and_wakes_no_worker(grid):
    (node,) = grid.add_nodes(1)
    manager = node.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind("\0manager")
    daemon = node.start(env={"NOTIFY_SOCKET": "@manager", "WATCHDOG_USEC": 200_000})

    def sleeps_through_three_feeds():
        before = threads(daemon.carrier_pid)["worker-0"]["voluntary_ctxt_switches"]
        fed = [manager.recv(100) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        return fed and threads(daemon.carrier_pid)["worker-0"]["voluntary_ctxt_switches"] == before

    wait_until(sleeps_through_three_feeds)
    manager.close()


def refusal(node, **options):
    daemon = node.launch(node.config(), **options)
    daemon.wait_exit(1)
    return daemon.stderr_path.read_text()


@pytest.mark.parametrize(
    ("missing", "cure"),
    [(["sys_admin"], "grant the SYS_ADMIN"), (["net_admin", "net_raw"], "grant the NET_ADMIN")],
)
def test_a_missing_capability_is_named(grid, missing, cure):
    (node,) = grid.add_nodes(1)
    node.add_pod("server")
    assert cure in refusal(node, wrapper=without(*missing))


def test_a_taken_port_is_named(grid):
    (node,) = grid.add_nodes(1)
    node.add_pod("server").listen(15008)
    assert re.search(r"localWorkloads\[0\].*:15008: Address already in use.*Stop", refusal(node))


def test_an_unreadable_key_is_named(grid):
    (node,) = grid.add_nodes(1)
    key = node.add_pod("server").credential.key_path
    key.chmod(0)
    said = refusal(node, wrapper=without("dac_override", "dac_read_search"))
    assert f"{key}: Permission denied. Let user 0 read it" in said
