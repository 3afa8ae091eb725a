"""An xDS resource that is refused, with no earlier version to keep, fails closed."""

import re

import pytest
from testbed import apps, xds_records
from testbed.istio import policy_resource, service_resource, workload_resource
from testbed.istiod import ADDRESS, AUTHORIZATION, Resource
from testbed.protobuf import encode

GLOBAL, NAMESPACE, UNKNOWN = 0, 1, 9


def send(istio, kind, resource):
    """Returns the error of the proxy's answer, or None."""
    stream = istio.istiod.stream()
    return stream.answer_to(stream.send(kind, [resource.packed])).error


@pytest.mark.parametrize(
    ("payload", "spares_others"),
    [
        (encode({1: "new", 2: "default", 3: NAMESPACE, 4: UNKNOWN}), True),
        (encode({1: "new", 2: "default", 3: UNKNOWN}), True),
        (b"\x07", True),
        (encode({1: "new", 2: "default", 3: GLOBAL, 4: UNKNOWN}), False),
    ],
    ids=["action", "scope", "garbage", "global"],
)
def test_a_refused_policy_denies_its_scope_until_it_can_be_read(
    grid, istio, ambient, payload, spares_others
):
    client, server = ambient.client, ambient.server
    other = ambient.node.add_pod("other", namespace="other")
    other.serve(8080)
    istio.start()
    error = send(istio, AUTHORIZATION, Resource(AUTHORIZATION, "default/new", payload))
    assert error.startswith("default/new: everything in its scope is denied: ")
    apps.assert_turned_away(client, server.ip, 8080)
    if spares_others:
        apps.assert_echoes(client.connect(other.ip, 8080))
    else:
        apps.assert_turned_away(client, other.ip, 8080)

    assert (
        send(istio, AUTHORIZATION, policy_resource(grid.add_policy("new", "Allow", [[]]))) is None
    )
    apps.assert_echoes(client.connect(server.ip, 8080))
    assert send(istio, AUTHORIZATION, Resource(AUTHORIZATION, "default/new", payload))
    apps.assert_echoes(client.connect(server.ip, 8080))


@pytest.mark.parametrize("kind", ["workload", "service"])
def test_a_refused_address_gets_no_plaintext(grid, istio, ambient, kind):
    far = ambient.node.add_peer("far")
    app = far.serve(8080)
    record, far.record = far.record, None
    istio.start()
    if kind == "workload":
        good = workload_resource(record | {"protocol": "TCP"})
        payload = encode({1: {**xds_records.workload(record)[1], 5: UNKNOWN}})
    else:
        balancer = {"mode": "Passthrough", "routingPreferences": [], "healthPolicy": "AllowAll"}
        service = grid.add_service("far", vips=[f"/{far.ip}"], loadBalancer=balancer)
        good = service_resource(service)
        payload = encode({2: {**xds_records.service(service)[2], 8: {2: UNKNOWN}}})
    error = send(istio, ADDRESS, Resource(ADDRESS, good.name, payload))
    assert "connections to it are refused" in error
    apps.assert_turned_away(ambient.client, far.ip, 8080)
    ambient.node.daemon.wait_for(scope="access", error=re.compile(f"belongs to {good.name}"))
    assert app.peers == []
    assert send(istio, ADDRESS, good) is None
    apps.assert_echoes(ambient.client.connect(far.ip, 8080))
