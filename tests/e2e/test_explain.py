"""`hboned explain`, held against what real connections do."""

import json
import re

import pytest
from testbed import apps
from testbed.command import complaint, explain, hboned
from testbed.hosts import DATABASE, EXEMPT, SSH, UNLISTED, add_chain
from testbed.tools import authorization, rule


@pytest.fixture
def offline(grid, ambient):
    """Explains from the node's file, whose keys are gone, with no daemon."""

    def ask(ip, port, source="client"):
        path = grid.folder / "offline.json"
        path.write_text(json.dumps(ambient.node.config()))
        ambient.client.credential.key_path.unlink(missing_ok=True)
        return explain(ambient.node, source, ip, port, "--config", path)

    return ask


def test_verdicts_are_those_of_real_connections(grid, ambient):
    node, server = ambient.node, ambient.server
    guest = node.add_pod("guest", namespace="other")
    server.serve(9090)
    service = grid.add_service("web", [server], ports={"80": 8080, "90": 9090})
    rules = [[[{"namespaces": [{"Exact": name}]}]] for name in ("nowhere", "default")]
    grid.add_policy("neighbours", "Allow", rules)
    grid.add_policy("no-admin", "Deny", [[[{"destinationPorts": [9090]}]]])
    daemon = node.start()
    cases = [
        (ambient.client, 80, "allowed", "rules[1] of the ALLOW policy default/neighbours matches"),
        (ambient.client, 90, "denied", "rules[0] of the DENY policy default/no-admin matches"),
        (guest, 80, "denied", f"none matches {guest.identity}"),
        (guest, 81, "no route", "has no port 81"),
    ]
    for source, port, verdict, reason in cases:
        for options in [(), ("--config", daemon.config_path)]:
            answer = explain(node, source.name, service.ip, port, *options)
            assert answer["verdict"] == verdict
            assert reason in answer["reason"]
    assert ambient.app.peers == []
    assert daemon.find(scope="tunnel") == daemon.find(scope="access") == []
    for source, port, verdict, _ in cases:
        if verdict == "allowed":
            apps.assert_echoes(source.connect(service.ip, port))
        else:
            apps.assert_turned_away(source, service.ip, port)

    text = hboned(node, "explain", "--from", "client", "--to", f"{service['hostname']}:80").stdout
    assert f"  {service.ip} is service {service.key}\n" in text
    assert f"Candidate 1: HBONE to {server.ip}:15008, {server.uid}\n" in text
    assert f"  the next hop must prove the identity {server.identity}\n" in text
    assert text.endswith(f"Verdict: allowed: {cases[0][3]}\n")


def test_each_dropped_endpoint_has_its_reason(grid, ambient, offline):
    near = {"region": "r1", "zone": "", "subzone": ""}
    ambient.client.record["locality"] = ambient.server.record["locality"] = near
    balancer = {"mode": "Failover", "routingPreferences": ["Region"], "healthPolicy": "OnlyHealthy"}
    service = grid.add_service("web", [ambient.server], loadBalancer=balancer)
    dropped = {
        "it is unhealthy": {"status": "Unhealthy"},
        "its capacity is 0": {"capacity": 0},
        "it has no address": {"workloadIps": []},
        "others are nearer to the source": {"locality": near | {"region": "r2"}},
    }
    for number, changes in enumerate(dropped.values()):
        own = {"uid": f"w{number}", "name": f"w{number}", "workloadIps": [f"10.9.0.{number}"]}
        grid.workloads.append(ambient.server.record | own | changes)
    answer = offline(service.ip, 80)
    assert {step for step in answer["steps"] if "dropped" in step} == {
        f"endpoint w{number} is dropped: {why}" for number, why in enumerate(dropped)
    }
    assert {candidate["workload"] for candidate in answer["candidates"]} == {ambient.server.uid}


