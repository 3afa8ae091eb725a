"""The capture rules, and the daemon's sockets inside pods."""

import re
import socket

import pytest
from testbed import apps
from testbed.hosts import wire_traffic
from testbed.netns import family_of

PROBE_SOURCE = "169.254.7.127"


def rules_of(pod):
    commands = [["nft", "--stateless", "list", "ruleset"]]
    for family in ("-4", "-6"):
        commands += [["ip", family, "rule"], ["ip", family, "route", "show", "table", "all"]]
    return [pod.run(*command).stdout for command in commands]


def test_the_wire_shows_plaintext_only_outside_the_mesh(grid, pair):
    outsider = pair.n1.add_outsider("outsider")
    secret = b"the password is swordfish"

    def send_from(pod):
        return lambda: apps.assert_echoes(pod.connect(pair.server.ip, 8080), secret)

    assert secret in wire_traffic(grid, send_from(outsider))
    tunnelled = wire_traffic(grid, send_from(pair.client))
    assert len(tunnelled) > 1000
    assert secret not in tunnelled


@pytest.mark.parametrize("families", [(4,), (6,), (4, 6)], ids=str)
@pytest.mark.settings(workers=1)
def test_every_path_keeps_the_clients_address(grid, families):
    n1, n2 = grid.add_nodes(2)
    client = n1.add_pod("client", families=families)
    server = n2.add_pod("server", families=families)
    outsider = n2.add_outsider("outsider", families=families)
    grid.start()
    for source, target, node, direction in [
        (client, server, n1, "outbound"),
        (client, outsider, n1, "outbound"),
        (outsider, server, n2, "inbound"),
    ]:
        app = target.serve(8080)
        for ip in target.ips:
            with source.connect(ip, 8080) as connection:
                address = re.compile(rf":{connection.getsockname()[1]}$")
                assert apps.exchange(connection, b"x") == b"x"
            node.daemon.wait_for("connection complete", {"src.addr": address}, direction=direction)
        assert app.peers == source.ips
        app.close()
    assert len(n2.daemon.find("tunnel established", role="server")) == len(families)


@pytest.mark.settings(originalSource=False)
def test_without_original_source_the_application_sees_its_own_address(pair):
    for source in (pair.client, pair.peer):
        apps.assert_echoes(source.connect(pair.server.ip, 8080))
    assert pair.app.peers == [pair.server.ip] * 2


@pytest.mark.settings(ipv6Enabled=False)
def test_with_ipv6_off_captured_ipv6_fails_closed(pair):
    apps.assert_echoes(pair.client.connect(pair.server.ipv4, 8080))
    apps.assert_turned_away(pair.client, pair.server.ipv6, 8080)
    assert pair.app.peers == [pair.client.ipv4]


def test_with_no_daemon_no_tcp_leaves_or_enters_but_local_and_udp_traffic_works(grid):
    (node,) = grid.add_nodes(1)
    pod, outsider = node.add_pod("pod"), node.add_outsider("outsider")
    inside, outside = pod.serve(8080), outsider.serve(8080)
    for source, target in [(pod, outsider), (outsider, pod)]:
        for ip in target.ips:
            with pytest.raises(ConnectionRefusedError):
                source.connect(ip, 8080)
    assert inside.peers == outside.peers == []

    for ip in ["127.0.0.1", "::1", *pod.ips]:
        apps.assert_echoes(pod.connect(ip, 8080))
    receiver = outsider.socket(kind=socket.SOCK_DGRAM)
    receiver.bind((outsider.ip, 5000))
    pod.socket(kind=socket.SOCK_DGRAM).sendto(b"datagram", (outsider.ip, 5000))
    assert receiver.recv(100) == b"datagram"


@pytest.mark.parametrize("families", [(4,), (6,), (4, 6)], ids=str)
def test_install_and_remove_are_idempotent_and_spare_other_rules(grid, families):
    (node,) = grid.add_nodes(1)
    pod, outsider = node.add_peer("pod", families=families), node.add_outsider("outsider")
    outsider.serve(8080)
    ip = outsider.ipv4 if 4 in families else outsider.ipv6
    pod.run("nft", "add", "table", "inet", "theirs")
    apps.assert_echoes(pod.connect(ip, 8080))
    bare, on_node = rules_of(pod), node.run("nft", "list", "ruleset").stdout
    pod.capture("install")
    installed = rules_of(pod)
    assert installed != bare
    pod.capture("install")
    assert rules_of(pod) == installed
    assert node.run("nft", "list", "ruleset").stdout == on_node
    for _ in range(2):
        pod.capture("remove")
        assert rules_of(pod) == bare
    apps.assert_echoes(pod.connect(ip, 8080))


