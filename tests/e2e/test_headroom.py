"""Wide windows cost little memory: a hboned spares them, and the budget takes them back."""

import re
import socket
import struct
import time

import pytest
from h2.settings import SettingCodes
from testbed import apps, endpoints, hbone, upgrades
from testbed.daemon import BINARY
from testbed.hoards import KIB, MIB, budget_resets, run_fast
from testbed.peers import CLIENT_PORT, Envoy, peer_binary
from testbed.waiting import wait_until

pytestmark = pytest.mark.settings(logLevel="info", **endpoints.SETTINGS)


def initial_window(tunnel):
    return tunnel.peer_settings[SettingCodes.INITIAL_WINDOW_SIZE]


def in_kernel(*pods):
    """The bytes in the pods' sockets, both the applications' and the proxies'."""
    lines = [line.split() for pod in pods for line in pod.run("ss", "-Htn").stdout.splitlines()]
    return sum(int(line[1]) + int(line[2]) for line in lines)


@pytest.mark.parametrize("family", [0, 1], ids=["IPv4", "IPv6"])
@pytest.mark.parametrize("sender", ["client", "server"])
def test_a_stalled_flow_stays_small_until_its_sender_closes(pair, sender, family):
    listener = pair.server.listen(8081)
    ends = pair.client.connect(pair.server.ips[family], 8081), apps.accept(listener)
    writer, reader = ends if sender == "client" else ends[::-1]
    with writer, reader:
        reader.shutdown(socket.SHUT_WR)  # says nothing about the writer
        written = apps.fill(writer)

        def in_daemons():
            return len(written) - in_kernel(pair.client, pair.server)

        assert in_daemons() < 256 * KIB
        writer.shutdown(socket.SHUT_WR)
        wait_until(lambda: in_daemons() > MIB, "the last bytes to cross")
        assert apps.read_to_end(reader) == written


def test_a_sender_is_known_to_be_open_also_if_the_redirection_changed_its_port(pair):
    listener = pair.server.listen(8081)
    earlier, writer = pair.client.socket(), pair.client.socket()
    for connection, port in (earlier, 8080), (writer, 8081):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        connection.bind((pair.client.ip, 40000))
        connection.connect((pair.server.ip, port))
    with apps.accept(listener) as reader:
        written = apps.fill(writer)
        assert len(written) - in_kernel(pair.client, pair.server) < 256 * KIB
        writer.shutdown(socket.SHUT_WR)
        wait_until(lambda: len(written) - in_kernel(pair.client, pair.server) > MIB)
        assert apps.read_to_end(reader) == written


@pytest.mark.slow  # beside other tests, the daemons would take the link for a long one
@pytest.mark.parametrize("sender", ["client", "server"])
def test_a_flow_that_stalls_after_running_fast_stays_small(pair, sender):
    listener = pair.server.listen(8081)
    ends = pair.client.connect(pair.server.ip, 8081), apps.accept(listener)
    writer, reader = ends if sender == "client" else ends[::-1]
    with writer, reader:
        run_fast(writer, reader, 300)
        written = apps.fill(writer)
        held = len(written) - in_kernel(pair.client, pair.server)
        print(f"\n{held / KIB:.0f} KiB in the daemons")
        assert held < 256 * KIB
        assert apps.read_exactly(reader, len(written)) == written


@pytest.mark.settings(workers=1)
@pytest.mark.parametrize("first", ["HBONED", "HBONED_RELEASED"])
def test_an_inherited_flow_has_headroom_and_spares_it(grid, first):
    n1, n2 = grid.add_nodes(2)
    client, server = n1.add_pod("client"), n2.add_pod("server")
    listener = server.listen(8080)
    upgrades.enable(grid)
    for node in grid.nodes:
        node.start(binary=BINARY if first == "HBONED" else peer_binary(first))
    writer, reader = client.connect(server.ip, 8080), server.own(apps.accept(listener))
    written = apps.fill(writer)
    for node in (n2, n1, n2):
        assert upgrades.upgrade(node) == [1]
    if first == "HBONED":  # the released daemon fills the window of a peer that is upgraded first
        assert len(written) - in_kernel(client, server) < 256 * KIB
    writer.close()
    wait_until(lambda: len(written) - in_kernel(client, server) > MIB, "the last bytes to cross")
    assert apps.read_to_end(reader) == written


def open_window_frame(body):
    return hbone.frame(hbone.OPEN_WINDOW, payload=body)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"hbnd" + struct.pack("!I", 1000), 1000),
        (b"hbnd" + struct.pack("!I", 0), 65535),
        (b"hbnd" + struct.pack("!I", 2**32 - 1), 65535),
        (b"else" + struct.pack("!I", 1000), 65535),
        (b"hbnd" + struct.pack("!Q", 1000), 65535),
    ],
    ids=["ours", "taken back", "above the window", "another's", "another size"],
)
def test_only_our_own_frame_makes_a_sender_spare_the_window(inbound, body, expected):
    listener = inbound.server.listen(8081)
    inbound.tunnel.send_plaintext(open_window_frame(body))
    stream = inbound.tunnel.open(f"{inbound.server.ip}:8081")
    with apps.accept(listener) as writer:
        apps.fill(writer)
        inbound.tunnel.sync()
        assert len(stream.unread) == expected
        writer.shutdown(socket.SHUT_WR)
        inbound.tunnel.wait(lambda: len(stream.unread) == 65535, "the rest of the window")


