"""Upgrades that go well: what moves, what drains, and what moved flows are still subject to."""

import functools
import hashlib
import queue
import re
import signal
import socket
import ssl
import threading
import time
from types import SimpleNamespace

import dns.message
import dns.query
import pytest
from h2.errors import ErrorCodes
from testbed import apps, endpoints, hbone, upgrades
from testbed.command import hboned
from testbed.name_server import NameServer, resolv_conf
from testbed.peers import Envoy, peer_binary
from testbed.upgrades import STATES, Repeating, follow, hold_flows, upgrade
from testbed.waiting import PATIENCE_S, wait_until

NAME_SERVER = "10.255.0.53"
COMPLETE = "connection complete"


def opener(name, connect, accept):
    def open_flow():
        near = connect()
        near.sendall(b"?")
        far = accept()
        assert far.recv(1) == b"?"
        return near, far

    open_flow.__name__ = name
    return open_flow


def accepting_on(pod, port):
    listener = pod.listen(port)
    return lambda: pod.own(apps.accept(listener))


def accepting_streams(server):
    streams = queue.SimpleQueue()
    server.on_request = lambda stream: (stream.respond(), streams.put(stream))
    return lambda: streams.get(timeout=PATIENCE_S)


def add_far_network(grid, node):
    """A service behind a gateway. Returns its address, and the Python server of inner tunnels."""
    gateway = node.add_peer("gateway", network="far")
    way_in = {"destination": f"far/{gateway.ip}", "hboneMtlsPort": hbone.PORT}
    remote = node.add_peer("remote", network="far", networkGateway=way_in)
    inner = hbone.HboneServer(remote, port=15009)
    hbone.HboneServer(gateway, hbone.accepting(inner.serve))
    return grid.add_service("far", [remote], subjectAltNames=[remote.identity]).ip, inner


def add_name_server(grid, client):
    client.capture("install", "--dns")
    upstream = NameServer(grid.hub, NAME_SERVER)
    upstream.add("outside.test", "A", "192.0.2.1")
    grid.settings["dnsEnabled"] = True
    resolv_conf(grid, NAME_SERVER)
    return upstream


def look_up(pod, tcp):
    query = dns.message.make_query("outside.test", "A")
    with pod.entered():
        reply = (dns.query.tcp if tcp else dns.query.udp)(query, NAME_SERVER, PATIENCE_S)
    assert reply.answer[0][0].address == "192.0.2.1"


@pytest.fixture
def zoo(grid):
    """Not yet started: two nodes, and an opener for each kind of flow."""
    n1, n2 = grid.add_nodes(2)
    client, server, outsider = n1.add_pod("client"), n2.add_pod("server"), n2.add_outsider("out")
    sandwich = n2.add_pod("sandwich", applicationTunnel={"protocol": "PROXY", "port": 15088})
    far_ip, inner = add_far_network(grid, n2)
    add_name_server(grid, client)
    server.serve(7)
    at_server, at_sandwich = accepting_on(server, 8080), accepting_on(sandwich, 15088)

    def through_socks5():
        connection = client.connect("127.0.0.1", 15080)
        connection.sendall(b"\5\1\0\5\1\0\1" + socket.inet_aton(server.ip) + (8080).to_bytes(2))
        assert apps.read_exactly(connection, 12)[:4] == b"\5\0\5\0"
        return connection

    def after_proxy_header():
        connection = at_sandwich()
        apps.read_exactly(connection, int.from_bytes(apps.read_exactly(connection, 16)[14:]))
        return connection

    openers = [
        opener("hbone", lambda: client.connect(server.ip, 8080), at_server),
        opener("socks5", through_socks5, at_server),
        opener("proxy", lambda: client.connect(sandwich.ip, 8080), after_proxy_header),
        opener("double", lambda: client.connect(far_ip, 80), accepting_streams(inner)),
        opener("passthrough", lambda: client.connect(outsider.ip, 80), accepting_on(outsider, 80)),
        opener("plaintext", lambda: outsider.connect(server.ip, 8080), at_server),
    ]
    held = {n1: 5 * len(STATES), n2: 4 * len(STATES)}
    return SimpleNamespace(client=client, server=server, out=outsider, openers=openers, held=held)


