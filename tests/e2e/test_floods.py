"""Floods end their own tunnel at most, and honest traffic that looks like one ends nothing."""

import contextlib
import itertools
import json
import re
import socket
import ssl
import struct
import subprocess
import time
from types import SimpleNamespace

import pytest
from h2.errors import ErrorCodes
from testbed import apps, hbone
from testbed.daemon import BINARY
from testbed.hbone import frame
from testbed.peers import Envoy, peer_binary
from testbed.waiting import wait_until

pytestmark = pytest.mark.settings(logLevel="info")
LINES_A_SECOND = 21  # of each kind, with the line that counts the rest


def literal(name, value):
    """One header in HPACK, with no table and no Huffman code."""

    def text(data):
        rest, length = len(data) - 127, bytearray([min(len(data), 127)])
        while rest >= 0:
            length.append(rest % 128 | (128 if rest >= 128 else 0))
            rest = rest // 128 or -1
        return bytes(length) + data

    return b"\0" + text(name) + text(value)


def connect(number, authority, more=b""):
    block = literal(b":method", b"CONNECT") + literal(b":authority", authority.encode()) + more
    return frame(hbone.HEADERS, hbone.END_HEADERS, number, block)


def word(number):
    return struct.pack("!I", number)


# Each makes the frames for a new stream's number. Stream 1 is open.
FLOODS = {
    "rapid resets": lambda n, to: connect(n, to) + frame(hbone.RST_STREAM, 0, n, word(8)),
    "provoked resets": lambda n, to: connect(n, to) + frame(hbone.WINDOW_UPDATE, 0, n, word(0)),
    "malformed requests": lambda n, to: connect(n, to, literal(b":status", b"200")),
    "refused requests": lambda n, to: connect(n, to.replace("8080", "81")),
    "streams past the limit": connect,
    "CONTINUATION": lambda n, _: frame(hbone.HEADERS if n == 3 else hbone.CONTINUATION, 0, 3),
    "PING": lambda *_: frame(hbone.PING, payload=bytes(8)),
    "SETTINGS": lambda *_: frame(hbone.SETTINGS),
    "PRIORITY": lambda n, _: frame(hbone.PRIORITY, 0, n, bytes(5)),
    "empty DATA": lambda *_: frame(hbone.DATA, 0, 1),
    "padding alone": lambda *_: frame(hbone.DATA, hbone.PADDED, 1, b"\0"),
    "unknown frames": lambda *_: frame(0x77, payload=b"?"),
    "tiny window updates": lambda *_: frame(hbone.WINDOW_UPDATE, 0, 1, word(1)),
    "many headers": lambda n, to: connect(n, to, literal(b"a", b"") * 2100),
    "large headers": lambda n, to: connect(n, to, literal(b"a", b"b" * 70_000)),
}


def assert_rationed(daemon, since, started, kinds=2):
    """Call once the flood is over. A mark shows when all its lines have been written."""
    daemon.reload()
    assert len(daemon.log) - since <= kinds * LINES_A_SECOND * (time.monotonic() - started + 1) + 5


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_ends_its_tunnel_and_nothing_else(grid, inbound, name):
    daemon = inbound.daemon
    inbound.app.close()
    inbound.server.listen(8080)
    inbound.server.serve(8082)
    honest = inbound.tunnel.open(f"{inbound.server.ip}:8082")
    before, since, started = daemon.resident_bytes(), len(daemon.log), time.monotonic()
    context = grid.ca.tls_context(inbound.peer.credential)
    numbers = itertools.count(3, 2)
    batch = 20 if "headers" in name else 2000

    def flood():
        frames = (FLOODS[name](next(numbers), inbound.authority) for _ in range(batch))
        connection.sendall(b"".join(frames))
        apps.assert_echoes(honest)

    with context.wrap_socket(inbound.peer.connect(inbound.server.ip, hbone.PORT)) as connection:
        settings = frame(hbone.SETTINGS) + frame(hbone.SETTINGS, hbone.ACK)
        connection.sendall(hbone.PREFACE + settings + connect(1, inbound.authority))
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            wait_until(flood, "the flood to be cut off")
    apps.assert_echoes(honest)
    apps.assert_echoes(hbone.dial(inbound.peer, inbound.server).open(f"{inbound.server.ip}:8082"))
    # Most of this is the freed memory that AddressSanitizer holds back.
    assert daemon.resident_bytes() - before < (64 if daemon.has_sanitizer() else 4) << 20
    assert_rationed(daemon, since, started)


def test_refused_connects_are_answered_and_their_lines_rationed(grid, inbound):
    grid.add_policy("no-81", "Deny", [[[{"destinationPorts": [81]}]]])
    grid.reload()
    since, started = len(inbound.daemon.log), time.monotonic()
    for port, status in [(81, 401), (82, 503)] * 5:
        streams = [inbound.tunnel.connect(f"{inbound.server.ip}:{port}") for _ in range(100)]
        assert {stream.status for stream in streams} == {status}
    assert_rationed(inbound.daemon, since, started, kinds=1)
    apps.assert_echoes(inbound.tunnel.open(inbound.authority))


def test_headers_past_the_limit_cost_only_their_stream(inbound):
    stream = inbound.tunnel.connect(inbound.authority, [("a", "")] * 2100)
    assert stream.wait_reset() == ErrorCodes.INTERNAL_ERROR
    apps.assert_echoes(inbound.tunnel.open(inbound.authority, [("a", "")] * 1900))


