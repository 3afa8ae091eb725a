"""The pool of outbound tunnels, as a server on Python's h2 sees it."""

import re
import struct
import threading

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from testbed import apps, hbone, links
from testbed.pki import spiffe
from testbed.waiting import wait_until

LIMIT = SettingCodes.MAX_CONCURRENT_STREAMS

pytestmark = pytest.mark.settings(workers=1)  # each worker has a pool of its own


def open_flows(outbound, count):
    """All are dialled before any is used."""
    return [apps.assert_echoes(each) for each in [outbound.connect() for _ in range(count)]]


def finish(outbound, connections):
    """Returns once the daemon has let go of these flows."""
    done = len(outbound.daemon.find("connection complete")) + len(connections)
    for connection in connections:
        assert apps.exchange(connection, b"") == b""
    outbound.daemon.wait_for("connection complete", count=done)


def streams_per_tunnel(outbound):
    return sorted((len(tunnel.streams) for tunnel in outbound.server.tunnels), reverse=True)


def first_then_echo(*misdeeds):
    """A request handler that does each misdeed to one request, and serves the rest."""
    remaining = list(misdeeds)
    return lambda stream: (remaining.pop(0) if remaining else hbone.accepting())(stream)


def test_flows_to_any_port_of_one_pod_share_a_tunnel(outbound):
    finish(outbound, [apps.assert_echoes(outbound.connect(port)) for port in (80, 81, 82)])
    apps.assert_echoes(outbound.connect())
    assert streams_per_tunnel(outbound) == [4]
    assert len(outbound.daemon.find("tunnel dialing")) == 1
    outbound.daemon.wait_for("tunnel reused", count=3)


def test_racing_dials_share_one_handshake(grid):
    (node,) = grid.add_nodes(1)
    client, peer = node.add_pod("client"), node.add_peer("peer")
    server, gate = hbone.HboneServer(peer, port=15009), threading.Event()
    listener = peer.serve(hbone.PORT, lambda connection: gate.wait() and server.serve(connection))
    grid.start()
    before = node.daemon.descriptor_count()
    connections = [client.connect(peer.ip, 8080) for _ in range(50)]
    wait_until(lambda: node.daemon.descriptor_count() > before + 50, "all to be accepted")
    gate.set()
    for connection in connections:
        apps.assert_echoes(connection)
    assert len(listener.peers) == 1


def test_pods_identities_and_addresses_never_share_a_tunnel(grid):
    (node,) = grid.add_nodes(1)
    twins = [node.add_pod(name, service_account="twin") for name in ("a", "b")]
    other, peer = node.add_pod("other"), node.add_peer("peer")
    server = hbone.HboneServer(peer)
    grid.start()
    for _ in range(2):
        for pod in [*twins, other]:
            for ip in peer.ips:
                apps.assert_echoes(pod.connect(ip, 8080))
    assert [len(tunnel.streams) for tunnel in server.tunnels] == [2] * 6
    identities = [tunnel.peer_identity for tunnel in server.tunnels]
    assert identities == [spiffe("twin")] * 4 + [other.identity] * 2


def test_a_tunnel_is_not_reused_once_its_address_has_another_identity(grid, outbound):
    apps.assert_echoes(outbound.connect())
    outbound.peer.record["serviceAccount"] = "successor"
    grid.reload()
    apps.assert_turned_away(outbound.client, outbound.peer.ip, 8080)
    assert len(outbound.server.requests) == 1

    outbound.server.context = grid.ca.tls_context(grid.ca.issue(spiffe("successor")), server=True)
    apps.assert_echoes(outbound.connect())
    assert outbound.server.request(1).tunnel is not outbound.server.request(0).tunnel


def test_an_identity_that_only_a_service_vouches_for_serves_only_that_service(grid, outbound):
    outbound.server.context = grid.ca.tls_context(grid.ca.issue(spiffe("alias")), server=True)
    service = grid.add_service("web", [outbound.peer], subjectAltNames=[spiffe("alias")])
    grid.reload()
    apps.assert_echoes(outbound.client.connect(service.ip, 80))
    apps.assert_turned_away(outbound.client, outbound.peer.ip, 8080)
    assert len(outbound.server.requests) == 1


