"""The fixtures themselves, with no daemon: a fault here would void every other test."""

import errno
import os
import random

import pytest
from testbed import apps, hbone


def test_pods_reach_each_other_in_their_families_only(grid):
    n1, n2, n3 = grid.add_nodes(3)
    client = n1.add_peer("client")
    only4, only6 = n2.add_peer("only4", families=(4,)), n3.add_peer("only6", families=(6,))
    for pod, source in [(only4, client.ipv4), (only6, client.ipv6)]:
        server = pod.serve(8080)
        apps.assert_echoes(client.connect(pod.ip, 8080))
        assert server.peers == [source]
    for pod, ip in [(only4, only6.ip), (only6, only4.ip)]:
        with pytest.raises(OSError) as failure:
            pod.connect(ip, 8080)
        assert failure.value.errno in (errno.ENETUNREACH, errno.EADDRNOTAVAIL)


def test_the_test_process_stays_in_its_own_namespace(grid):
    before = os.readlink("/proc/thread-self/ns/net")
    (node,) = grid.add_nodes(1)
    assert node.run("readlink", "/proc/self/ns/net").stdout.strip() != before
    assert os.readlink("/proc/thread-self/ns/net") == before


def test_the_python_peers_carry_a_tunnel_within_a_tunnel(grid):
    (node,) = grid.add_nodes(1)
    client, server = node.add_peer("client"), node.add_peer("server")
    inner = hbone.HboneServer(server, port=15009)
    hbone.HboneServer(server, hbone.accepting(inner.serve))
    outer = hbone.dial(client, server)
    assert outer.peer_identity == server.identity
    tunnel = hbone.Tunnel(outer.open("outer:80"), grid.ca.tls_context(client.credential))
    data = random.Random(1).randbytes(1 << 20)
    assert apps.exchange(tunnel.open("inner:80"), data) == data
    assert inner.requests[0].request == {":method": "CONNECT", ":authority": "inner:80"}


def test_a_python_tunnel_names_its_peer_while_tickets_arrive(grid):
    (node,) = grid.add_nodes(1)
    client, server = node.add_peer("client"), node.add_peer("server")
    hbone.HboneServer(server)
    for _ in range(20):
        tunnel = hbone.dial(client, server)
        assert {tunnel.peer_identity for _ in range(1000)} == {server.identity}
        tunnel.sync()
        assert tunnel.has_ticket