@pytest.mark.settings(podMaxHandshakes=20, handshakeTimeout="60s")
@pytest.mark.settings(workers=1)
def test_silent_handshakes_give_way_to_honest_ones(inbound):
    lasting = inbound.tunnel.open(inbound.authority)
    before = inbound.daemon.descriptor_count()
    since, started = len(inbound.daemon.log), time.monotonic()
    silent = [inbound.peer.connect(inbound.server.ip, hbone.PORT) for _ in range(300)]
    for connection in silent[:280]:
        apps.assert_ended(connection)
    assert inbound.daemon.descriptor_count() <= before + 20
    apps.assert_echoes(hbone.dial(inbound.peer, inbound.server).open(inbound.authority))
    apps.assert_echoes(lasting)
    assert_rationed(inbound.daemon, since, started, kinds=1)


@pytest.mark.settings(bufferBudget=2 << 20)
def test_peers_that_ask_for_much_and_never_read_stay_under_the_budget(grid, inbound):
    honest = inbound.tunnel.open(inbound.authority)
    inbound.server.serve(8081, lambda connection: connection.sendall(bytes(64 << 20)))
    context = grid.ca.tls_context(inbound.peer.credential)
    wide_open = frame(hbone.SETTINGS, payload=struct.pack("!HI", 4, 1 << 30))
    wide_open += frame(hbone.WINDOW_UPDATE, payload=word(1 << 30))

    def add_deaf_peer():
        connection = context.wrap_socket(inbound.peer.connect(inbound.server.ip, hbone.PORT))
        inbound.peer.own(connection).sendall(
            hbone.PREFACE + wide_open + connect(1, f"{inbound.server.ip}:8081")
        )
        return inbound.daemon.find("tunnel closed", cause=re.compile("buffer budget"))

    wait_until(add_deaf_peer, "a tunnel to be shed")
    apps.assert_echoes(honest)


def download(connection):
    """Answers a "d" with more than the client will take, and echoes anything else."""
    if connection.recv(1, socket.MSG_PEEK) == b"d":
        connection.sendall(bytes(100_000))
    apps.echo(connection)


@pytest.fixture(params=["hboned", "ztunnel", "Envoy"])
def route(request, grid):
    """A `client` that can `connect` to port 8080 of a `server`, through each kind of far end."""
    n1, n2 = grid.add_nodes(2)
    client, server = n1.add_pod("client"), n2.add_pod("server")
    service = grid.add_service("web", [server])
    grid.settings["logLevel"] = "warn,app=info,access=off"
    if request.param == "ztunnel":
        ztunnel, istio = peer_binary("HBONED_ZTUNNEL"), request.getfixturevalue("istio")
        istio.start(n1, RUST_LOG="warn,access=off")
        istio.start(n2, binary=ztunnel, RUST_LOG="error,access=off")
    elif request.param == "Envoy":
        envoy = Envoy(n2.add_peer("envoy"))
        service["waypoint"] = {"destination": f"/{envoy.pod.ip}", "hboneMtlsPort": 15008}
        grid.start()
        envoy.as_waypoint(client, f"{service.ip}:80", server, 8080)
    else:
        grid.start()
    return SimpleNamespace(
        client=client, server=server, ip=service.ip, connect=lambda: client.connect(service.ip, 80)
    )


@pytest.mark.parametrize("count", [1200, pytest.param(3000, marks=pytest.mark.slow)])
def test_aborted_downloads_spare_a_lasting_flow(route, count):
    route.server.serve(8080, download)
    lasting = apps.assert_echoes(route.connect())
    for _ in range(count // 50):
        connections = [route.connect() for _ in range(50)]
        for connection in connections:
            connection.sendall(b"d")
        for connection in connections:
            assert connection.recv(1) == b"\0"
            apps.abort(connection)
        apps.assert_echoes(lasting)


@pytest.mark.slow
def test_5000_aborts_a_second_spare_a_lasting_flow(route):
    """Python is too slow for this, so the benchmark's load plays both applications."""
    load = BINARY.with_name("bench-load")
    if not load.exists():
        pytest.skip(f"{load} has not been built")
    server = route.server.spawn(load, "serve", route.server.ip, 8080, stdout=subprocess.PIPE)
    server.stdout.readline()
    lasting = apps.assert_echoes(route.connect())
    client = route.client.spawn(load, "abort", route.ip, 80, 9000, 2, stdout=subprocess.PIPE)
    client.stdout.readline()
    wait_until(lambda: apps.assert_echoes(lasting) and client.poll() is not None, "the last abort")
    assert client.returncode == 0
    apps.assert_echoes(lasting, bytes(100_000))
    apps.assert_echoes(route.connect())
    print(f"\n{(report := json.load(client.stdout))}")
    if report["per_second"] < 5000:
        pytest.skip(f"this machine made only {report['per_second']} aborts a second")


@pytest.mark.parametrize("rounds", [150, pytest.param(2000, marks=pytest.mark.slow)])
def test_flows_of_one_byte_writes_spare_a_lasting_flow(route, rounds):
    listener = route.server.listen(8080)
    lasting, *flows = [
        (route.connect(), route.server.own(apps.accept(listener))) for _ in range(91)
    ]
    for _, turn in itertools.product(range(rounds), (0, 1)):
        for ends in flows:
            ends[turn].send(b"x")
        for ends in flows:
            assert ends[1 - turn].recv(1) == b"x"
    lasting[0].sendall(b"y")
    assert lasting[1].recv(1) == b"y"