def test_a_waypoint_is_named_and_left_to_decide(grid, ambient, offline):
    waypoint = ambient.node.add_peer("waypoint", families=(4,))
    gateway = {"destination": f"/{waypoint.ip}", "hboneMtlsPort": 15008}
    service = grid.add_service("web", [ambient.server], waypoint=gateway)
    answer = offline(service.ip, 80)
    (candidate,) = answer["candidates"]
    assert (candidate["waypoint"], candidate["identity"]) == (True, waypoint.identity)
    assert f"the tunnel asks for {service.ip}:80" in candidate["steps"]
    assert answer["verdict"] == "unknown"
    assert f"--from {waypoint.uid}" in answer["reason"]
    assert offline(ambient.server.ip, 8080, waypoint.uid)["verdict"] == "allowed"
    gateway["destination"] = "/10.9.9.9"
    assert offline(service.ip, 80)["reason"] == "unknown waypoint: /10.9.9.9"


def test_plaintext_and_dry_runs_are_told(grid, ambient, offline):
    answer = offline("10.9.9.9", 443, ambient.client.ip)
    assert [candidate["protocol"] for candidate in answer["candidates"]] == ["TCP"]
    assert "plaintext" in answer["reason"]
    grid.add_policy("trial", "Deny", [[[{"destinationPorts": [8080]}]]], dryRun=True)
    answer = offline(ambient.server.ipv6, 8080)
    assert answer["verdict"] == "allowed"
    assert "the dry-run policy default/trial matches" in answer["candidates"][0]["steps"]


def test_a_question_that_makes_no_sense_is_refused(grid, ambient):
    twin = ambient.node.add_peer("client", namespace="other")
    grid.start()
    for source, target, message in [
        ("client", "10.0.0.1:80", twin.uid),
        ("nobody", "10.0.0.1:80", 'no workload "nobody"'),
        ("other/client", "10.0.0.1", "is not ADDRESS:PORT"),
        ("other/client", "web:80", "no service or workload has that name"),
    ]:
        result = hboned(ambient.node, "explain", "--from", source, "--to", target)
        assert message in complaint(result)
    assert complaint(hboned(ambient.node, "explain", "--from", "server")).startswith("usage:")


def test_under_strict_no_plaintext_is_called_allowed(grid, istio, ambient):
    node, server = ambient.node, ambient.server
    listed, unlisted = node.add_peer("listed", protocol="TCP"), node.add_outsider("unlisted")
    service = grid.add_service("web", [server])
    node_port = f"tcp dport 30080 dnat ip to {server.ip}:8080"
    add_chain(node, "type nat hook prerouting priority -100", node_port)
    strict = [[[{"notPrincipals": [{"Presence": []}]}]]]
    istio.start()
    assert explain(node, "client", node.ip, 30080)["verdict"] == "allowed"
    apps.assert_echoes(ambient.client.connect(node.ip, 30080))

    grid.add_policy("istio_converted_static_strict", "Deny", strict, "WorkloadSelector")
    server.record["authorizationPolicies"] = ["default/istio_converted_static_strict"]
    istio.push()
    answer = explain(node, "client", node.ip, 30080)
    assert answer["verdict"] == "unknown"
    assert re.search("NodePort.*default/istio_converted_static_strict", answer["reason"])
    apps.assert_turned_away(ambient.client, node.ip, 30080)
    for pod, source in [(listed, "listed"), (unlisted, unlisted.ip)]:
        assert explain(node, source, server.ip, 8080)["verdict"] == "denied"
        assert explain(node, source, service.ip, 80)["verdict"] == "denied"
        apps.assert_turned_away(pod, server.ip, 8080)


