"""Where an outbound connection goes. The unit tests cover each rule; these, that traffic obeys."""

import collections
import re
from types import SimpleNamespace

import pytest
from testbed import apps, hbone


@pytest.fixture
def site(grid):
    """A `client`, and pods `a` and `b` that say their name and port on 8080 and 9090."""
    (node,) = grid.add_nodes(1)
    client, a, b = (node.add_pod(name) for name in ("client", "a", "b"))
    for pod in (a, b):
        for port in (8080, 9090):
            pod.serve(port, apps.saying(f"{pod.name}:{port}"))

    def answers(ip, port=80, count=20):
        return collections.Counter(apps.ask(client, ip, port) for _ in range(count))

    return SimpleNamespace(node=node, client=client, a=a, b=b, answers=answers)


def balancer(mode, *preferences, health="OnlyHealthy"):
    return {"mode": mode, "routingPreferences": list(preferences), "healthPolicy": health}


def test_workloads_without_hbone_get_plain_tcp_at_the_same_address(grid, site):
    plain = site.node.add_peer("plain", protocol="TCP")
    on_host = site.node.add_peer("on-host", networkMode="HostNetwork", protocol="TCP")
    service = grid.add_service("plain", [plain])
    for pod in (plain, on_host):
        pod.serve(8080, apps.saying(pod.name))
    grid.start()
    assert apps.ask(site.client, plain.ip, 8080) == "plain"
    assert apps.ask(site.client, service.ip, 80) == "plain"
    assert apps.ask(site.client, on_host.ip, 8080) == "on-host"
    assert site.node.daemon.find("tunnel dialing") == []


def test_a_pod_on_the_same_node_is_reached_by_tunnel(grid, site):
    grid.start()
    assert apps.ask(site.client, site.a.ip, 8080) == "a:8080"
    site.node.daemon.wait_for("tunnel established", role="client", identity=site.a.identity)
    site.node.daemon.wait_for("tunnel established", role="server", identity=site.client.identity)


def test_a_pod_reaches_itself_through_its_service(grid, site):
    service = grid.add_service("web", [site.a])
    grid.start()
    assert [apps.ask(site.a, ip, 80) for ip in service.ips] == ["a:8080"] * 2


def test_service_ports_are_mapped_by_service_endpoint_or_name(grid, site):
    service = grid.add_service("web", ports={"80": 8080, "81": 0})
    site.a.record["services"][service.key] = {}
    site.b.record["services"][service.key] = {"80": 9090, "81": 8080}
    grid.start()
    assert set(site.answers(service.ip, 80, count=40)) == {"a:8080", "b:9090"}
    assert set(site.answers(service.ip, 81)) == {"b:8080"}
    apps.assert_turned_away(site.client, service.ip, 8080)


def test_unhealthy_endpoints_are_left_out_and_an_empty_service_is_not_passed_through(grid, site):
    squatter = site.node.add_outsider("squatter")
    app = squatter.serve(80)
    service = grid.add_service("web", [site.a, site.b], vips=[f"/{squatter.ip}"])
    site.a.record["status"] = "Unhealthy"
    grid.start()
    assert set(site.answers(service.ip)) == {"b:8080"}
    assert apps.ask(site.client, site.a.ip, 8080) == "a:8080"

    site.b.record["status"] = "Unhealthy"
    grid.reload()
    apps.assert_turned_away(site.client, service.ip, 80)
    assert app.peers == []

    service["loadBalancer"] = balancer("Standard", health="AllowAll")
    grid.reload()
    assert set(site.answers(service.ip, count=40)) == {"a:8080", "b:8080"}


def test_locality_is_strict_or_fails_over_to_the_longest_match(grid, site):
    for pod, region, zone in [
        (site.client, "r1", "z1"),
        (site.a, "r1", "z2"),
        (site.b, "r2", "z1"),
    ]:
        pod.record["locality"] = {"region": region, "zone": zone, "subzone": ""}
    strict, failover = (
        grid.add_service(
            mode.lower(), [site.a, site.b], loadBalancer=balancer(mode, "Region", "Zone")
        )
        for mode in ("Strict", "Failover")
    )
    grid.start()
    apps.assert_turned_away(site.client, strict.ip, 80)
    assert set(site.answers(failover.ip)) == {"a:8080"}


