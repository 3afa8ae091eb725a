"""The system call filter on arm64, which has other calls than x86-64, under other numbers.

boot.sh runs this in the emulated machine. The daemon is seen only from outside.
"""

import os
import platform
import re
import signal
import subprocess
from pathlib import Path

import pytest
from testbed import apps, endpoints, upgrades
from testbed.command import hboned
from testbed.daemon import BINARY, REFUSED_CALL
from testbed.dns_client import SERVER_IP, ask, values
from testbed.grid import Grid
from testbed.name_server import NameServer, resolv_conf
from testbed.waiting import wait_until

FILTER_MODE = "2"
UNFILTERED = ("hboned-rules", "hboned-launcher")  # they run programs


@pytest.fixture
def grid(tmp_path):
    made = Grid(tmp_path)
    yield made
    made.close()


def test_the_kernel_is_for_arm64():
    assert platform.machine() == "aarch64"
    assert "Seccomp_filters" in Path("/proc/self/status").read_text()


def test_forbidden_calls_are_refused():
    programs = list(BINARY.parent.glob("*_test"))
    assert programs
    for program in programs:
        result = subprocess.run(program, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        printed = result.stdout.decode()
        assert result.returncode == 0, printed
        assert "SKIPPED" not in printed


def processes():
    """Of the program under test. Nothing else runs it in this machine."""
    links = Path("/proc").glob("[0-9]*/exe")
    return [link.parent for link in links if link.exists() and link.samefile(BINARY)]


def assert_every_thread_is_filtered():
    confined = [path for path in processes() if (path / "comm").read_text()[:-1] not in UNFILTERED]
    assert len(confined) >= 2
    for process in confined:
        for status in process.glob("task/*/status"):
            assert re.search(r"Seccomp:\s+(\d)", status.read_text())[1] == FILTER_MODE, status


def test_a_daemons_whole_life_needs_no_call_that_is_refused(grid):
    near, far = grid.add_nodes(2)
    client, server = near.add_pod("client"), far.add_pod("server")
    client.capture("install", "--dns")
    server.serve(8080)
    grid.hub.serve(8080)
    upstream = NameServer(grid.hub, SERVER_IP)
    upstream.add("outside.test", "A", SERVER_IP)
    resolv_conf(grid, SERVER_IP)
    outside = grid.add_hostname_service("outside.test")
    upgrades.enable(grid)
    grid.start(dnsEnabled=True, workers=2, **endpoints.SETTINGS)

    def assert_serves(service):
        assert values(ask(client, service["hostname"])) == [service.ip]
        assert values(ask(client, "outside.test", tcp=True)) == [SERVER_IP]
        apps.assert_echoes(client.connect(outside.ip, 80)).close()
        intact = apps.exchange(client.connect(service.ip, 80), upgrades.PATTERN) == upgrades.PATTERN
        assert intact
        assert endpoints.Metrics(far).total(
            "istio_tcp_connections_opened_total", connection_security_policy="mutual_tls"
        )
        for node in grid.nodes:
            assert hboned(node, "status").returncode == 0
            refusals = endpoints.Metrics(node).find("hboned_refused_system_calls_total")
            assert {sample.value for sample in refusals} == {0}
        assert_every_thread_is_filtered()

    web = grid.add_service("web", [server])
    grid.reload()
    assert_serves(web)

    held = apps.assert_echoes(client.connect(server.ip, 8080))
    successors = {}
    for node in grid.nodes:
        old = node.daemon
        node.own(upgrades.Replacement(node, node.config()))
        successors[node] = upgrades.listener_pid(node)
        old.wait_exit()
        assert old.wait_for("handed over")["flows"] >= 1
    apps.assert_echoes(held).close()
    assert_serves(web)

    client.close_contents()
    for node in grid.nodes:
        os.kill(successors[node], signal.SIGTERM)
    wait_until(lambda: not processes(), "every process of the daemons to end")
    for daemon in grid.daemons:
        assert daemon.find("stopped")
        assert not REFUSED_CALL.search(daemon.log_path.read_bytes())
        assert daemon.stderr_path.read_text() == ""
