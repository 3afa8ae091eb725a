"""TCP stays TCP between two applications, through two daemons or through one in plaintext."""

import hashlib
import itertools
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from testbed import apps
from testbed.waiting import wait_until


@pytest.fixture(params=["tunnel", "passthrough", "plaintext inbound"])
def path(request, grid):
    """`ends()` makes a connection along the path, and returns the client's and server's sockets."""
    n1, n2 = grid.add_nodes(2)
    client = (n1.add_outsider if request.param == "plaintext inbound" else n1.add_pod)("client")
    server = (n2.add_outsider if request.param == "passthrough" else n2.add_pod)("server")
    listener = server.listen(8080)
    grid.start()

    def ends():
        return client.connect(server.ip, 8080), server.own(apps.accept(listener))

    return SimpleNamespace(ends=ends, daemons=grid.daemons)


def both_ways(path):
    yield path.ends()
    yield path.ends()[::-1]


def test_either_side_may_speak_first_and_half_close(path):
    for one, other in both_ways(path):
        apps.send_and_finish(one, b"first")
        assert apps.read_to_end(other) == b"first"
        reply = random.Random(1).randbytes(2 << 20)
        sending = apps.in_background(apps.send_and_finish, other, reply)
        assert apps.read_to_end(one) == reply
        sending.result()


def test_a_slow_reader_holds_the_writer_back_and_a_close_delivers_every_byte(path):
    for writer, reader in both_ways(path):
        written = apps.fill(writer)
        writer.close()
        assert apps.read_to_end(reader) == written


def test_a_reset_stays_a_reset(path):
    for one, other in both_ways(path):
        one.sendall(b"x")
        assert other.recv(1) == b"x"
        apps.abort(one)
        apps.assert_reset(other)


def test_a_reset_reaches_a_writer_that_is_held_back(path):
    for writer, reader in both_ways(path):
        apps.fill(writer)
        apps.abort(reader)
        apps.assert_reset(writer)


def test_writing_to_a_closed_application_fails(path):
    for one, other in both_ways(path):
        other.close()
        assert one.recv(1) == b""
        with pytest.raises(ConnectionError):
            wait_until(lambda one=one: one.sendall(b"anyone?"), "a write to fail")


@pytest.mark.settings(workers=1)
def test_no_descriptor_outlives_its_flow(path):
    def run_flows():
        for end in (socket.socket.close, apps.abort):
            for one, other in both_ways(path):
                one.sendall(b"x")
                end(one)
                apps.drain(other)
                other.close()

    path.ends()
    before = [daemon.descriptor_count() for daemon in path.daemons]
    for _ in range(10):
        run_flows()
    for daemon, count in zip(path.daemons, before):
        wait_until(lambda d=daemon, count=count: d.descriptor_count() <= count, "closes")


@pytest.mark.parametrize("victim", ["n1", "n2"])
def test_a_killed_daemon_resets_both_applications_and_a_new_one_serves(pair, victim):
    listener = pair.server.listen(8081)
    client = pair.client.connect(pair.server.ip, 8081)
    with apps.accept(listener) as server:
        server.sendall(b"x")
        assert client.recv(1) == b"x"
        getattr(pair, victim).daemon.kill()
        apps.assert_reset(client)
        apps.assert_reset(server)
    getattr(pair, victim).start()
    apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))


@pytest.mark.settings(workers=1)
def test_a_stalled_flow_does_not_hold_up_its_tunnel(pair):
    pair.server.listen(8081)
    apps.fill(pair.client.connect(pair.server.ip, 8081))
    data = random.Random(2).randbytes(8 << 20)
    assert apps.exchange(pair.client.connect(pair.server.ip, 8080), data) == data
    assert len(pair.n1.daemon.find("tunnel established")) == 1


@pytest.mark.settings(workers=3, poolMaxStreams=16)
def test_many_flows_of_mixed_sizes_keep_their_own_bytes(pair):
    pair.server.serve(8081, apps.sink)

    def flow(seed):
        dice = random.Random(seed)
        data = dice.randbytes(dice.choice([0, 1, 16383, 16384, 16385, 65535, 70000, 1 << 20]))
        port, expected = dice.choice([(8080, data), (8081, hashlib.sha256(data).digest())])
        with pair.client.connect(dice.choice(pair.server.ips), port) as connection:
            return apps.exchange(connection, data) == expected

    with ThreadPoolExecutor(48) as pool:
        assert list(pool.map(flow, range(300))) == [True] * 300


@pytest.mark.settings(workers=2)
def test_every_pod_of_a_grid_reaches_every_other_under_its_own_address(grid):
    pods = [node.add_pod(f"{node.name}-{name}") for node in grid.add_nodes(3) for name in "ab"]
    for pod in pods:
        pod.serve(8080, lambda c, name=pod.name: c.sendall(f"{name} {c.getpeername()[0]}".encode()))
    grid.add_policy("strict", "Deny", [[[{"notPrincipals": [{"Presence": []}]}]]])
    grid.start()
    for source, target in itertools.permutations(pods, 2):
        assert apps.ask(source, target.ipv4, 8080) == f"{target.name} ::ffff:{source.ipv4}"
        assert apps.ask(source, target.ipv6, 8080) == f"{target.name} {source.ipv6}"
