"""Delta xDS against the stand-in istiod."""

import json
import re
import select

import pytest
from testbed import apps, xds_records
from testbed.istio import http_get, readiness, wait_ready, workload_resource
from testbed.istiod import ADDRESS, AUTHORIZATION, Code, Resource
from testbed.protobuf import encode
from testbed.waiting import wait_until

EVERYONE = [[]]


def remote(number, **record):
    """A workload that no test connects to."""
    ip = f"10.{100 + (number >> 16)}.{number >> 8 & 255}.{number & 255}"
    identity = {"uid": f"remote-{number}", "name": f"remote-{number}", "namespace": "far"}
    return {**identity, "workloadIps": [ip], "services": {}, **record}


def held_workloads(node):
    dump = json.loads(http_get(node, 15000, "/config_dump")[1])
    return {workload["uid"]: workload for workload in dump["workloads"]}


def assert_reaches(ambient, ip=None, port=8080):
    return apps.assert_echoes(ambient.client.connect(ip or ambient.server.ip, port))


def assert_blocked(ambient, ip=None, port=8080):
    apps.assert_turned_away(ambient.client, ip or ambient.server.ip, port)


def test_the_opening_requests_introduce_the_node_and_ask_for_everything(istio, ambient):
    extra = {"list": [1.5, None, True, ""], "empty": {}}
    istio.start(ISTIO_META_NAME="wins", ISTIO_METAJSON_EXTRA=json.dumps(extra))
    stream = istio.istiod.stream()
    assert [request.type for request in stream.requests[:2]] == [ADDRESS, AUTHORIZATION]
    node = ambient.node
    metadata = {"NAME": "wins", "NAMESPACE": "istio-system", "NODE_NAME": "n1", "EXTRA": extra}
    for request in stream.requests[:2]:
        assert request.node_id == (
            f"ztunnel~{node.ip}~ztunnel-n1.istio-system~istio-system.svc.cluster.local"
        )
        assert request.metadata.items() >= {**metadata, "INSTANCE_IPS": node.ip}.items()
        assert not (request.subscribe or request.unsubscribe or request.versions or request.nonce)
    ack = stream.settle()
    assert (ack.type, ack.error, ack.node_id, ack.versions) == (AUTHORIZATION, None, "", {})
    assert_reaches(ambient)


@pytest.mark.parametrize("late", [ADDRESS, AUTHORIZATION])
def test_nothing_is_served_until_both_types_are_answered(istio, ambient, late):
    istio.istiod.withheld.add(late)
    istio.push()
    istio.launch(ambient.node)
    istio.istiod.stream().settle()
    assert "state manager" in wait_until(lambda: readiness(ambient.node), "the probe")
    assert not istio.cni(ambient.node).connections
    assert_blocked(ambient)
    istio.istiod.release(late)
    wait_ready(ambient.node)
    assert_reaches(ambient)


def test_a_signal_before_the_first_sync_ends_the_daemon(istio, ambient):
    istio.istiod.withheld.add(ADDRESS)
    daemon = istio.launch(ambient.node)
    istio.istiod.stream()
    daemon.stop()


def test_a_bad_resource_in_the_first_response_does_not_hold_readiness_back(grid, istio, ambient):
    grid.workloads.append(remote(1, protocol=9))
    istio.start()
    assert istio.istiod.stream().answer_to("nonce-1").error.startswith("remote-1: ")
    assert_reaches(ambient)


def spoilt_workload(changes):
    return encode({1: {**xds_records.workload(remote(1))[1], **changes}})


BAD_ADDRESSES = {
    "no payload": None,
    "empty": b"",
    "truncated": spoilt_workload({})[:-1],
    "odd IP": spoilt_workload({3: b"\1\2\3"}),
    "refused enum": spoilt_workload({5: 2}),
    "gateway without destination": spoilt_workload({8: {3: 15008}}),
    "service key without slash": spoilt_workload({22: {1: "web"}}),
    "port out of range": spoilt_workload({22: {1: "a/b", 2: {1: {1: 65616, 2: 80}}}}),
}


