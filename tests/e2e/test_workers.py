"""Flows are spread over tunnels, and tunnels move between workers."""

import json
import re
import resource
import signal
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from testbed import apps, endpoints, faults, hbone, upgrades
from testbed.command import hboned
from testbed.daemon import BINARY
from testbed.waiting import PATIENCE_S, wait_until

MOVES, DIALS = "hboned_worker_moves_total", "hboned_pool_dials_total"
LANE = 8

pytestmark = pytest.mark.settings(workers=2, **endpoints.SETTINGS)


def total(node, name, **labels):
    return endpoints.Metrics(node).total(name, **labels)


def open_idle(connect, count):
    """With pauses, in which the daemon can see that it is idle."""
    flows = []
    for _ in range(count):
        start = time.monotonic()
        flows.append(apps.assert_echoes(connect()))
        # A busy machine makes a worker seem busy, for as long as a load is remembered.
        time.sleep(0.02 if time.monotonic() - start < 0.015 else 0.25)
    return flows


def streams_by_tunnel(node):
    tunnels = json.loads(hboned(node, "status", "--json").stdout)["tunnels"]
    return sorted(tunnel["streams"] for tunnel in tunnels if tunnel["direction"] == "outbound")


def test_no_connection_waits_for_the_table_of_descriptors_to_grow(outbound):
    daemon = outbound.client.node.daemon
    for pid in daemon.pid, daemon.carrier_pid:
        size = re.search(r"FDSize:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
        assert int(size) >= min(16384, resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def test_a_few_flows_share_a_tunnel_and_more_get_one_for_each_worker(outbound):
    node = outbound.client.node
    flows = open_idle(outbound.connect, LANE)
    assert streams_by_tunnel(node) == [LANE]
    flows += open_idle(outbound.connect, 3 * LANE)
    assert streams_by_tunnel(node) == [2 * LANE, 2 * LANE]
    assert total(node, DIALS) == 2


@pytest.mark.settings(workers=3, **endpoints.SETTINGS)
def test_a_burst_beside_an_open_tunnel_gets_one_for_each_worker(grid):
    n1, n2 = grid.add_nodes(2)
    client, servers = n1.add_pod("client"), [n2.add_pod(f"server-{i}") for i in range(5)]
    grid.start()

    def dials_for_a_burst(server):
        """It is over before any handshake is, since the far end stands still."""
        server.serve(8080)
        open_idle(lambda: client.connect(server.ip, 8080), 1)
        before = total(n1, DIALS)
        for node in n1, n2:
            node.daemon.signal(signal.SIGSTOP)
        flows = [client.connect(server.ip, 8080) for _ in range(3 * LANE)]
        n1.daemon.signal(signal.SIGCONT)
        wait_until(lambda: client.run("ss", "-Hltn", "sport = :15001").stdout.split()[1] == "0")
        dials = total(n1, DIALS) - before
        n2.daemon.signal(signal.SIGCONT)
        for flow in flows:
            apps.assert_echoes(flow)
        return dials

    # On a busy machine the first spare may be given up before the burst has been accepted.
    assert 2 in map(dials_for_a_burst, servers)


@pytest.mark.settings(poolMaxStreams=2 * LANE)
def test_the_tunnels_that_a_burst_has_left_do_not_thin_the_lanes_out(outbound):
    node = outbound.client.node
    for flow in open_idle(outbound.connect, 6 * LANE):
        flow.close()
    wait_until(lambda: streams_by_tunnel(node) == [0, 0, 0])
    open_idle(outbound.connect, 3 * LANE)
    assert streams_by_tunnel(node) == [0, 3 * LANE // 2, 3 * LANE // 2]


@pytest.mark.parametrize("mishap", ["refused", "silent"])
def test_no_flow_fails_or_waits_long_for_a_spare_tunnel(grid, mishap):
    (node,) = grid.add_nodes(1)
    client, peer = node.add_pod("client"), node.add_peer("peer")
    server, over = hbone.HboneServer(peer, port=15009), threading.Event()

    def serve_only_the_first(connection):
        if not server.tunnels:
            server.serve(connection)
        elif mishap == "silent":
            over.wait(PATIENCE_S)

    peer.serve(hbone.PORT, serve_only_the_first)
    grid.start(handshakeTimeout="1h")
    open_idle(lambda: client.connect(peer.ip, 80), 3 * LANE)
    over.set()
    assert len(server.requests) == 3 * LANE
    assert total(node, DIALS) == 2


def test_a_new_flow_keeps_out_of_a_tunnel_that_carries_bulk(pair):
    pair.server.serve(8081, apps.drain)
    bulk, data = pair.client.connect(pair.server.ip, 8081), bytes(1 << 20)
    sending = upgrades.Repeating(lambda: bulk.sendall(data), pause_s=0.01)

    def gets_its_own():
        with apps.assert_echoes(pair.client.connect(pair.server.ip, 8080)):
            return [count for count in streams_by_tunnel(pair.n1) if count] == [1, 1]

    wait_until(gets_its_own)
    sending.finish()


@pytest.fixture
def night(grid):
    """Two daemons whose workers `load` makes busy, by making each read of theirs costly."""
    n1, n2 = grid.add_nodes(2)
    client, server, outsider = n1.add_pod("client"), n2.add_pod("server"), n2.add_outsider("out")
    server.serve(8080)
    outsider.serve(8080)
    upgrades.enable(grid)
    plan, variables = faults.prepare(grid)
    for node in n1, n2:
        node.start(env=variables)

    def load(flows, until):
        """Returns how many bytes were echoed."""
        plan.read_cost_us = 500
        echoes = [
            upgrades.Repeating(lambda f=flow: apps.assert_echoes(f, b"x" * 100), 0)
            for flow in flows
        ]
        wait_until(until, "moves")
        plan.read_cost_us = 0
        for echoing in echoes:
            echoing.finish()
        return 100 * sum(echoing.count for echoing in echoes)

    return SimpleNamespace(n1=n1, n2=n2, client=client, server=server, outsider=outsider, load=load)


@pytest.mark.parametrize("target", ["server", "outsider"], ids=["tunnels", "plain flows"])
def test_what_was_opened_idle_moves_under_load_and_loses_nothing(night, target):
    node, ip = night.n1, getattr(night, target).ip
    flows = open_idle(lambda: night.client.connect(ip, 8080), 2 * LANE)
    first_echoes = total(node, "istio_tcp_sent_bytes_total")
    time.sleep(0.5)  # the subject of the test, and no wait for an event
    assert total(node, MOVES) == 0

    echoed = night.load(flows, lambda: total(node, MOVES) > 0)
    for flow in flows:
        assert apps.exchange(flow, b"last") == b"last"
    endpoints.wait_for_total(node, "istio_tcp_connections_closed_total", len(flows))
    assert total(node, "istio_tcp_connections_opened_total") == len(flows)
    assert total(node, "istio_tcp_sent_bytes_total") == first_echoes + echoed + 4 * len(flows)
    assert len(node.daemon.find("connection complete")) == len(flows)


@pytest.mark.slow
def test_a_lone_tunnel_of_short_flows_does_not_go_to_and_fro(grid):
    """Python is too slow for this, so the benchmark's load plays both applications."""
    load = BINARY.with_name("bench-load")
    if not load.exists():
        pytest.skip(f"{load} has not been built")
    n1, n2 = grid.add_nodes(2)
    client, server = n1.add_pod("client"), n2.add_pod("server")
    grid.settings.update(logLevel="info,access=off", workers=1)
    n1.start()
    grid.settings.update(workers=2)
    n2.start()
    server.spawn(load, "serve", server.ip, 8080, stdout=subprocess.PIPE).stdout.readline()
    client.run(load, "connect", server.ip, 8080, 16, 5)
    assert total(n1, DIALS) == 1
    assert total(n2, MOVES) == 0


def test_flows_in_every_state_move_with_their_tunnel(night):
    listener = night.server.listen(8081)

    def tunnelled():
        return night.client.connect(night.server.ip, 8081), night.server.own(apps.accept(listener))

    check = upgrades.hold_flows(*[tunnelled] * 4)
    flows = open_idle(lambda: night.client.connect(night.server.ip, 8080), 2 * LANE)
    before = total(night.n1, MOVES)
    night.load(flows, lambda: total(night.n1, MOVES) > before)
    check()


def test_a_moved_tunnel_is_still_handed_over(night):
    flows = open_idle(lambda: night.client.connect(night.server.ip, 8080), 4 * LANE)
    night.load(flows, lambda: total(night.n1, MOVES) > 0)
    assert upgrades.upgrade(night.n1, workers=2) == [len(flows)]
    for flow in flows:
        apps.assert_echoes(flow)


def test_a_moved_inbound_tunnel_takes_streams_and_meets_new_policies(grid, night):
    """Tunnels are accepted in turns, so the first and the third are on one worker."""
    peer = night.n1.add_peer("peer")
    grid.reload()
    authority = f"{night.server.ip}:8080"
    tunnels = []
    for _ in range(3):
        tunnels.append(hbone.dial(peer, night.server))
        time.sleep(0.3)  # or the handshake's load would steer the next
    streams = [tunnel.open(authority) for tunnel in tunnels[::2] for _ in range(4)]
    night.load(streams, lambda: total(night.n2, MOVES) > 0)
    streams += [apps.assert_echoes(tunnel.open(authority)) for tunnel in tunnels]
    grid.add_policy("none", "Allow", [])
    grid.reload()
    for stream in streams:
        stream.wait_reset()