def upgrade_ten_times(zoo, nodes, launch):
    def connect(source):
        with source.connect(zoo.server.ip, 7) as connection:
            assert apps.exchange(connection, b"new") == b"new"

    check_flows = hold_flows(*zoo.openers)
    newcomers = [
        *(Repeating(lambda pod=pod: connect(pod)) for pod in (zoo.client, zoo.out)),
        *(Repeating(lambda tcp=tcp: look_up(zoo.client, tcp)) for tcp in (False, True)),
    ]
    for workers in [2, 1, 3, 1, 4, 2, 3, 2, 4, 1]:
        for node, moved in zip(nodes, upgrade(*nodes, launch=launch, workers=workers)):
            assert moved >= zoo.held[node]
    for newcomer in newcomers:
        newcomer.finish()
    check_flows()


@pytest.mark.parametrize("which", [[0], [1], [0, 1]], ids=["client", "server", "both"])
def test_every_flow_survives_ten_upgrades(grid, zoo, which):
    upgrades.enable(grid)
    grid.start(socks5Enabled=True)
    upgrade_ten_times(zoo, [grid.nodes[index] for index in which], upgrades.from_file)


def test_every_flow_passes_from_the_released_daemon_and_back(grid, zoo):
    released = functools.partial(upgrades.from_file, binary=peer_binary("HBONED_RELEASED"))
    upgrades.enable(grid)
    grid.settings["socks5Enabled"] = True
    n1, n2 = grid.nodes
    for node in grid.nodes:
        released(node)
        node.daemon.wait_ready()
    checks = [hold_flows(*zoo.openers)]
    new = upgrades.from_file
    for node, launch in [(n1, new), (n2, new), (n1, released), (n2, released), (n2, new)]:
        assert upgrade(node, launch=launch) >= [zoo.held[node]]
        checks.append(hold_flows(zoo.openers[0]))
    for check in checks:
        check()


def test_every_flow_survives_ten_upgrades_under_istio(grid, zoo, istio):
    launch = upgrades.under(istio)
    istio.env.update(
        UNSTABLE_ENABLE_SOCKS5="true",
        ISTIO_META_DNS_CAPTURE="true",
        HBONED_RESOLV_CONF=grid.settings["resolvConf"],
    )
    istio.start()
    upgrade_ten_times(zoo, grid.nodes, launch)


@pytest.fixture
def site(grid):
    """Not yet started: one node with `pod`, which echoes on port 7, and Python's h2 in `peer`."""
    (node,) = grid.add_nodes(1)
    pod, peer = node.add_pod("pod"), node.add_peer("peer")
    pod.serve(7)
    upgrades.enable(grid)
    return SimpleNamespace(
        node=node,
        pod=pod,
        peer=peer,
        server=hbone.HboneServer(peer),
        echo=f"{pod.ip}:7",
        connect=lambda port=7: pod.connect(peer.ip, port),
    )


def test_pythons_h2_notices_nothing_in_either_role(grid, site):
    grid.start()
    tunnel = hbone.dial(site.peer, site.pod)
    outbound = opener("outbound", site.connect, accepting_streams(site.server))
    inbound = opener(
        "inbound", lambda: tunnel.open(f"{site.pod.ip}:80"), accepting_on(site.pod, 80)
    )
    check_flows = hold_flows(outbound, inbound)
    for workers in (2, 3, 1):
        assert upgrade(site.node, workers=workers) == [2 * len(STATES)]
    hold_flows(outbound, inbound)()
    check_flows()
    for each in (tunnel, *site.server.tunnels):
        assert (each.goaways, each.count(hbone.RST_STREAM), each.count(hbone.SETTINGS)) == (
            [],
            0,
            2,
        )
    assert len(site.server.tunnels) == 1


def test_a_frame_may_be_half_read(grid, site):
    grid.start()
    site.pod.serve(9, apps.sink)  # an echo would have h2 send credit in the middle of the frame
    tunnel = hbone.dial(site.peer, site.pod)
    stream = tunnel.open(f"{site.pod.ip}:9")
    with tunnel.h2() as session:
        session.send_data(stream.id, b"cut in pieces", pad_length=5)
        frame = session.data_to_send()
    for start, end in [(0, 4), (4, 9), (9, 15), (15, 25)]:
        tunnel.send_plaintext(frame[start:end])
        assert upgrade(site.node) == [1]
    tunnel.send_plaintext(frame[25:])
    assert apps.exchange(stream, b"!") == hashlib.sha256(b"cut in pieces!").digest()


def test_a_tls_1_2_tunnel_drains(grid, site):
    grid.start(tls12Enabled=True)
    context = grid.ca.tls_context(site.peer.credential)
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_2
    staying = hbone.dial(site.peer, site.pod, context=context).open(site.echo)
    moving = hbone.dial(site.peer, site.pod).open(site.echo)
    old = follow(site.node)
    old.signal(signal.SIGTERM)
    assert old.wait_for("handed over")["flows"] == 1
    staying.tunnel.wait(lambda: staying.tunnel.goaways, "GOAWAY")
    assert apps.exchange(staying, b"to the end") == b"to the end"
    old.wait_exit()
    apps.assert_echoes(moving)