def test_the_proxys_own_ports_lead_nowhere(pair):
    daemon = pair.n2.daemon
    for port in (15001, 15006):
        for ip in pair.server.ips:
            apps.assert_turned_away(pair.peer, ip, port)
        for ip in ["127.0.0.1", "::1", *pair.server.ips]:
            apps.assert_turned_away(pair.server, ip, port)
    apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
    # A loop would show as many more flows than the test made.
    assert len(daemon.find(scope="access")) <= 2 * 13


@pytest.mark.settings(
    adminAddress="localhost:15000", statsAddress="[::]:15020", readinessAddress="[::]:15021"
)
def test_the_admin_ports_are_not_in_the_pod(pair):
    for port in (15000, 15020, 15021):
        pair.n1.connect("127.0.0.1", port).close()
        with pytest.raises(ConnectionRefusedError):
            pair.client.connect("127.0.0.1", port)


def test_kubelet_probes_pass_a_deny_all_policy(grid, inbound):
    node, server = inbound.server.node, inbound.server
    grid.add_policy("nobody", "Allow", [])
    grid.reload()
    node.ip_batch(["link set lo up", f"address add {PROBE_SOURCE} dev lo"])
    apps.assert_echoes(node.connect(server.ip, 8080, source=PROBE_SOURCE))
    apps.assert_turned_away(node, server.ip, 8080)
    assert inbound.app.peers == [PROBE_SOURCE]


def test_in_ingress_mode_only_outbound_traffic_is_captured(grid, outbound):
    client = outbound.client
    client.capture("install", "--no-inbound")
    client.serve(8080)
    grid.add_policy("nobody", "Allow", [])
    grid.reload()
    apps.assert_echoes(outbound.peer.connect(client.ip, 8080))
    apps.assert_echoes(outbound.connect())
    assert len(outbound.server.requests) == 1


def test_tcp_rerouted_from_a_virtual_interface_is_outbound(grid, outbound):
    client = outbound.client
    guest = client.node.add_outsider("guest", families=(4,))
    client.ip_batch(
        [
            f"link add virt0 up type veth peer name eth1 netns {guest.path}",
            "address add 192.168.9.1/24 dev virt0",
        ]
    )
    guest.ip_batch(
        [
            "link set eth1 up",
            "address add 192.168.9.2/24 dev eth1",
            f"route add {outbound.peer.ip} via 192.168.9.1",
        ]
    )
    client.capture("install", "--virtual-interface", "virt0")
    apps.assert_echoes(guest.connect(outbound.peer.ip, 8080))
    assert outbound.server.request().tunnel.peer_identity == client.identity


@pytest.mark.parametrize(
    ("dropped", "named"), [("-sys_admin", "SYS_ADMIN"), ("-net_admin,-net_raw", "NET_ADMIN")]
)
def test_a_missing_capability_stops_start_up_and_is_named(grid, dropped, named):
    (node,) = grid.add_nodes(1)
    node.add_pod("pod")
    daemon = node.launch(node.config(), wrapper=["setpriv", f"--bounding-set={dropped}"])
    daemon.wait_exit(1)
    assert named in daemon.output()


@pytest.mark.parametrize("ports", ["40000 40063", "61000 61063"])
def test_dials_for_a_plaintext_client_keep_off_the_ports_that_it_will_use(grid, ports):
    """With the same port, conntrack would take one connection's packets for the other's."""
    (node,) = grid.add_nodes(1)
    server, outsider = node.add_pod("server"), node.add_outsider("outsider")
    for pod in (server, outsider):  # few enough that the kernel's own choices would meet
        pod.sysctl({"net.ipv4.ip_local_port_range": ports})
    server.serve(8080)
    grid.start()
    for _ in range(30):
        apps.assert_echoes(outsider.connect(server.ip, 8080))


@pytest.mark.parametrize("family", [4, 6])
def test_a_plaintext_client_may_use_one_port_for_two_targets(grid, family):
    """Redirected, both would be the same connection, so the kernel renumbers the second."""
    (node,) = grid.add_nodes(1)
    server = node.add_pod("server", families=(family,))
    outsider = node.add_outsider("outsider", families=(family,))
    grid.start()
    connections = []
    for port in (8080, 8081):
        server.serve(port)
        connection = outsider.socket(family_of(server.ip))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        connection.bind((outsider.ip, 40000))
        connection.connect((server.ip, port))
        connections.append(apps.assert_echoes(connection))
    for connection in connections:
        apps.assert_echoes(connection)
