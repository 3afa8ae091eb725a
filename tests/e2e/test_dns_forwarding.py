"""Which name server gets a query, and what is kept of its answer."""

import dns.edns
import dns.rcode
import pytest
from testbed import apps
from testbed.dns_client import BOTH_TRANSPORTS, SERVER_IP, ask, dns_site, socks5_connect, values
from testbed.name_server import NameServer, resolv_conf
from testbed.waiting import wait_until

OTHER_IP = "10.255.0.54"


@pytest.fixture
def site(grid):
    return dns_site(grid)


@BOTH_TRANSPORTS
def test_the_nodes_loopback_resolver_serves_what_names_no_server(grid, site, tcp):
    outsider = site.node.add_outsider("outsider")
    outsider.serve(80)
    NameServer(site.node, "127.0.0.53").add("outside.test", "A", outsider.ip)
    resolv_conf(grid, "127.0.0.53")
    grid.start(socks5Enabled=True, dnsFollowsPod=False)
    assert values(ask(site.client, "outside.test", tcp=tcp)) == [outsider.ip]
    apps.assert_echoes(socks5_connect(site.client, b"outside.test", 80)[1])
    assert site.upstream.queries == []


def test_a_slow_server_of_resolv_conf_is_not_waited_for_unless_the_other_denies(grid, site):
    slow, quick = site.upstream, NameServer(grid.hub, OTHER_IP)
    quick.add("outside.test", "A", "192.0.2.2")
    slow.add("inside.test", "A", "192.0.2.3")
    slow.delay(1.5)
    resolv_conf(grid, slow.ip, quick.ip)
    grid.start(dnsTimeout="20s")
    assert values(ask(site.client, "outside.test")) == ["192.0.2.2"]
    assert values(ask(site.client, "inside.test")) == ["192.0.2.3"]


def test_a_server_of_the_pods_own_has_no_stand_in(grid, site):
    NameServer(grid.hub, OTHER_IP).respond = lambda query: []
    grid.start(dnsTimeout="500ms")
    assert ask(site.client, "outside.test", server=OTHER_IP).rcode() == dns.rcode.SERVFAIL
    assert site.upstream.queries == []


def test_an_answer_is_kept_for_its_ttl_and_for_one_pod(grid, site):
    site.pod.capture("install", "--dns")
    site.upstream.add("outside.test", "A", "192.0.2.1", ttl=3)
    grid.start()
    for number in range(20):
        reply = ask(site.client, ["outside.test", "OUTSIDE.test"][number % 2], tcp=number % 3 == 0)
        assert values(reply) == ["192.0.2.1"]
    assert len(site.upstream.queries) == 1
    site.upstream.add("outside.test", "A", "192.0.2.9")
    assert values(ask(site.pod, "outside.test")) == ["192.0.2.9"]

    ttls = []

    def is_renewed():
        reply = ask(site.client, "outside.test")
        ttls.append(reply.answer[0].ttl)
        return values(reply) == ["192.0.2.9"]

    wait_until(is_renewed, "the TTL to end")
    assert ttls[:-1] == sorted(ttls[:-1], reverse=True) and ttls[-2] < 3


def test_what_may_differ_is_not_answered_from_the_cache(grid, site):
    other = NameServer(grid.hub, OTHER_IP)
    other.add("outside.test", "A", "192.0.2.2")
    grid.start()
    subnet = [dns.edns.ECSOption("192.0.2.0", 24)]
    for count, options in enumerate(
        [{}, {"want_dnssec": True}, {"kind": "TXT"}, {"options": subnet}, {"options": subnet}], 1
    ):
        ask(site.client, "outside.test", **options)
        assert len(site.upstream.queries) == count
    assert values(ask(site.client, "outside.test", server=OTHER_IP)) == ["192.0.2.2"]
    site.upstream.fail(dns.rcode.SERVFAIL)
    assert ask(site.client, "late.test").rcode() == dns.rcode.SERVFAIL
    site.upstream.fail(dns.rcode.SERVFAIL, "elsewhere")
    assert ask(site.client, "late.test").rcode() == dns.rcode.NXDOMAIN


def test_a_full_cache_forgets_the_least_used(grid, site):
    names = [f"name{number}.test" for number in range(300)]
    for name in names:
        site.upstream.add(name, "A", "192.0.2.1")
    grid.start(logLevel="info")
    for name in names:
        ask(site.client, name)
        ask(site.client, "outside.test")
    ask(site.client, names[-1])
    assert len(site.upstream.queries) == len(names) + 1
    ask(site.client, names[0])
    assert len(site.upstream.queries) == len(names) + 2


def test_one_clients_cookie_does_not_reach_the_next(grid, site):
    def respond(query):
        reply = site.upstream.reply_to(query)
        reply.use_edns(0, options=query.message.options)
        return [reply]

    site.upstream.respond = respond
    grid.start()
    for _ in range(3):
        said = site.client.run("dig", "-r", "+cookie", f"@{SERVER_IP}", "outside.test").stdout
        assert "192.0.2.1" in said and "mismatch" not in said
    assert len(site.upstream.queries) == 1


def test_a_container_inside_a_pod_keeps_its_dns(grid, site):
    container = site.node.add_outsider("container")
    container.ip_batch(["link delete eth0"])
    link = f"link add inner0 up type veth peer name eth0 netns {container.path}"
    site.client.ip_batch([link, "address add 172.17.0.1/16 dev inner0"])
    container.ip_batch(
        [
            "link set eth0 up",
            "address add 172.17.0.2/16 dev eth0",
            "route add default via 172.17.0.1",
        ]
    )
    site.client.sysctl({"net.ipv4.ip_forward": 1})
    chain = "chain c { type nat hook postrouting priority 100; ip saddr 172.17.0.0/16 masquerade; }"
    site.client.run("nft", "-f", "-", input=f"table ip docker {{\n{chain}\n}}\n")
    site.client.capture("install", "--dns", "--virtual-interface", "inner0")
    grid.start()
    wait_until(lambda: "state UP" in container.run("ip", "link", "show", "eth0").stdout)
    for pod, tcp in [(container, False), (container, True), (site.client, False)]:
        assert values(ask(pod, "outside.test", tcp=tcp)) == ["192.0.2.1"]