@pytest.mark.settings(workers=1)
def test_a_tunnel_that_its_server_has_retired_moves_and_takes_no_new_flow(grid, site):
    grid.start()
    connection = apps.assert_echoes(site.connect())
    (first,) = site.server.tunnels
    first.send_goaway(1)
    first.sync()
    assert upgrade(site.node) == [1]
    apps.assert_echoes(site.connect())
    assert len(site.server.tunnels) == 2
    assert apps.exchange(connection, b"last words") == b"last words"
    first.wait_closed()


@pytest.mark.parametrize("goaways", [1, 2])
def test_a_successor_that_is_ready_late_takes_a_draining_tunnel(grid, site, goaways):
    grid.start()
    tunnel = hbone.dial(site.peer, site.pod)
    stream = tunnel.open(site.echo)
    tunnel.answers_pings = goaways == 2
    old = site.node.daemon
    old.signal(signal.SIGTERM)
    tunnel.wait(lambda: len(tunnel.goaways) >= goaways, "GOAWAY")
    site.node.start()
    old.wait_exit()
    assert old.wait_for("handed over")["flows"] == 1
    tunnel.wait(lambda: len(tunnel.goaways) == 2, "the final GOAWAY")
    assert apps.exchange(stream, b"last words") == b"last words"
    tunnel.wait_closed()
    assert set(tunnel.goaways[1:]) == {(stream.id, 0)}


@pytest.mark.parametrize("double", [False, True], ids=["single", "double"])
def test_a_slow_connect_is_retried_and_holds_no_flow_back(grid, site, double):
    ip, server = add_far_network(grid, site.node) if double else (site.peer.ip, site.server)
    grid.start(logLevel="debug")
    established = apps.assert_echoes(site.pod.connect(ip, 80))
    server.on_request = lambda _stream: None
    waiting = site.pod.connect(ip, 80)
    server.request(1)
    old = follow(site.node)
    old.signal(signal.SIGTERM)
    retried = server.request(2)
    site.node.daemon.wait_for("tunnel inherited")
    apps.in_background(hbone.accepting(), retried)
    old.wait_exit()
    apps.assert_echoes(established)
    apps.assert_echoes(waiting)
    assert len(server.requests) == 3


def test_a_connect_that_the_application_does_not_take_is_refused(grid, site):
    grid.start()
    site.pod.listen(80).listen(0)
    tunnel = hbone.dial(site.peer, site.pod)
    established = tunnel.open(site.echo)
    tunnel.open(f"{site.pod.ip}:80")  # fills the backlog
    waiting = tunnel.connect(f"{site.pod.ip}:80")
    tunnel.sync()
    assert upgrade(site.node) == [2]
    assert waiting.wait_reset() == ErrorCodes.REFUSED_STREAM
    apps.assert_echoes(established)
    apps.assert_echoes(tunnel.open(site.echo))


def test_dns_queries_under_way_are_answered(grid, site):
    upstream, answering = add_name_server(grid, site.pod), threading.Event()
    upstream.respond = lambda query: answering.wait(PATIENCE_S) and [upstream.reply_to(query)]
    grid.start()
    lookups = []
    for tcp in (True, False):
        lookups.append(apps.in_background(look_up, site.pod, tcp))
        wait_until(lambda: len(upstream.queries) >= len(lookups), "the query to be forwarded")
    old = follow(site.node)
    old.signal(signal.SIGTERM)
    old.wait_for("draining")
    answering.set()
    for lookup in lookups:
        lookup.result(PATIENCE_S)
    old.wait_exit()


@pytest.mark.parametrize("when", ["later", "on arrival"])
def test_a_policy_closes_moved_flows(grid, site, when):
    outsider = site.node.add_outsider("outsider")
    site.pod.serve(8)
    grid.start()
    tunnel = hbone.dial(site.peer, site.pod)
    spared = tunnel.open(f"{site.pod.ip}:8")
    doomed = [tunnel.open(site.echo), apps.assert_echoes(outsider.connect(site.pod.ip, 7))]
    if when == "later":
        upgrade(site.node)
    grid.add_policy("no-echo", "Deny", [[[{"destinationPorts": [7]}]]])
    if when == "later":
        grid.reload()
    else:
        upgrade(site.node)
    for flow in doomed:
        apps.assert_reset(flow)
    apps.assert_echoes(spared)
    site.node.daemon.wait_for(COMPLETE, error=re.compile("no-echo"), count=2)