def test_a_flow_that_waits_for_a_tunnel_checks_its_peer_too(grid):
    (node,) = grid.add_nodes(1)
    client, peer = node.add_pod("client"), node.add_peer("peer")
    # Interned in turn, these lie evenly spaced, so a sum of addresses takes the lists for one.
    names = [spiffe(f"{number:01900}") for number in range(350)]
    grid.add_service("all", subjectAltNames=names)
    vouching, other = (
        grid.add_service(f"s{one}", [peer], subjectAltNames=[names[one], names[two]])
        for one, two in [(300, 333), (301, 302)]
    )
    server = hbone.HboneServer(peer, credential=grid.ca.issue(names[300]), port=15009)
    gate = threading.Event()
    listener = peer.serve(hbone.PORT, lambda connection: gate.wait() and server.serve(connection))
    grid.start()
    first = client.connect(vouching.ip, 80)
    wait_until(lambda: listener.peers, "the dial")
    before = node.daemon.descriptor_count()
    second = client.connect(other.ip, 80)
    wait_until(lambda: node.daemon.descriptor_count() > before, "it to be accepted")
    second.sendall(b"let me in")
    gate.set()
    apps.assert_echoes(first)
    apps.assert_ended(second)
    assert len(server.requests) == 1


@pytest.mark.settings(poolMaxStreams=2)
def test_our_own_limit_opens_another_tunnel(outbound):
    open_flows(outbound, 4)
    assert streams_per_tunnel(outbound) == [2, 2]


def test_the_peers_limit_opens_another_tunnel_and_full_ones_are_reused(outbound):
    outbound.server.settings = {LIMIT: 2}
    finish(outbound, open_flows(outbound, 6))
    assert streams_per_tunnel(outbound) == [2, 2, 2]
    open_flows(outbound, 6)
    assert streams_per_tunnel(outbound) == [4, 4, 4]


def test_a_limit_that_changes_is_obeyed(outbound):
    outbound.server.settings = {LIMIT: 2}
    flows = open_flows(outbound, 2)
    (first,) = outbound.server.tunnels

    def set_limit(limit):
        with first.h2() as session:
            session.update_settings({LIMIT: limit})
        first.sync()

    set_limit(5)
    flows += open_flows(outbound, 3)
    assert streams_per_tunnel(outbound) == [5]
    set_limit(1)
    finish(outbound, flows[:3])
    open_flows(outbound, 1)
    assert streams_per_tunnel(outbound) == [5, 1]
    apps.assert_echoes(flows[4])


@pytest.mark.settings(responseTimeout="2s")
def test_a_peer_that_allows_no_stream_is_not_dialled_without_end(outbound):
    outbound.server.settings = {LIMIT: 0}
    apps.assert_turned_away(outbound.client, outbound.peer.ip, 8080)
    assert len(outbound.server.tunnels) <= 8


@pytest.mark.settings(poolIdleTimeout="300ms")
def test_an_idle_tunnel_is_evicted_and_one_with_a_flow_stays(outbound):
    lasting = apps.assert_echoes(outbound.client.connect(outbound.peer.ipv6, 8080))
    finish(outbound, open_flows(outbound, 1))
    busy, idle = outbound.server.tunnels
    idle.wait_closed()
    outbound.daemon.wait_for("tunnel evicted", peer=f"{outbound.peer.ipv4}:15008")
    apps.assert_echoes(lasting)
    finish(outbound, [lasting])
    busy.wait_closed()
    apps.assert_echoes(outbound.connect())


def test_after_goaway_old_flows_go_on_and_new_ones_get_a_new_tunnel(outbound):
    old = open_flows(outbound, 1)
    (first,) = outbound.server.tunnels
    first.send_goaway(2**31 - 1)
    first.sync()
    open_flows(outbound, 1)
    assert streams_per_tunnel(outbound) == [1, 1]
    apps.assert_echoes(old[0])
    finish(outbound, old)
    first.wait_closed()


@pytest.mark.parametrize(
    "misdeed",
    [
        lambda stream: stream.reset(ErrorCodes.REFUSED_STREAM),
        lambda stream: stream.tunnel.send_goaway(stream.id - 2),
        lambda stream: stream.tunnel.close(),
    ],
    ids=["refused", "goaway", "dead tunnel"],
)
def test_a_stream_that_was_not_taken_is_retried_unseen(outbound, misdeed):
    open_flows(outbound, 1)
    outbound.server.on_request = first_then_echo(misdeed)
    assert apps.exchange(outbound.connect(), b"sent once") == b"sent once"
    assert len(outbound.server.requests) == 3


