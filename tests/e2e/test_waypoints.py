"""Waypoints, sandwiched waypoints and application tunnels."""

import collections
import ipaddress
import struct
from types import SimpleNamespace

import pytest
from testbed import apps, hbone
from testbed.netns import host_port

PROXY_SIGNATURE = b"\r\n\r\n\x00\r\nQUIT\n"
PROXY_TUNNEL = {"protocol": "PROXY", "port": 15088}


def gateway(destination, port=hbone.PORT):
    return {"destination": destination, "hboneMtlsPort": port}


def add_waypoint(node, name):
    """A Python waypoint, which answers with its name and the authority that it was asked for."""
    pod = node.add_peer(name)

    def tell(stream):
        stream.sendall(f"{name} {stream.request[':authority']}".encode())

    pod.server = hbone.HboneServer(pod, hbone.accepting(tell))
    return pod


@pytest.fixture
def site(grid):
    (node,) = grid.add_nodes(1)
    client, web = node.add_pod("client"), node.add_pod("web")
    app = web.serve(8080, apps.saying("web"))
    return SimpleNamespace(node=node, client=client, web=web, app=app)


def test_a_services_waypoint_gets_the_vip_and_port_as_dialled(grid, site):
    waypoint = add_waypoint(site.node, "waypoint")
    front = grid.add_service("waypoint", [waypoint], ports={"15008": 15008})
    by_ip = grid.add_service("a", [site.web], waypoint=gateway(f"/{waypoint.ip}"))
    by_name = grid.add_service("b", [site.web], waypoint=gateway(front.key))
    by_vip = grid.add_service(
        "c",
        waypoint=gateway(f"/{front.ip}"),
        loadBalancer={"mode": "Passthrough", "routingPreferences": [], "healthPolicy": "AllowAll"},
    )
    grid.start()
    for service in (by_ip, by_name, by_vip):
        for ip, port in zip(service.ips, (80, 12345)):
            assert apps.ask(site.client, ip, port) == f"waypoint {host_port(ip, port)}"
            forwarded = waypoint.server.requests[-1].request["forwarded"]
            assert forwarded.endswith(f";host={service['hostname']}")
    assert apps.ask(site.client, site.web.ip, 8080) == "web"


def test_a_workloads_waypoint_is_used_by_pod_ip_only_and_not_by_the_waypoint_itself(grid, site):
    waypoint, captured = add_waypoint(site.node, "waypoint"), site.node.add_pod("captured")
    site.web.record["waypoint"] = gateway(f"/{waypoint.ip}")
    service = grid.add_service("web", [site.web])
    grid.start()
    assert apps.ask(site.client, site.web.ip, 8080) == f"waypoint {site.web.ip}:8080"
    assert apps.ask(site.client, service.ip, 80) == "web"

    site.web.record["waypoint"] = gateway(f"/{captured.ip}")
    grid.reload()
    assert apps.ask(captured, site.web.ip, 8080) == "web"
    assert site.app.peers == [site.client.ip, captured.ip]


def test_a_waypoint_that_is_unknown_or_down_is_never_bypassed(grid, site):
    down = site.node.add_peer("down")
    grid.start()
    for destination in ("/10.99.0.1", "default/missing.example", f"/{down.ip}"):
        grid.services.clear()
        service = grid.add_service("web", [site.web], waypoint=gateway(destination))
        site.web.record["waypoint"] = gateway(destination)
        grid.reload()
        apps.assert_turned_away(site.client, service.ip, 80)
        apps.assert_turned_away(site.client, site.web.ip, 8080)
    assert site.app.peers == []


def test_weighted_waypoints_override_the_plain_one(grid, site):
    pods = {name: add_waypoint(site.node, name) for name in ("plain", "old", "new", "off")}
    weighted = [
        {"destination": gateway(f"/{pods[name].ip}"), "weight": weight}
        for name, weight in [("old", 1), ("new", 1), ("off", 0)]
    ]
    plain = gateway(f"/{pods['plain'].ip}")
    service = grid.add_service("web", [site.web], waypoint=plain, weightedWaypoints=weighted)
    grid.start()
    chosen = collections.Counter(
        apps.ask(site.client, service.ip, 80).split()[0] for _ in range(40)
    )
    assert set(chosen) == {"old", "new"}


def test_a_sandwiched_waypoint_takes_only_what_it_is_the_waypoint_of(grid, inbound):
    me = gateway(f"/{inbound.server.ip}")
    guarded = inbound.server.node.add_peer("guarded", waypoint=me)
    mine = grid.add_service("mine", waypoint=me)
    weighted = grid.add_service("weighted", weightedWaypoints=[{"destination": me, "weight": 1}])
    theirs = grid.add_service("theirs", waypoint=gateway(f"/{inbound.peer.ip}"))
    grid.reload()
    for ip in (mine.ip, weighted.ip, guarded.ip):
        apps.assert_echoes(inbound.tunnel.open(f"{ip}:8080"))
    assert inbound.tunnel.connect(f"{theirs.ip}:8080").status == 400
    assert len(inbound.app.peers) == 3


def test_a_sandwiched_waypoint_serves_a_service_that_only_its_client_can_see(grid, site):
    waypoint = site.node.add_pod("waypoint", namespace="gateways")
    waypoint.serve(80, apps.saying("sandwiched"))
    service = grid.add_service("own", visibility="Namespace", waypoint=gateway(f"/{waypoint.ip}"))
    grid.start()
    assert apps.ask(site.client, service.ip, 80) == "sandwiched"