def test_a_bad_resource_is_named_and_keeps_its_version_while_the_rest_apply(grid, istio, ambient):
    grid.workloads.append(remote(1, workloadName="the original"))
    istio.start()
    stream = istio.istiod.stream()
    for number, (why, payload) in enumerate(BAD_ADDRESSES.items(), 2):
        bad, good = Resource(ADDRESS, "remote-1", payload), workload_resource(remote(number))
        error = stream.answer_to(stream.send(ADDRESS, [bad.packed, good.packed])).error
        assert re.fullmatch(r"remote-1: [^;]+", error or ""), why
        held = held_workloads(ambient.node)
        assert held["remote-1"]["workloadName"] == "the original", why
        assert good.name in held, why
    stream.end()
    versions = istio.istiod.stream(2).opening(ADDRESS).versions
    assert versions["remote-1"] == workload_resource(grid.workloads[0]).version


def test_a_nack_is_bounded_text_whatever_the_names(istio, ambient):
    istio.start()
    stream = istio.istiod.stream()
    forged = 'x\n{"message": "forged"}'
    names = [forged, b"\xff\xfe", "x" + "é" * 400, *(f"{n:0200}" for n in range(2000))]
    resources = [b"\x07", *(Resource(ADDRESS, name, b"").packed for name in names)]
    error = stream.answer_to(stream.send(ADDRESS, resources)).error
    assert error.startswith(f"{forged}: ")
    assert len(error) < 70_000
    assert ambient.node.daemon.wait_for("refused resources")["count"] == len(resources)
    assert not ambient.node.daemon.find("forged")


def test_unknown_types_fields_and_names_are_harmless(istio, ambient):
    istio.start()
    stream = istio.istiod.stream()
    answer = stream.answer_to(stream.send("type.example/New", [encode({2: {2: "?"}, 3: "new"})]))
    assert (answer.type, answer.error) == ("type.example/New", None)
    payload = encode({**xds_records.workload(remote(1)), 99: "later"})
    unlabelled = encode({2: {2: payload}, 3: "remote-1", 99: 1})
    assert stream.answer_to(stream.send(ADDRESS, [unlabelled], ["never/heard"])).error is None
    assert "remote-1" in held_workloads(ambient.node)


def test_removals_follow_updates(istio, ambient):
    istio.start()
    stream = istio.istiod.stream()
    resource = workload_resource(remote(1)).packed
    stream.send_raw(encode({6: "remote-1", 5: "out of order", 4: ADDRESS, 2: resource}))
    stream.answer_to("out of order")
    assert "remote-1" not in held_workloads(ambient.node)


def test_endpoints_follow_workloads_services_and_health(grid, istio, ambient):
    service = grid.add_service("web", [ambient.server])
    grid.services.clear()
    istio.start()
    for _ in range(2):  # the workload comes before its service, and outlives it
        grid.services.clear()
        istio.push()
        grid.services.append(service)
        istio.push()
        assert_reaches(ambient, service.ip, 80)
    ambient.server.record["status"] = "Unhealthy"
    istio.push()
    assert_blocked(ambient, service.ip, 80)
    service["loadBalancer"] = {
        "routingPreferences": [],
        "mode": "Standard",
        "healthPolicy": "AllowAll",
    }
    istio.push()
    assert_reaches(ambient, service.ip, 80)


def test_a_policy_push_closes_only_what_the_whole_of_it_denies(grid, istio, ambient):
    ambient.server.serve(9090)
    istio.start()
    kept, denied = assert_reaches(ambient), assert_reaches(ambient, port=9090)
    for port in [*range(1, 1000), 8080]:
        grid.add_policy(f"allow-{port}", "Allow", [[[{"destinationPorts": [port]}]]])
    istio.push()
    apps.assert_ended(denied)
    apps.assert_echoes(kept)