@pytest.mark.parametrize(
    "misdeed",
    [
        lambda stream: stream.reset(ErrorCodes.REFUSED_STREAM),
        lambda stream: stream.tunnel.send_goaway(0),
    ],
    ids=["refused", "goaway"],
)
def test_retries_are_bounded(outbound, misdeed):
    outbound.server.on_request = misdeed
    apps.assert_turned_away(outbound.client, outbound.peer.ip, 8080)
    assert 2 <= len(outbound.server.requests) <= 8


def test_nothing_is_retried_after_the_200(outbound):
    (connection,) = open_flows(outbound, 1)
    outbound.server.request().reset(ErrorCodes.REFUSED_STREAM)
    apps.assert_reset(connection)
    assert len(outbound.server.requests) == 1


@pytest.mark.settings(pingInterval="100ms", pingTimeout="1s")
def test_pings_find_a_dead_tunnel(outbound):
    (connection,) = open_flows(outbound, 1)
    (tunnel,) = outbound.server.tunnels
    tunnel.wait(lambda: tunnel.count(hbone.PING) >= 3, "pings")
    tunnel.answers_pings = False
    apps.assert_reset(connection)
    outbound.daemon.wait_for("tunnel closed", role="client", cause=re.compile("(?i)ping"))
    open_flows(outbound, 1)


def test_server_push_is_refused(outbound):
    open_flows(outbound, 1)
    stream = outbound.server.request()
    get_https_root = b"\x82\x87\x84\x01\x01x"
    promise = struct.pack("!I", 2) + get_https_root
    stream.tunnel.send_plaintext(
        hbone.frame(hbone.PUSH_PROMISE, hbone.END_HEADERS, stream.id, promise)
    )
    stream.tunnel.wait_closed()
    assert stream.tunnel.goaways[-1].code == ErrorCodes.PROTOCOL_ERROR
    open_flows(outbound, 1)


@pytest.mark.settings(handshakeTimeout="500ms")
def test_a_stalled_handshake_fails_all_its_waiters_together(grid):
    (node,) = grid.add_nodes(1)
    client, peer = node.add_pod("client"), node.add_peer("peer")
    silent = peer.serve(hbone.PORT, apps.drain)
    grid.start()
    for connection in [client.connect(peer.ip, 8080) for _ in range(30)]:
        apps.assert_ended(connection)
    assert len(silent.peers) <= 8


@pytest.mark.settings(connectTimeout="700ms")
def test_a_failed_handshake_keeps_no_flow_waiting_for_its_alert_to_arrive(grid):
    """The daemon's own deadline for a later dial is the clock. Other alerts get a second."""
    (node,) = grid.add_nodes(1)
    client, deaf, absent = node.add_pod("client"), node.add_peer("deaf"), node.add_peer("absent")
    listener = deaf.listen(hbone.PORT)
    links.drop(absent, "meta l4proto tcp")
    grid.start()
    client.connect(deaf.ip, 8080)
    server = deaf.own(apps.accept(listener))
    assert server.recv(65536)
    links.drop(deaf, "meta l4proto tcp")
    server.sendall(b"\x16\3\3\0\4\xff\0\0\0")  # a handshake message of no known type
    client.connect(absent.ip, 8080)
    node.daemon.wait_for(scope="access", count=2)
    first, second = node.daemon.find(scope="access")
    assert "TLS" in first["error"]
    assert "timed out" in second["error"]


def test_a_tunnel_takes_no_new_flow_once_the_peers_certificate_has_expired(grid, outbound):
    fresh = outbound.server.context
    brief = grid.ca.issue(outbound.peer.identity, ends_s=3)
    outbound.server.context = grid.ca.tls_context(brief, server=True)
    (old,) = open_flows(outbound, 1)
    outbound.server.context = fresh

    def moved():
        finish(outbound, open_flows(outbound, 1))
        return len(outbound.server.tunnels) == 2

    wait_until(moved, "a new tunnel")
    apps.assert_echoes(old)