def test_a_range_that_holds_a_waypoint_does_not_hide_it(grid, site):
    waypoint = add_waypoint(site.node, "waypoint")
    grid.add_service("wide", cidrVips=[{"network": "", "cidr": f"{waypoint.ip}/24"}])
    service = grid.add_service("web", [site.web], waypoint=gateway(f"/{waypoint.ip}"))
    grid.start()
    assert apps.ask(site.client, service.ip, 80) == f"waypoint {service.ip}:80"


def read_proxy_header(connection):
    """Returns the family byte, and the rest of a PROXY v2 header."""
    assert apps.read_exactly(connection, 13) == PROXY_SIGNATURE + b"\x21"
    family, length = struct.unpack("!BH", apps.read_exactly(connection, 3))
    return family, apps.read_exactly(connection, length)


def identity_tlv(pod):
    return struct.pack("!BH", 0xD0, len(pod.identity)) + pod.identity.encode()


def addresses(tunnel, ip, port):
    source_ip, source_port = tunnel.transport.getsockname()[:2]
    packed = ipaddress.ip_address(source_ip).packed + ipaddress.ip_address(ip).packed
    return packed + struct.pack("!HH", source_port, port)


def test_a_proxy_application_tunnel_gets_a_header_on_loopback_and_then_payload(grid, inbound):
    server, over4 = inbound.server, inbound.tunnel
    server.record["applicationTunnel"] = PROXY_TUNNEL
    service = grid.add_service("web", [server])
    grid.reload()
    listener = server.listen(15088)
    over6 = hbone.dial(inbound.peer, server, ip=server.ipv6)
    for tunnel, authority, loopback, family, expected in [
        (over4, "10.9.8.7:80", "127.0.0.1", 0x11, addresses(over4, "10.9.8.7", 80)),
        (over4, f"{service['hostname']}:80", "127.0.0.1", 0x11, addresses(over4, service.ip, 80)),
        (over6, "[fd00:9::7]:80", "::1", 0x21, addresses(over6, "fd00:9::7", 80)),
        (over4, "[fd00:9::7]:80", "127.0.0.1", 0x01, b""),
    ]:
        stream = tunnel.open(authority)
        with apps.accept(listener) as application:
            ends = {application.getsockname()[0], application.getpeername()[0]}
            assert {ip.removeprefix("::ffff:") for ip in ends} == {loopback}
            assert read_proxy_header(application) == (family, expected + identity_tlv(inbound.peer))
            apps.send_and_finish(stream, b"payload")
            assert apps.read_to_end(application) == b"payload"


@pytest.mark.settings(localhostAppTunnel=False)
def test_a_client_reaches_a_sandwiched_proxy_waypoint_at_its_pod_ip(grid, site):
    waypoint = site.node.add_pod("waypoint", applicationTunnel=PROXY_TUNNEL)
    listener = waypoint.listen(15088, waypoint.ip)
    front = grid.add_service("waypoint", [waypoint], ports={"80": 80})
    service = grid.add_service("web", [site.web], waypoint=gateway(front.key))
    grid.start()
    site.client.connect(service.ip, 80).sendall(b"payload")
    with apps.accept(listener) as application:
        _, header = read_proxy_header(application)
        assert header[4:8] == ipaddress.ip_address(service.ip).packed
        assert header.endswith(identity_tlv(site.client))
        assert apps.read_exactly(application, 7) == b"payload"


def test_a_plain_application_tunnel_changes_the_port_that_is_dialled_and_authorized(grid, inbound):
    inbound.server.record["applicationTunnel"] = {"protocol": "NONE", "port": 8080}
    grid.add_policy("port", "Allow", [[[{"destinationPorts": [8080]}]]])
    grid.reload()
    apps.assert_echoes(inbound.tunnel.open(f"{inbound.server.ip}:80"))


def test_a_waypoint_whose_service_passes_traffic_through_is_found(grid, site):
    waypoint = add_waypoint(site.node, "waypoint")
    balancer = {"mode": "Passthrough", "routingPreferences": [], "healthPolicy": "OnlyHealthy"}
    front = grid.add_service("front", [waypoint], ports={"15008": 15008}, loadBalancer=balancer)
    by_name = grid.add_service("a", [site.web], waypoint=gateway(front.key))
    by_vip = grid.add_service("b", [site.web], waypoint=gateway(f"/{front.ip}"))
    grid.start()
    for service in (by_name, by_vip):
        assert apps.ask(site.client, service.ip, 80) == f"waypoint {service.ip}:80"


@pytest.mark.parametrize("case", ["the endpoint's address", "records with a network"])
@pytest.mark.parametrize("is_sandwiched", [False, True])
def test_no_way_of_finding_a_service_bypasses_its_waypoint(grid, site, case, is_sandwiched):
    if is_sandwiched:
        waypoint = site.node.add_pod("waypoint")
        waypoint.serve(80, apps.saying("sandwiched"))
    else:
        waypoint = add_waypoint(site.node, "waypoint")
    network = "east" if case == "records with a network" else ""
    service = grid.add_service("a", [site.web], waypoint=gateway(f"{network}/{waypoint.ip}"))
    service["vips"] = [f"{network}/{service.ip if network else site.web.ip}"]
    for pod in grid.pods:
        pod.record["network"] = network
    grid.start()
    expected = "sandwiched" if is_sandwiched else f"waypoint {service.ip}:80"
    assert apps.ask(site.client, service.ip, 80) == expected