@pytest.mark.parametrize(
    ("action", "match"),
    [
        ("Deny", {"sourceIps": [encode({1: b"\1\2\3", 2: 8})]}),
        ("Deny", {"principals": [b""]}),
        ("Allow", {"destinationPorts": [8080], "notSourceIps": [encode({1: b"\1\2\3"})]}),
        ("Allow", {"destinationPorts": [8080], "namespaces": [b""]}),
        ("Allow", {"destinationPorts": [65536 + 8080]}),
    ],
)
def test_a_policy_entry_that_cannot_be_read_lets_no_more_in(grid, istio, ambient, action, match):
    grid.add_policy("unreadable", action, [[[match]]])
    istio.start()
    assert_blocked(ambient)
    assert not ambient.app.peers


def test_without_istiod_traffic_flows_and_a_missed_deletion_is_found_later(grid, istio, ambient):
    ambient.server.serve(9090)
    grid.add_policy("no-9090", "Deny", [[[{"destinationPorts": [9090]}]]])
    istio.start()
    assert_reaches(ambient)
    istio.istiod.stop()
    daemon = ambient.node.daemon
    daemon.wait_for("stream ended", reason="ConnectionError", count=3)
    assert readiness(ambient.node) == "ready"
    assert_reaches(ambient)
    assert_blocked(ambient, port=9090)

    grid.policies.clear()
    istio.push()
    istio.istiod.start()
    stream = istio.istiod.stream(2)
    assert stream.opening(AUTHORIZATION).versions == {"default/no-9090": ""}
    known = istio.istiod.resources[ADDRESS]
    assert stream.opening(ADDRESS).versions == {name: known[name].version for name in known}
    stream.answer_to("nonce-2")
    assert_reaches(ambient, port=9090)


@pytest.mark.parametrize(
    ("code", "details", "reason"),
    [
        (Code.OK, "", "Complete"),
        (Code.UNKNOWN, "", "Reconnect"),
        (Code.UNAVAILABLE, "the transport is closing", "Reconnect"),
        (Code.UNAVAILABLE, "not ready", "Error"),
    ],
)
def test_only_routine_ends_reset_the_back_off(istio, ambient, code, details, reason):
    istio.start()
    for number in range(1, 4):
        stream = istio.istiod.stream(number)
        stream.answer_to("nonce-2")
        stream.end(code, details)
        ended = ambient.node.daemon.wait_for("stream ended", count=number)
        longest_ms = 10 << number if reason == "Error" else 20
        assert ended["reason"] == reason
        assert longest_ms / 2 <= ended["retry_ms"] <= longest_ms
    metrics = http_get(ambient.node, 15020, "/metrics")[1]
    assert f'istio_xds_connection_terminations_total{{reason="{reason}"}} 3\n' in metrics


def test_versions_past_istiod_s_limit_give_way_to_a_sweep(grid, istio, ambient):
    grid.workloads += [remote(number, uid=f"{number:02000}") for number in range(2100)]
    istio.start()
    live = assert_reaches(ambient)
    istio.istiod.stop()
    gone = grid.workloads.pop()
    grid.workloads[0]["protocol"] = 9  # sent again but refused, so it stays
    istio.push()
    istio.istiod.start()
    stream = istio.istiod.stream(2)
    assert stream.opening(ADDRESS).versions == {}
    stream.answer_to("nonce-2")
    apps.assert_echoes(live)

    del grid.workloads[1:100]
    istio.push()
    stream.end()
    versions = istio.istiod.stream(3).opening(ADDRESS).versions
    assert gone["uid"] not in versions
    assert versions.keys() == istio.istiod.resources[ADDRESS].keys()


