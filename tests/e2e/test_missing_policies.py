"""Policies that a workload lists and that istiod sends late, or never."""

import json
import re
import select

import pytest
from testbed import apps
from testbed.command import hboned

EVERYONE = [[]]
CONVERTED = "default/converted_peer_authentication_ports"
CURE = "Give the namespace default a PeerAuthentication with no selector and the mode STRICT"


@pytest.fixture
def outsider(ambient):
    return ambient.node.add_outsider("outsider")


def reach(ambient, client=None):
    return apps.assert_echoes((client or ambient.client).connect(ambient.server.ip, 8080))


def hold(ambient, client=None):
    """A connection that the proxy says it holds."""
    daemon = ambient.node.daemon
    since = len(daemon.log)
    connection = (client or ambient.client).connect(ambient.server.ip, 8080)
    connection.sendall(b"?")
    daemon.wait_for("waiting for a listed policy", since=since)
    assert not select.select([connection], [], [], 0)[0]
    return connection


@pytest.mark.parametrize("action", ["Allow", "Deny"])
def test_a_late_policy_holds_new_flows_only(grid, istio, ambient, action):
    istio.start(HBONED_WORKLOAD_WAIT="60s")
    live = reach(ambient)
    ambient.server.record["authorizationPolicies"] = ["default/late"]
    istio.push()
    held = hold(ambient)
    apps.assert_echoes(live)
    grid.add_policy("late", action, EVERYONE, scope="WorkloadSelector")
    istio.push()
    if action == "Allow":
        assert held.recv(1) == b"?"
    else:
        apps.assert_ended(held)
        assert len(ambient.app.peers) == 1


def test_an_overdue_policy_refuses_new_flows_until_it_comes(grid, istio, ambient, outsider):
    istio.start(HBONED_WORKLOAD_WAIT="500ms", RUST_LOG="info")
    daemon, live = ambient.node.daemon, reach(ambient)
    ambient.server.record["authorizationPolicies"] = ["default/slow"]
    istio.push()
    for client in [ambient.client, outsider] * 2:
        apps.assert_turned_away(client, ambient.server.ip, 8080)
    daemon.wait_for("a listed policy is overdue", policy="default/slow", level="warn")
    daemon.wait_for(scope="access", error=re.compile("default/slow has not arrived"))
    apps.assert_echoes(live)
    assert len(ambient.app.peers) == 1
    grid.add_policy("slow", "Allow", EVERYONE, scope="WorkloadSelector")
    istio.push()
    reach(ambient)
    assert len(daemon.find("a listed policy is overdue")) == 1


def test_a_policy_that_goes_before_its_listing_fails_no_connection(grid, istio, ambient):
    grid.add_policy("old", "Deny", [[[{"destinationPorts": [1]}]]], scope="WorkloadSelector")
    ambient.server.record["authorizationPolicies"] = ["default/old"]
    istio.start(HBONED_WORKLOAD_WAIT="60s")
    grid.policies.clear()
    istio.push()
    held = hold(ambient)
    ambient.server.record["authorizationPolicies"] = []
    istio.push()
    assert held.recv(1) == b"?"


@pytest.mark.parametrize("awaited", ["default/late", CONVERTED])
def test_a_flow_ends_with_its_allow_while_a_policy_is_awaited(grid, istio, ambient, awaited):
    grid.add_policy("nothing", "Allow", [])
    grid.add_policy("all", "Allow", EVERYONE)
    istio.start(HBONED_WORKLOAD_WAIT="60s")
    live = reach(ambient)
    ambient.server.record["authorizationPolicies"] = [awaited]
    istio.push()
    grid.policies.pop()
    istio.push()
    apps.assert_reset(live)


@pytest.mark.parametrize("awaited", [CONVERTED, "istio-system/istio_converted_static_strict"])
def test_mutual_tls_does_not_wait_for_a_peer_authentication(
    grid, istio, ambient, outsider, awaited
):
    istio.start(HBONED_WORKLOAD_WAIT="60s")
    live = reach(ambient, outsider)
    ambient.server.record["authorizationPolicies"] = [awaited]
    istio.push()
    reach(ambient)
    held = hold(ambient, outsider)
    namespace, name = awaited.split("/")
    strict_port = {"notPrincipals": [{"Presence": []}], "destinationPorts": [9090]}
    grid.add_policy(name, "Deny", [[[strict_port]]], "WorkloadSelector", namespace)
    istio.push()
    assert held.recv(1) == b"?"
    apps.assert_echoes(live)


def test_a_peer_authentication_that_never_comes_refuses_plaintext(istio, ambient, outsider):
    istio.start(HBONED_WORKLOAD_WAIT="500ms")
    node, server = ambient.node, ambient.server
    plain, tunnelled = reach(ambient, outsider), reach(ambient)
    server.record["authorizationPolicies"] = [CONVERTED]
    istio.push()
    apps.assert_turned_away(outsider, server.ip, 8080)
    apps.assert_reset(plain)
    apps.assert_echoes(tunnelled)
    reach(ambient)

    told = re.compile(f"{CONVERTED} has not arrived, so plaintext is refused.*{CURE}")
    node.daemon.wait_for("a listed policy is overdue", workload=server.uid, error=told)
    node.daemon.wait_for(scope="access", error=told)
    for source, verdict in [(outsider.ip, "denied"), ("client", "allowed")]:
        result = hboned(node, "explain", "--from", source, "--to", f"{server.ip}:8080")
        assert f"Verdict: {verdict}" in result.stdout
        assert bool(told.search(result.stdout)) == (verdict == "denied")
    findings = json.loads(hboned(node, "doctor", "--json").stdout)
    (finding,) = (row for row in findings if row["check"] == "policies")
    assert finding["result"] == "FAIL"
    assert told.search(f"{finding['finding']}. {finding['cure']}")
