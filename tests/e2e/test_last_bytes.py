"""A sender writes, closes and is gone. What would arrive whole through ztunnel arrives whole."""

import contextlib
import json
import random
import signal
import socket
import time

import pytest
from testbed import apps, hbone
from testbed.daemon import BINARY
from testbed.peers import Envoy, peer_binary
from testbed.waiting import PATIENCE_S, wait_until

KIB, MIB = 1 << 10, 1 << 20
TEXT = random.Random(0).randbytes(16 * MIB)
SIZES = [1, 128 * KIB + 1, 256 * KIB, 500_000, MIB, 2_000_000]
pytestmark = pytest.mark.settings(logLevel="info")
either_sender = pytest.mark.parametrize("sender", ["client", "server"])


def sent_by(pod):
    (link,) = json.loads(pod.run("ip", "-json", "-stats", "link", "show", "eth0").stdout)
    return link["stats64"]["tx"]["bytes"]


def wait_quiet(pod, least_bytes):
    """Until the pod has sent that much, and then nothing for a while."""
    wait_until(lambda: sent_by(pod) >= least_bytes, f"{least_bytes} bytes to leave the pod")
    before = 0
    while before + KIB < (before := sent_by(pod)):
        time.sleep(0.3)


def lose_link(pod):
    """As the kubelet does once a Job has ended, before istio-cni says a word."""
    pod.node.ip_batch([f"link delete {pod.link}"])


def write_and_end(connection, size, end=socket.socket.close):
    connection.sendall(TEXT[:size])
    end(connection)


def count_to_end(connection):
    """The bytes that came intact before the FIN."""
    data = apps.read_to_end(connection)
    assert TEXT.startswith(data)
    return len(data)


class Route:
    """A client and a server on two nodes. Each end's proxy is "hboned", "ztunnel" or None."""

    def __init__(self, grid, istio, sender, at_sender, at_reader):
        self._is_client_sending = sender == "client"
        binaries = [
            {"hboned": BINARY, None: None}[name]
            if name != "ztunnel"
            else peer_binary("HBONED_ZTUNNEL")
            for name in (at_sender, at_reader)
        ]
        nodes = grid.add_nodes(2)
        self.sender, self.reader = (
            (node.add_pod if binary else node.add_outsider)(f"pod-{node.name}")
            for node, binary in zip(nodes, binaries)
        )
        for node, binary in zip(nodes, binaries):
            if binary:
                istio.start(node, binary=binary, RUST_LOG="info")
        self._client, self._server = self._in_order(self.sender, self.reader)
        self._listener = self._server.listen(8080)

    def _in_order(self, one, other):
        return (one, other) if self._is_client_sending else (other, one)

    def open(self, family=0):
        """A new flow's writer and reader."""
        near = self._client.connect(self._server.ips[family], 8080)
        return self._in_order(near, self._server.own(apps.accept(self._listener)))


ENDS = [("hboned", "hboned"), ("hboned", "ztunnel"), ("ztunnel", "hboned"), (None, "hboned")]


@either_sender
@pytest.mark.parametrize(("at_sender", "at_reader"), ENDS)
def test_a_job_that_loses_its_link_has_delivered_its_last_write(
    grid, istio, sender, at_sender, at_reader
):
    route = Route(grid, istio, sender, at_sender, at_reader)
    late, prompt = ([route.open(family) for _ in SIZES] for family in (0, 1))
    reading = [apps.in_background(count_to_end, reader) for _, reader in prompt]
    for (writer, _), size in zip(late + prompt, SIZES * 2):
        write_and_end(writer, size)
    wait_quiet(route.sender, 2 * sum(SIZES))
    lose_link(route.sender)
    assert [future.result(PATIENCE_S) for future in reading] == SIZES
    assert [count_to_end(reader) for _, reader in late] == SIZES