def test_a_connection_waits_for_its_pod_s_record(istio, ambient):
    record, ambient.client.record = ambient.client.record, None
    istio.start(HBONED_WORKLOAD_WAIT="60s")
    connection = ambient.client.connect(ambient.server.ip, 8080)
    assert_unanswered(connection)
    ambient.client.record = record
    istio.push()
    assert connection.recv(1) == b"?"


def test_the_wait_for_a_record_has_a_limit(istio, ambient):
    ambient.client.record = None
    istio.start(HBONED_WORKLOAD_WAIT="200ms")
    assert_blocked(ambient)
    assert not ambient.app.peers


def assert_unanswered(connection):
    """Sends "?". A slow machine can only hide a fault here, never make one up."""
    connection.sendall(b"?")
    assert not select.select([connection], [], [], 0.2)[0]


@pytest.fixture
def on_demand(grid, istio, ambient):
    """Moves the server to another node, so that the client's proxy must ask for it."""
    (far,) = grid.add_nodes(1)
    ambient.server = far.add_pod("far-server")
    ambient.app = ambient.server.serve(8080)
    istio.env["XDS_ON_DEMAND"] = "true"
    istio.start(far)
    return ambient


def subscriptions(stream):
    return [name for request in stream.requests[2:] for name in request.subscribe]


def test_on_demand_asks_once_for_an_address_and_takes_its_alias(istio, on_demand):
    istio.start(on_demand.node)
    stream = istio.istiod.stream(2)
    assert stream.opening(ADDRESS).subscribe == stream.opening(ADDRESS).unsubscribe == ["*"]
    assert on_demand.server.uid not in held_workloads(on_demand.node)
    assert_reaches(on_demand)
    assert_reaches(on_demand)
    assert subscriptions(stream) == [f"/{on_demand.server.ip}"]
    assert on_demand.server.uid in held_workloads(on_demand.node)


def test_on_demand_passes_through_what_istiod_does_not_know(istio, on_demand):
    outsider = on_demand.node.add_outsider("outsider")
    outsider.serve(8080)
    istio.start(on_demand.node)
    assert_reaches(on_demand, outsider.ip)
    assert subscriptions(istio.istiod.stream(2)) == [f"/{outsider.ip}"]


def test_an_unanswered_demand_fails_closed_and_is_repeated_on_the_next_stream(istio, on_demand):
    istio.start(on_demand.node, HBONED_WORKLOAD_WAIT="1s")
    istio.istiod.stream(2).answer_to("nonce-2")
    istio.istiod.withheld.add(ADDRESS)
    assert_blocked(on_demand)
    assert not on_demand.app.peers
    istio.istiod.withheld.clear()
    istio.istiod.stream(2).end()
    stream = istio.istiod.stream(3)
    assert wait_until(lambda: subscriptions(stream), "a demand") == [f"/{on_demand.server.ip}"]
    assert_reaches(on_demand)


def test_on_demand_is_ready_with_policies_alone(istio, ambient):
    istio.istiod.withheld.add(ADDRESS)
    istio.start(XDS_ON_DEMAND="true")
    assert not held_workloads(ambient.node)


@pytest.mark.parametrize(
    ("status", "stale_arrives"),
    [("Healthy", "first"), ("Healthy", "last"), ("Unhealthy", "first")],
)
def test_a_stale_record_does_not_hide_the_pod_that_has_its_ip(
    grid, istio, ambient, status, stale_arrives
):
    record = ambient.server.record | {"status": status}
    stale = record | {"uid": "Kubernetes//Pod/default/a", "name": "a", "serviceAccount": "a"}
    stale["status"] = "Unhealthy"
    ambient.server.record = None
    first, last = (stale, record) if stale_arrives == "first" else (record, stale)
    grid.workloads.append(first)
    istio.start()
    grid.workloads.append(last)
    istio.push()
    assert_reaches(ambient)
    stale["canonicalRevision"] = "updated"
    istio.push()
    assert_reaches(ambient)
