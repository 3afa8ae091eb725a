"""The keeper's child that asks conntrack: what it holds, and what its loss costs."""

import os
import signal
from pathlib import Path

import pytest
from testbed import apps
from testbed.daemon import children, has_ended
from testbed.dns_client import ask, dns_site, values
from testbed.name_server import NameServer
from testbed.waiting import wait_until

OWN_SERVER = "10.255.0.54"
BY_THE_NODE, BY_ITS_OWN = ["192.0.2.1"], ["192.0.2.2"]


@pytest.fixture
def site(grid):
    made = dns_site(grid)
    NameServer(grid.hub, OWN_SERVER).add("outside.test", "A", *BY_ITS_OWN, ttl=0)
    made.pod.serve(8080, apps.echo)
    grid.start()
    (made.finder,) = children(made.node.daemon.pid, "hboned-origins")
    made.answer = lambda: values(ask(made.client, "outside.test", server=OWN_SERVER))
    return made


def test_it_lets_go_of_the_pod_and_holds_nothing_else(site):
    assert site.answer() == BY_ITS_OWN
    process = Path(f"/proc/{site.finder}")
    wait_until(lambda: sorted(os.listdir(process / "fd")) == [*"01234"], "its netlink to close")
    for held in process / "fd/4", process / "ns/net":
        assert held.samefile(f"/proc/{site.node.daemon.pid}/ns/net")


def test_a_pause_of_it_costs_only_the_choice_of_name_server_and_then_nothing(site):
    os.kill(site.finder, signal.SIGSTOP)
    try:
        assert [site.answer() for _ in range(20)] == [BY_THE_NODE] * 20
        site.node.daemon.wait_for("cannot tell which name server was asked")
        apps.assert_echoes(site.client.connect(site.pod.ip, 8080))
    finally:
        os.kill(site.finder, signal.SIGCONT)
    wait_until(lambda: site.answer() == BY_ITS_OWN, "its answers")
    # The late reply is not taken for that to a later question.
    for _ in range(3):
        assert values(ask(site.client, "outside.test")) == BY_THE_NODE
        assert site.answer() == BY_ITS_OWN


def test_the_daemon_goes_on_without_it(site):
    os.kill(site.finder, signal.SIGKILL)
    wait_until(lambda: has_ended(site.finder), "its end")
    assert site.answer() == BY_THE_NODE
    site.node.daemon.wait_for("cannot tell which name server was asked", error="Broken pipe")
    apps.assert_echoes(site.client.connect(site.pod.ip, 8080))