def test_an_endpoint_that_was_not_drawn_counts(grid, ambient, offline):
    service = grid.add_service("web", [ambient.server])
    for number in range(200):
        own = {"uid": f"w{number}", "name": f"w{number}", "workloadIps": [f"10.9.0.{number}"]}
        grid.workloads.append(ambient.server.record | own | {"capacity": 1_000_000})
    assert offline(service.ip, 80)["verdict"] == "allowed"
    grid.add_policy("one", "Deny", [[[{"destinationIps": [ambient.server.ip]}]]])
    answer = offline(service.ip, 80)
    assert answer["verdict"] == "unknown"
    assert f"denied: at {ambient.server.uid}" in answer["reason"]


def test_a_host_s_capture_counts(grid, hosts):
    app, db, outsider = hosts.app, hosts.db, hosts.outsider
    grid.add_policy("nobody", "Allow", [])
    hosts.start()
    path = grid.folder / "db.json"
    path.write_text(json.dumps(hosts.config(db)))
    for source, port, verdict in [
        (outsider, SSH, "allowed"),
        (outsider, EXEMPT, "allowed"),
        (outsider, UNLISTED, "allowed"),
        (outsider, DATABASE, "denied"),
        (app, UNLISTED, "denied"),
        (db, DATABASE, "allowed"),
    ]:
        for options in [(), ("--config", path)]:
            assert explain(db, source.ip, db.ip, port, *options)["verdict"] == verdict
        if verdict == "allowed":
            apps.assert_echoes(source.connect(db.ip, port))
        else:
            apps.assert_turned_away(source, db.ip, port)

    # Neither file says whether the other end is a host too.
    for port in (SSH, EXEMPT):
        apps.assert_echoes(app.connect(db.ip, port))
        answer = explain(app, app.name, db.ip, port)
        assert [candidate["protocol"] for candidate in answer["candidates"]] == ["TCP"]
        assert answer["verdict"] == "unknown"
        assert "gets in if the destination is a host" in answer["reason"]
        answer = explain(db, app.name, db.ip, port)
        assert answer["verdict"] == "unknown"
        assert answer["reason"].startswith("if the source is a host, allowed: ")


def test_a_target_may_be_any_name_and_a_source_any_address(grid, ambient, offline):
    node, server = ambient.node, ambient.server
    twin = node.add_peer("db-1", workloadName="store")
    server.record["workloadName"] = "store"
    web = grid.add_service("web", [server])
    grid.add_service("db", [server, twin], vips=[])

    def hops(target, source="client"):
        return {each["nextHop"].split(":")[0] for each in offline(target, 80, source)["candidates"]}

    for name in ["web", "web.default", "web.default.svc", "default/web", f"{web['hostname']}."]:
        assert f"{name} has the address {web.ip}" in offline(name, 80)["steps"]
    assert hops("server") == hops("default/server") == {server.ip}
    assert hops("db") == hops("store") == {server.ip, twin.ip}
    assert hops("db-1.db") == {twin.ip}
    assert hops("web", "203.0.113.9") == hops("server", "203.0.113.9") == {server.ip}

    grid.add_policy("one", "Deny", [[[{"destinationIps": [twin.ip]}]]])
    assert offline("db", 8080)["verdict"] == "unknown"


def test_each_allow_that_does_not_match_is_named_with_its_field(grid, ambient, offline):
    grid.policies += [
        authorization("by-port", [rule(1, namespaces=["a"]), rule(9090, namespaces=["default"])]),
        authorization("by-caller", [rule(8080, notPrincipals=["*"], ipBlocks=["10.9.0.0/16"])]),
        authorization("nobody", []),
        authorization("elsewhere", [], "client"),
        authorization("trial", [], dry_run=True),
    ]
    assert offline("server", 8080)["reason"].split("; ")[1:] == [
        "default/by-caller: rules[0] fails on notPrincipals and sourceIps",
        "default/by-port: rules[1] fails on destinationPorts",
        "default/nobody has no rule",
    ]
    answer = offline("server", 8080, "203.0.113.9")
    assert answer["verdict"] == "denied"
    assert "default/by-caller: rules[0] fails on sourceIps;" in answer["reason"]
