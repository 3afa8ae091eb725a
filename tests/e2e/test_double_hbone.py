"""Services on another network, reached through a gateway on Python's h2."""

import contextlib
import random
import socket
from types import SimpleNamespace

import pytest
from h2.errors import ErrorCodes
from testbed import apps, hbone
from testbed.pki import spiffe
from testbed.waiting import wait_until

pytestmark = pytest.mark.settings(network="near")


@pytest.fixture
def site(grid):
    """`remote` is the one endpoint of `service`. The gateway hands each stream to `inner`."""
    n1, n2 = grid.add_nodes(2)
    client = n1.add_pod("client", network="near")
    gateway = n2.add_peer("gateway", network="far")
    way_in = {"destination": f"far/{gateway.ip}", "hboneMtlsPort": hbone.PORT}
    remote = n2.add_peer("remote", network="far", networkGateway=way_in)
    inner = hbone.HboneServer(remote, port=15009)
    outer = hbone.HboneServer(gateway, hbone.accepting(inner.serve))
    service = grid.add_service(
        "web", [remote], vips=["near/10.200.0.1"], subjectAltNames=[remote.identity]
    )
    return SimpleNamespace(
        client=client,
        gateway=gateway,
        remote=remote,
        inner=inner,
        outer=outer,
        service=service,
        connect=lambda: client.connect(service.ip, 80),
    )


@pytest.mark.settings(workers=1)
def test_the_outer_tunnel_is_pooled_and_each_flow_has_an_inner_one(grid, site):
    grid.start()
    for size in (1, 2 << 20):
        data = random.Random(size).randbytes(size)
        assert apps.exchange(site.connect(), data) == data
    assert (len(site.outer.tunnels), len(site.inner.tunnels)) == (1, 2)
    outer, inner = site.outer.request().request, site.inner.request().request
    assert outer[":authority"] == f"{site.service['hostname']}:80"
    assert "x-forwarded-network" not in outer
    assert inner == {**outer, "x-forwarded-network": "near"}
    for tunnel in site.inner.tunnels:
        assert tunnel.peer_identity == site.client.identity
        tunnel.wait_closed()


def test_the_far_end_can_be_another_daemon(grid, site):
    def pump(source, target):
        with contextlib.suppress(OSError):
            for data in iter(lambda: source.recv(apps.CHUNK), b""):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def forward(stream):
        onward = site.gateway.connect(site.remote.ip, hbone.PORT)
        apps.in_background(pump, stream, onward)
        pump(onward, stream)

    site.outer.on_request = hbone.accepting(forward)
    site.remote.capture()
    site.remote.enrolled = True
    site.remote.node.settings["network"] = "far"
    site.remote.serve(8080, apps.server_first)
    grid.add_policy("client", "Allow", [[[{"principals": [{"Suffix": "/sa/client"}]}]]])
    grid.start()
    data = random.Random(1).randbytes(2 << 20)
    assert apps.exchange(site.connect(), data) == apps.GREETING + data


def test_only_the_services_names_are_accepted_inside(grid, site):
    grid.start()
    for names in ([], [spiffe("someone-else")]):
        site.service["subjectAltNames"] = names
        grid.reload()
        apps.assert_turned_away(site.client, site.service.ip, 80)
    assert site.inner.requests == []


def test_the_remote_endpoint_is_the_fallback_and_needs_a_gateway(grid, site):
    local = site.client.node.add_pod("local", network="near")
    local.serve(8080, apps.saying("local"))
    local.record["services"] = site.remote.record["services"]
    site.service["loadBalancer"] = {
        "mode": "Failover",
        "routingPreferences": ["Network"],
        "healthPolicy": "OnlyHealthy",
    }
    grid.start()
    assert {apps.ask(site.client, site.service.ip, 80) for _ in range(10)} == {"local"}
    local.record["status"] = "Unhealthy"
    grid.reload()
    apps.assert_echoes(site.connect())
    site.gateway.record["networkGateway"] = site.remote.record.pop("networkGateway")
    grid.reload()
    apps.assert_turned_away(site.client, site.service.ip, 80)


def test_a_failure_at_either_level_ends_the_flow_and_only_it(grid, site):
    grid.start()
    bystander = apps.assert_echoes(site.connect())
    for number, level in enumerate([site.outer, site.inner], 1):
        connection = apps.assert_echoes(site.connect())
        level.request(number).reset(ErrorCodes.CONNECT_ERROR)
        apps.assert_reset(connection)

    apps.abort(apps.assert_echoes(site.connect()))
    assert site.inner.request(3).wait_reset() in (ErrorCodes.CONNECT_ERROR, None)
    assert not site.inner.request(3).ended
    wait_until(lambda: all(tunnel.closed for tunnel in site.inner.tunnels[1:]), "inner closes")

    for refusal in (lambda stream: stream.respond(503), hbone.accepting(apps.saying("not TLS"))):
        site.outer.on_request = refusal
        apps.assert_turned_away(site.client, site.service.ip, 80)
    apps.assert_echoes(bystander)
    site.outer.tunnels[0].close()
    apps.assert_reset(bystander)


def test_a_slow_reader_holds_the_writer_back_through_both_tunnels(grid, site):
    site.inner.on_request = lambda stream: stream.respond()
    grid.start()
    connection = site.connect()
    written = apps.fill(connection)
    connection.close()
    assert apps.read_to_end(site.inner.request()) == written