def bytes_that_outlive_the_link(route):
    """The sender's socket takes more than any proxy, so it closes with bytes to spare."""
    so_sndbufforce = 32
    writer, reader = route.open()
    writer.setsockopt(socket.SOL_SOCKET, so_sndbufforce, 2 * len(TEXT))
    write_and_end(writer, len(TEXT))
    wait_quiet(route.sender, 128 * KIB)
    lose_link(route.sender)
    count = 0
    reader.settimeout(1)
    with contextlib.suppress(TimeoutError):
        while data := reader.recv(apps.CHUNK):
            count += len(data)
    return count


@pytest.mark.parametrize("at_sender", ["hboned", "ztunnel", None])
def test_as_many_bytes_outlive_the_link_as_with_ztunnel(grid, istio, at_sender):
    theirs = bytes_that_outlive_the_link(
        Route(grid, istio, "client", at_sender and "ztunnel", "ztunnel")
    )
    ours = bytes_that_outlive_the_link(Route(grid, istio, "client", at_sender, "hboned"))
    print(f"\n{ours} bytes, and {theirs} with ztunnel")
    assert ours >= theirs


@either_sender
@pytest.mark.parametrize("late", [False, True], ids=["prompt", "late"])
def test_a_transfer_that_ends_with_a_close_passes_envoy_whole(grid, sender, late):
    n1, n2, n3 = grid.add_nodes(3)
    client, envoy, server = n1.add_pod("client"), Envoy(n2.add_peer("envoy")), n3.add_pod("server")
    listener = server.listen(8080)
    waypoint = {"destination": f"/{envoy.pod.ip}", "hboneMtlsPort": hbone.PORT}
    service = grid.add_service("web", [server], waypoint=waypoint)
    grid.start()
    envoy.as_waypoint(client, f"{service.ip}:80", server, 8080)
    sizes = [*SIZES, 4 * MIB]
    readers = []
    for size in sizes:
        ends = client.connect(service.ip, 80), server.own(apps.accept(listener))
        writer, reader = ends if sender == "client" else ends[::-1]
        readers.append(reader if late else apps.in_background(count_to_end, reader))
        write_and_end(writer, size)
    if late:
        wait_quiet(client if sender == "client" else server, sum(sizes))
        wait_quiet(envoy.pod, 0)
        readers = [apps.in_background(count_to_end, reader) for reader in readers]
    assert [future.result(PATIENCE_S) for future in readers] == sizes


def abort_once_acknowledged(connection):
    """An abort discards what the sender's own kernel still holds, with or without a proxy."""
    wait_until(lambda: apps.unacknowledged(connection) == 0, "the proxy to take every byte")
    apps.abort(connection)


@either_sender
@pytest.mark.parametrize("at_sender", ["hboned", None])
def test_what_came_before_an_abort_is_delivered_before_the_reset(grid, istio, sender, at_sender):
    route = Route(grid, istio, sender, at_sender, "hboned")
    writer, reader = route.open()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 * KIB)
    size = 200 * KIB  # more than the reader's kernel takes, and less than the path holds
    write_and_end(writer, size, abort_once_acknowledged)
    wait_quiet(route.sender, 0)
    assert apps.read_exactly(reader, size) == TEXT[:size]
    with pytest.raises(ConnectionResetError):
        reader.recv(1)


def test_an_abort_reaches_an_application_that_writes_and_never_reads(pair):
    listener = pair.server.listen(8081)
    client = pair.client.connect(pair.server.ip, 8081)
    server = pair.server.own(apps.accept(listener))
    apps.fill(client)
    apps.abort(client)
    with pytest.raises(ConnectionError):
        wait_until(lambda: server.sendall(b"anyone?"), "a write to fail")


@pytest.mark.parametrize("event", ["the drain deadline", "the tunnel's loss"])
def test_a_finished_transfer_outlives(pair, event):
    listener = pair.server.listen(8081)
    reader = pair.client.connect(pair.server.ip, 8081)
    write_and_end(apps.accept(listener), 2_000_000)
    wait_quiet(pair.server, 2_000_000)
    if event == "the drain deadline":
        pair.n1.daemon.signal(signal.SIGTERM)
        pair.n1.daemon.wait_exit()
    else:
        pair.n2.daemon.kill()
    assert count_to_end(reader) == 2_000_000