def test_a_heavy_pod_alone_loses_its_headroom_until_it_has_read(grid):
    (node,) = grid.add_nodes(1)
    heavy, light, peer = node.add_pod("heavy"), node.add_pod("light"), node.add_peer("peer")
    listeners = {pod: pod.listen(8080) for pod in (heavy, light)}
    grid.start(bufferBudget=32 * MIB, tunnelWindow=2 * MIB)
    tunnels = {pod: hbone.dial(peer, pod) for pod in (heavy, light)}

    def open_flow(pod):
        return tunnels[pod].open(f"{pod.ip}:8080"), pod.own(apps.accept(listeners[pod]))

    # It has used more of its window than will be left, and has nothing to be credited for.
    idle, idle_reader = open_flow(heavy)
    sending = apps.in_background(idle.sendall, bytes(MIB))
    apps.read_exactly(idle_reader, MIB)
    sending.result()
    flows = [open_flow(heavy) for _ in range(20)]
    written = [hbone.fill(stream) for stream, _ in flows]
    assert [initial_window(tunnels[pod]) for pod in (heavy, light)] == [32 * KIB, 8 * MIB]
    assert 16 * MIB < sum(map(len, written)) < 32 * MIB
    idle.sendall(b"still moves")
    assert apps.read_exactly(idle_reader, 11) == b"still moves"

    for (_, reader), data in zip(flows, written):
        assert apps.read_exactly(reader, len(data)) == data
    tunnels[heavy].wait(lambda: initial_window(tunnels[heavy]) == 8 * MIB, "the wide window")
    assert budget_resets(node) == 0


@pytest.mark.settings(bufferBudget=32 * MIB)
def test_the_window_is_lowered_only_when_the_peer_has_no_credit_left_to_lose(grid):
    (node,) = grid.add_nodes(1)
    server, peer = node.add_pod("server"), node.add_peer("peer")
    server.listen(8080)
    grid.start(tunnelWindow=4 * MIB)
    tunnel = hbone.dial(peer, server)
    spent = False
    for stream in [tunnel.open(f"{server.ip}:8080") for _ in range(6)]:
        while not spent and initial_window(tunnel) == 8 * MIB:
            with tunnel.h2() as session:
                if stream.window < MIB and stream.window < session.outbound_flow_control_window:
                    break
                stream.sendall(bytes(min(stream.window, 100_000)))
                spent = session.outbound_flow_control_window == 0
            tunnel.sync()
    assert spent
    tunnel.wait(lambda: initial_window(tunnel) == 32 * KIB, "the narrow window")
    assert tunnel.open(f"{server.ip}:8080").window == 32 * KIB


def test_a_peer_that_ignores_the_narrowing_cannot_pass_the_budget(grid):
    (node,) = grid.add_nodes(1)
    server, peer = node.add_pod("server"), node.add_peer("peer")
    server.listen(8080)
    grid.start(bufferBudget=4 * MIB)
    tunnel = hbone.dial(peer, server)
    stream = tunnel.open(f"{server.ip}:8080")
    with tunnel.h2():  # so that nothing is read, and nothing acknowledged
        tunnel.send_plaintext(hbone.frame(hbone.DATA, 0, stream.id, bytes(MIB)) * 6)
        node.daemon.wait_for(error=re.compile("buffer budget"))


@pytest.mark.parametrize("sender", ["ztunnel", "envoy", "plaintext"])
def test_stalled_flows_of_other_senders_are_held_back_and_not_reset(grid, istio, sender):
    ours, theirs = grid.add_nodes(2)
    server = ours.add_pod("server")
    add = {"ztunnel": theirs.add_pod, "envoy": theirs.add_peer, "plaintext": theirs.add_outsider}
    client = add[sender]("client")
    listener = server.listen(8080)
    istio.start(ours, RUST_LOG="info", HBONED_BUFFER_BUDGET=96 * MIB)
    target = server.ip, 8080
    if sender == "ztunnel":
        istio.start(theirs, binary=peer_binary("HBONED_ZTUNNEL"), RUST_LOG="info")
    elif sender == "envoy":
        Envoy(client).as_client(server, 8080)
        target = "127.0.0.1", CLIENT_PORT
    flows = [(client.connect(*target), server.own(apps.accept(listener))) for _ in range(24)]
    data = bytes(range(256)) * (24 * KIB)
    sending = [apps.in_background(apps.send_and_finish, writer, data) for writer, _ in flows]
    wait_until(lambda: ours.daemon.resident_bytes() > 48 * MIB, "the budget to be tight")
    time.sleep(6)  # longer than a flow may stall while the budget is short
    for _, reader in flows:
        received = apps.read_to_end(reader)
        assert (len(received), received == data) == (len(data), True)
    for future in sending:
        future.result()