def test_a_revocation_closes_moved_tunnels(grid, site):
    path = grid.folder / "crl.pem"
    path.touch()
    grid.start(crlPath=str(path))
    doomed = [hbone.dial(site.peer, site.pod).open(site.echo), apps.assert_echoes(site.connect())]
    spared = hbone.dial(site.peer, site.pod, grid.ca.issue(site.peer.identity)).open(site.echo)
    assert upgrade(site.node) == [3]
    path.with_suffix(".new").write_bytes(grid.ca.crl(site.peer.credential))
    path.with_suffix(".new").rename(path)
    for flow in doomed:
        apps.assert_reset(flow)
    apps.assert_echoes(spared)


def test_a_moved_flow_is_listed_and_logged_once_and_whole(grid, site):
    grid.start(**endpoints.SETTINGS)
    before = time.monotonic()
    connection = apps.assert_echoes(site.connect(), bytes(1000))
    opened = time.monotonic()
    listed = endpoints.config_dump(site.node)["workloadState"]
    (flow,) = next(iter(listed.values()))["connections"]["outbound"]
    for _ in range(2):
        upgrade(site.node, workers=2)
        apps.assert_echoes(connection, bytes(100))
    assert endpoints.config_dump(site.node)["workloadState"] == listed
    status = hboned(site.node, "status")
    assert flow["src"] in status.stdout, status
    closing = time.monotonic()
    assert apps.exchange(connection, bytes(10)) == bytes(10)
    line = site.node.daemon.wait_for(COMPLETE)
    assert [record for daemon in grid.daemons for record in daemon.find(COMPLETE)] == [line]
    assert (line["bytes_sent"], line["bytes_recv"]) == (1210, 1210)
    assert (line["src.identity"], line["dst.identity"]) == (site.pod.identity, site.peer.identity)
    duration_s = int(line["duration"].removesuffix("ms")) / 1000
    assert (closing - opened) * 0.7 < duration_s < time.monotonic() - before + 0.05


def assert_survives_upgrades(nodes, launch, *openers, states=STATES):
    check_flows = hold_flows(*openers, states=states)
    for workers in (2, 1, 3):
        assert min(upgrade(*nodes, launch=launch, workers=workers)) >= len(states)
    hold_flows(*openers, states=states)()
    check_flows()


def test_ztunnel_notices_nothing_in_either_role(grid, istio):
    ztunnel = peer_binary("HBONED_ZTUNNEL")
    n1, n2 = grid.add_nodes(2)
    ours, theirs = n1.add_pod("ours"), n2.add_pod("theirs")
    istio.start(n2, binary=ztunnel, RUST_LOG="info")
    launch = upgrades.under(istio)
    istio.start(n1)
    outbound = opener("outbound", lambda: ours.connect(theirs.ip, 80), accepting_on(theirs, 80))
    inbound = opener("inbound", lambda: theirs.connect(ours.ip, 80), accepting_on(ours, 80))
    assert_survives_upgrades([n1], launch, outbound, inbound)


@pytest.mark.parametrize("role", ["waypoint", "gateway"])
def test_envoy_notices_nothing(grid, role):
    n1, n2 = grid.add_nodes(2)
    envoy = Envoy(n2.add_peer("envoy"))
    client, server = n1.add_pod("client"), n2.add_pod("server")
    way = {"destination": f"/{envoy.pod.ip}", "hboneMtlsPort": hbone.PORT}
    if role == "waypoint":
        service = grid.add_service("web", [server], waypoint=way)
        envoy.as_waypoint(client, f"{service.ip}:80", server, 8080)
    else:
        way["destination"] = f"far/{envoy.pod.ip}"
        server.record.update(network="far", networkGateway=way)
        envoy.pod.record["network"] = n2.settings["network"] = "far"
        service = grid.add_service("web", [server], subjectAltNames=[server.identity])
        envoy.as_gateway(client, f"{service['hostname']}:80", server)
    upgrades.enable(grid)
    grid.start()
    through = opener(role, lambda: client.connect(service.ip, 80), accepting_on(server, 8080))
    # As a waypoint, Envoy ends the whole flow when the server has finished, upgrade or not.
    states = STATES[1:] if role == "waypoint" else STATES
    assert_survives_upgrades([n1, n2], upgrades.from_file, through, states=states)
