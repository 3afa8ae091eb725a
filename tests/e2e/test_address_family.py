"""A policy sees the address family that the application used."""

import re
from types import SimpleNamespace

import pytest
from testbed import apps, hbone, links, upgrades
from testbed.name_server import NameServer, resolv_conf
from testbed.waiting import wait_until

IPV4_CLIENTS = ["10.1.0.0/16"]

pytestmark = pytest.mark.settings(workers=1, connectTimeout="60s")


@pytest.fixture
def site(grid):
    n1, n2 = grid.add_nodes(2)
    return SimpleNamespace(n1=n1, n2=n2, client=n1.add_pod("client"))


def answer(client, ip, port=80):
    try:
        return apps.ask(client, ip, port)
    except ConnectionError:
        return "reset"


def add_web(grid, site, found_by):
    """A dual-stack `web` pod, and a service that has it as an endpoint."""
    web = site.n2.add_pod("web")
    if found_by == "address":
        return web, grid.add_service("web", [web])
    names = NameServer(grid.hub, "10.255.0.53")
    names.add("web.test", "A", web.ipv4)
    names.add("web.test", "AAAA", web.ipv6)
    resolv_conf(grid, "10.255.0.53")
    service = grid.add_hostname_service("web.test")
    if found_by == "hostname":
        grid.workloads[-1] |= {"protocol": "HBONE", "serviceAccount": "web"}
    return web, service


@pytest.mark.parametrize("found_by", ["address", "hostname", "plain hostname"])
def test_a_lost_syn_leads_no_client_past_a_deny_on_its_range(grid, site, found_by):
    web, service = add_web(grid, site, found_by)
    app = web.serve(8080, apps.saying("web"))
    grid.add_policy("no-ipv4", "Deny", [[[{"sourceIps": IPV4_CLIENTS}]]])
    grid.start()
    links.drop(web, "meta nfproto ipv4 meta l4proto tcp counter", hook="prerouting")
    outcome = apps.in_background(answer, site.client, service.ip)

    def dropped():
        return int(re.search(r"packets (\d+)", web.run("nft", "list", "ruleset").stdout)[1])

    wait_until(lambda: outcome.done() or dropped() >= 2, "the SYN to be sent again")
    links.mend(web)
    assert (outcome.result(), app.peers) == ("reset", [])
    assert answer(site.client, service.ips[1]) == "web"


@pytest.mark.parametrize("found_by", ["address", "hostname"])
def test_a_refusal_does_not_move_a_client_out_of_its_allowed_range(grid, site, found_by):
    web, service = add_web(grid, site, found_by)
    grid.add_policy("ipv4", "Allow", [[[{"sourceIps": IPV4_CLIENTS}]]])
    grid.start()
    assert answer(site.client, service.ip) == "reset"
    web.serve(8080, apps.saying("web"))
    assert answer(site.client, service.ip) == "web"


def test_another_proxy_never_sees_the_other_family(grid, site):
    """Whether it is an endpoint's or a waypoint, and however the waypoint is named."""
    peer = site.n2.add_peer("peer")
    server = hbone.HboneServer(peer, lambda stream: stream.respond(503))
    front = grid.add_service("front", [peer], ports={"15008": 15008})
    services = [grid.add_service("direct", [peer])]
    for number, name in enumerate([front.key, *front["vips"], f"/{peer.ipv4}", f"/{peer.ipv6}"]):
        waypoint = {"destination": name, "hboneMtlsPort": 15008}
        services.append(grid.add_service(f"guarded{number}", waypoint=waypoint))
    grid.start()
    for service in services:
        for vip, own in zip(service.ips, site.client.ips):
            seen = len(server.requests)
            assert answer(site.client, vip) == "reset"
            (stream,) = server.requests[seen:]
            assert stream.tunnel.transport.getpeername()[0].removeprefix("::ffff:") == own


def test_an_endpoint_of_the_other_family_is_the_last_resort(grid, site):
    four, six = (site.n2.add_pod(f"ipv{n}", families=(n,)) for n in (4, 6))
    for pod in (four, six):
        pod.serve(8080, apps.saying(pod.name))
    service = grid.add_service("web", [four, six])
    grid.start()
    for vip, name in zip(service.ips, ["ipv4", "ipv6"]):
        assert {answer(site.client, vip) for _ in range(16)} == {name}
    four.record["status"] = "Unhealthy"
    grid.reload()
    assert answer(site.client, service.ip) == "ipv6"


@pytest.mark.settings(logLevel="debug,authz=info")  # as in production, where verdicts are cached
def test_a_range_keeps_its_client_out_of_an_endpoint_of_the_other_family(grid, site):
    web = site.n2.add_pod("web", families=(6,))
    web.serve(8080)
    service = grid.add_service("web", [web])
    grid.start()
    for action, field in [("Deny", "sourceIps"), ("Allow", "notSourceIps")]:
        live = apps.assert_echoes(site.client.connect(service.ip, 80))
        grid.add_policy("no-ipv4", action, [[[{field: IPV4_CLIENTS}]]])
        grid.reload()
        apps.assert_reset(live)
        apps.assert_echoes(site.client.connect(service.ips[1], 80))
        apps.assert_turned_away(site.client, service.ip, 80)
        grid.policies.clear()
        grid.reload()


def test_a_flow_keeps_its_client_s_address_across_an_upgrade(grid, site):
    web = site.n2.add_pod("web", families=(6,))
    web.serve(8080)
    service = grid.add_service("web", [web])
    upgrades.enable(grid)
    grid.start()
    live = apps.assert_echoes(site.client.connect(service.ip, 80))
    assert upgrades.upgrade(site.n2) == [1]
    apps.assert_echoes(live)
    grid.add_policy("no-ipv4", "Deny", [[[{"sourceIps": IPV4_CLIENTS}]]])
    grid.reload()
    apps.assert_reset(live)


def test_a_claimed_address_lets_nobody_in(grid, inbound):
    grid.add_policy("ipv6", "Allow", [[[{"sourceIps": ["fd00::/16"]}]]])
    grid.reload()
    claim = ("forwarded", f'for="[{inbound.peer.ipv6}]:1234"')
    assert inbound.tunnel.connect(inbound.authority, [claim]).status == 401
