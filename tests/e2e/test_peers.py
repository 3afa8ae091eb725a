"""hboned with real ztunnel (HBONED_ZTUNNEL) and real Envoy (HBONED_ENVOY)."""

import hashlib
import queue
import random
import resource
import socket
from types import SimpleNamespace

import pytest
from testbed import apps
from testbed.peers import CLIENT_PORT, Envoy, peer_binary
from testbed.tools import Watch, grants, offline
from testbed.waiting import PATIENCE_S

MEBIBYTE = random.Random(1).randbytes(1 << 20)


def assert_carries_at_once(connect, count):
    """Opens all flows before it uses any. They stay open."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    flows = [(connect(), b"flow %6d;" % number * 100) for number in range(count)]
    for connection, data in flows:
        connection.sendall(data)
    for connection, data in flows:
        assert apps.read_exactly(connection, len(data)) == data


def send_gibibyte(connection):
    digest = hashlib.sha256()
    for number in range(1024):
        block = b"%8d" % number + MEBIBYTE[8:]
        digest.update(block)
        connection.sendall(block)
    connection.shutdown(socket.SHUT_WR)
    return digest.digest()


@pytest.fixture(params=["to ztunnel", "from ztunnel"])
def mixed(request, grid, istio):
    """A client and a server on two nodes, of which ztunnel serves one."""
    ztunnel = peer_binary("HBONED_ZTUNNEL")
    ours, theirs = grid.add_nodes(2)
    near, far = (ours, theirs) if request.param == "to ztunnel" else (theirs, ours)
    client, server = near.add_pod("client"), far.add_pod("server")
    service = grid.add_service("web", [server])
    grid.add_policy("only-client", "Allow", [[[{"principals": [{"Suffix": "/sa/client"}]}]]])
    istio.start(ours, RUST_LOG="info")
    istio.start(theirs, binary=ztunnel, RUST_LOG="info")
    return SimpleNamespace(
        client=client, server=server, connect=lambda: client.connect(service.ip, 80)
    )


def test_ztunnel_half_close_by_the_client(mixed):
    app = mixed.server.serve(8080, apps.sink)
    assert apps.exchange(mixed.connect(), MEBIBYTE) == hashlib.sha256(MEBIBYTE).digest()
    assert app.peers == [mixed.client.ip]


def test_ztunnel_half_close_by_the_server(mixed):
    heard = queue.SimpleQueue()

    def speak_then_listen(connection):
        apps.send_and_finish(connection, MEBIBYTE)
        heard.put(apps.read_to_end(connection))

    mixed.server.serve(8080, speak_then_listen)
    connection = mixed.connect()
    assert apps.read_to_end(connection) == MEBIBYTE
    apps.send_and_finish(connection, MEBIBYTE[::-1])
    assert heard.get(timeout=PATIENCE_S) == MEBIBYTE[::-1]


def test_ztunnel_a_gibibyte_each_way(mixed):
    mixed.server.serve(8080)
    connection = mixed.connect()
    sending = apps.in_background(send_gibibyte, connection)
    digest = hashlib.sha256()
    while data := connection.recv(apps.CHUNK):
        digest.update(data)
    assert digest.digest() == sending.result(PATIENCE_S)


def test_ztunnel_a_thousand_flows_at_once(mixed):
    app = mixed.server.serve(8080)
    assert_carries_at_once(mixed.connect, 1000)
    assert app.open_count == 1000


@pytest.fixture
def around_envoy(grid):
    """A client, Envoy and an echo server, each on its own node. Only Envoy limits the pool."""
    n1, n2, n3 = grid.add_nodes(3)
    envoy = Envoy(n2.add_peer("envoy"))
    client, server = n1.add_pod("client"), n3.add_pod("server")
    grid.settings.update(poolMaxStreams=1000, maxInboundStreams=1000, logLevel="info", workers=1)
    return client, envoy, server, server.serve(8080)


def test_envoy_as_a_client(grid, around_envoy):
    _, envoy, server, app = around_envoy
    grid.start(maxInboundStreams=100)
    envoy.as_client(server, 8080)
    assert apps.exchange(envoy.pod.connect("127.0.0.1", CLIENT_PORT), MEBIBYTE) == MEBIBYTE
    # One by one, for Envoy overfills a new tunnel until it has read the server's SETTINGS.
    assert_carries_at_once(
        lambda: apps.assert_echoes(envoy.pod.connect("127.0.0.1", CLIENT_PORT)), 350
    )
    assert envoy.tunnel_count("dport") == 4
    assert set(app.peers) == {envoy.pod.ip}


def test_envoy_as_a_waypoint(grid, around_envoy):
    client, envoy, server, app = around_envoy
    waypoint = {"destination": f"/{envoy.pod.ip}", "hboneMtlsPort": 15008}
    service = grid.add_service("web", [server], waypoint=waypoint)
    grid.add_policy("only-envoy", "Allow", [[[{"principals": [{"Suffix": "/sa/envoy"}]}]]])
    grid.start()
    envoy.as_waypoint(client, f"{service.ip}:80", server, 8080)
    assert_carries_at_once(lambda: client.connect(service.ip, 80), 350)
    assert envoy.tunnel_count("sport") == 4
    assert apps.exchange(client.connect(service.ip, 80), MEBIBYTE) == MEBIBYTE
    assert set(app.peers) == {envoy.pod.ip}


def test_the_callers_of_a_waypoint_are_not_taken_for_it(grid, around_envoy):
    client, envoy, server, _ = around_envoy
    service = grid.add_service("web", [server], waypoint={"destination": f"/{envoy.pod.ip}"})
    grid.start()
    envoy.as_waypoint(client, f"{service.ip}:80", server, 8080)
    apps.assert_echoes(client.connect(service.ip, 80))
    watches = [Watch(node, "--json", "--count", 1) for node in {client.node, server.node}]
    flows = "\n".join(line for watch in watches for line in watch.finish())
    assert grants(offline(grid.folder, "policy", "suggest", text=flows).stdout) == {
        ("default", "service web", client.identity.removeprefix("spiffe://"), 80),
        ("default", "app=server", envoy.pod.identity.removeprefix("spiffe://"), 8080),
    }


def test_envoy_as_a_gateway_to_another_network(grid, around_envoy):
    client, envoy, server, _ = around_envoy
    gateway = {"destination": f"far/{envoy.pod.ip}", "hboneMtlsPort": 15008}
    server.record.update(network="far", networkGateway=gateway)
    envoy.pod.record["network"] = server.node.settings["network"] = "far"
    service = grid.add_service("web", [server], subjectAltNames=[server.identity])
    grid.add_policy("only-client", "Allow", [[[{"principals": [{"Suffix": "/sa/client"}]}]]])
    grid.start()
    envoy.as_gateway(client, f"{service['hostname']}:80", server)
    assert_carries_at_once(lambda: client.connect(service.ip, 80), 350)
    assert envoy.tunnel_count("sport") == 4
    assert envoy.tunnel_count("dport") == 350
    assert apps.exchange(client.connect(service.ip, 80), MEBIBYTE) == MEBIBYTE