def test_capacity_weights_the_choice(grid, site):
    site.b.record["capacity"] = 9
    service = grid.add_service("web", [site.a, site.b])
    grid.start()
    # The mean is 30; a fair daemon leaves these bounds less than once in a billion runs.
    assert 3 <= site.answers(service.ip, count=300)["a:8080"] <= 70


def test_the_endpoints_address_follows_the_family_dialled_or_the_services(grid, site):
    app = site.a.serve(7070, apps.saying("here"))
    dual = grid.add_service("dual", [site.a], ports={"80": 7070})
    only6 = grid.add_service("only6", [site.a], ports={"80": 7070}, ipFamilies="IPv6")
    grid.start()
    assert [apps.ask(site.client, ip, 80) for ip in [*dual.ips, only6.ip]] == ["here"] * 3
    assert app.peers == [site.client.ipv4, site.client.ipv6, site.client.ipv6]


def test_cidr_and_passthrough_services(grid, site):
    outsider = site.node.add_outsider("outsider")
    outsider.serve(8080, apps.saying("outsider"))
    grid.add_service("range", [site.b], vips=[], cidrVips=[{"network": "", "cidr": "10.77.0.0/16"}])
    grid.add_service(
        "egress",
        vips=[],
        ports={"8080": 8080},
        cidrVips=[{"network": "", "cidr": "10.1.0.0/16"}],
        loadBalancer=balancer("Passthrough"),
    )
    grid.add_policy("strict", "Deny", [[[{"notPrincipals": [{"Presence": []}]}]]])
    grid.start()
    assert apps.ask(site.client, "10.77.3.4", 80) == "b:8080"
    assert apps.ask(site.client, outsider.ip, 8080) == "outsider"
    # A range that covers a mesh pod does not turn its traffic into plaintext.
    assert apps.ask(site.client, site.a.ip, 8080) == "a:8080"


@pytest.mark.parametrize("fault", ["no proxy", "no application"])
def test_a_failed_endpoint_is_replaced_by_another_unseen(grid, site, fault):
    broken = site.node.add_peer("broken")
    if fault == "no application":
        hbone.HboneServer(broken, lambda stream: stream.respond(503))
    service = grid.add_service("web", [broken, site.a])
    grid.start()
    assert site.answers(service.ip) == {"a:8080": 20}


def test_an_unreachable_mesh_pod_is_never_dialled_in_plaintext(grid, site):
    peer = site.node.add_peer("peer")
    app = peer.serve(8080)
    grid.start()
    apps.assert_turned_away(site.client, peer.ip, 8080)
    assert app.peers == []


def test_an_unknown_address_in_a_mesh_range_is_refused(grid, site):
    outsider = site.node.add_outsider("outsider")
    app = outsider.serve(8080)
    site.node.launch({**site.node.config(), "meshRanges": ["10.1.0.0/16"]}).wait_ready()
    apps.assert_turned_away(site.client, outsider.ipv4, 8080)
    apps.assert_echoes(site.client.connect(outsider.ipv6, 8080))
    assert app.peers == [site.client.ipv6]


@pytest.mark.settings(connectTimeout="300ms")
def test_a_blocked_hbone_port_is_named_in_the_log(grid, site):
    chain = "chain in { type filter hook input priority 0; tcp dport 15008 drop; }"
    site.a.run("nft", "-f", "-", input=f"table inet firewall {{\n{chain}\n}}\n")
    grid.start()
    apps.assert_turned_away(site.client, site.a.ip, 8080)
    site.node.daemon.wait_for(scope="access", error=re.compile("15008"))


def test_a_service_at_a_workload_s_address_leaves_it_what_it_cannot_serve(grid, ambient):
    client, server = ambient.client, ambient.server
    server.serve(80, apps.saying("its own"))
    server.serve(9090, apps.saying("another"))
    grid.add_service("entry", [server], vips=[f"/{server.ip}"])
    grid.add_policy("tunnelled", "Allow", [[[{"principals": [{"Presence": []}]}]]])
    grid.start()
    apps.assert_echoes(client.connect(server.ip, 80))
    assert apps.ask(client, server.ip, 9090) == "another"
    server.record["status"] = "Unhealthy"
    grid.reload()
    assert apps.ask(client, server.ip, 80) == "its own"
