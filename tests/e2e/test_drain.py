"""The ends of a daemon and of a pod."""

import signal
import threading
import time

import pytest
from h2.errors import ErrorCodes
from testbed import apps, faults, hbone
from testbed.waiting import PATIENCE_S, wait_until


def refuses(source, ip, port):
    try:
        source.connect(ip, port).close()
    except ConnectionError:
        return True
    return False


@pytest.mark.settings(drainDeadline="5m")
def test_sigterm_sends_a_graceful_goaway_and_waits_for_open_streams(inbound):
    tunnel = inbound.tunnel
    stream = tunnel.open(inbound.authority)
    inbound.daemon.signal(signal.SIGTERM)
    tunnel.wait(lambda: len(tunnel.goaways) == 2, "two GOAWAYs")
    assert tunnel.goaways == [(2**31 - 1, ErrorCodes.NO_ERROR), (stream.id, ErrorCodes.NO_ERROR)]
    wait_until(lambda: refuses(inbound.peer, inbound.server.ip, hbone.PORT), "the port to close")
    assert apps.exchange(stream, b"still here") == b"still here"
    inbound.daemon.wait_exit()


@pytest.mark.settings(drainDeadline="5m")
def test_idle_tunnels_do_not_delay_the_exit(pair):
    for node in (pair.n1, pair.n2):
        assert apps.exchange(pair.client.connect(pair.server.ip, 8080), b"x") == b"x"
        node.daemon.stop()
        node.start()


@pytest.mark.settings(drainDeadline="5m")
def test_both_daemons_let_a_flow_finish_with_every_byte(pair):
    listener = pair.server.listen(8081)
    writer = pair.client.connect(pair.server.ip, 8081)
    written = apps.fill(writer)
    for node in (pair.n1, pair.n2):
        node.daemon.signal(signal.SIGTERM)
    wait_until(lambda: refuses(pair.client, pair.server.ip, 8080), "new flows to be refused")
    writer.close()
    with apps.accept(listener) as reader:
        assert apps.read_to_end(reader) == written
    for node in (pair.n1, pair.n2):
        node.daemon.wait_exit()


@pytest.mark.settings(drainDeadline="300ms")
@pytest.mark.parametrize("side", ["n1", "n2"])
def test_the_deadline_resets_what_is_left(pair, side):
    connection = apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
    getattr(pair, side).daemon.stop()
    apps.assert_reset(connection)


@pytest.mark.parametrize("side", ["n1", "n2"])
def test_new_connections_keep_succeeding_while_one_daemon_replaces_another(pair, side):
    node, done = getattr(pair, side), threading.Event()

    def keep_connecting():
        while not done.is_set():
            with pair.client.connect(pair.server.ip, 8080) as connection:
                assert apps.exchange(connection, b"x") == b"x"

    def await_more_flows():
        goal = len(pair.app.peers) + 20
        wait_until(lambda: len(pair.app.peers) >= goal or load.done(), "more flows")

    load, old = apps.in_background(keep_connecting), node.daemon
    try:
        node.start()
        await_more_flows()
        old.stop()
        await_more_flows()
    finally:
        done.set()
    load.result()


@pytest.mark.settings(drainDeadline="5m")
def test_no_connection_is_lost_in_the_queue_of_a_listener_that_closes(grid):
    """The old daemon closes slowly, so that connections arrive after its last accept."""
    (node,) = grid.add_nodes(1)
    client, outsider = node.add_pod("client"), node.add_outsider("outsider")
    outsider.serve(8080)
    plan, variables = faults.prepare(grid)
    old = node.start(env=variables)
    node.start()
    connections = [client.socket() for _ in range(100)]
    plan.close_delay_us = 30_000
    old.signal(signal.SIGTERM)
    for connection in connections:
        connection.setblocking(False)
        connection.connect_ex((outsider.ip, 8080))
        time.sleep(0.002)
    plan.close_delay_us = 0
    for connection in connections:
        connection.settimeout(PATIENCE_S)
        assert apps.exchange(connection, b"x") == b"x"
    old.wait_exit()


@pytest.mark.settings(podFlushDeadline="300ms")
@pytest.mark.parametrize("removed", ["client", "server"])
def test_removing_a_pod_ends_its_flows_and_frees_its_sockets(grid, pair, removed):
    pod = getattr(pair, removed)
    connection = apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
    pod.enrolled = False
    grid.reload()
    apps.assert_reset(connection)
    wait_until(lambda: pair.app.open_count == 0, "the server's socket to close")
    wait_until(lambda: "hboned" not in pod.run("ss", "-Htanp").stdout, "the pod's sockets to go")
    apps.assert_turned_away(pair.client, pair.server.ip, 8080)
    pod.enrolled = True
    grid.reload()
    apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
