"""Endpoints that have only a hostname, which the daemon looks up itself."""

import re

import dns.rcode
import pytest
from testbed import apps, endpoints
from testbed.dns_client import SERVER_IP, dns_site
from testbed.name_server import resolv_conf
from testbed.waiting import wait_until


@pytest.fixture
def site(grid):
    return dns_site(grid)


def test_hostname_endpoints_are_resolved_by_the_node_and_cached(grid, site):
    outsider = site.node.add_outsider("outsider")
    app = outsider.serve(8080)
    site.upstream.add("db.test", "A", outsider.ipv4)
    site.upstream.add("db.test", "AAAA", outsider.ipv6)
    service, missing = grid.add_hostname_service("db"), grid.add_hostname_service("missing.test")
    resolv_conf(grid, SERVER_IP, search=["test"])
    grid.start()
    for connection in [site.client.connect(ip, 80) for ip in service.ips * 5]:
        apps.assert_echoes(connection)
    assert sorted(app.peers) == sorted(site.client.ips * 5)
    assert [query.ip for query in site.upstream.queries] == [site.node.ip] * 2
    assert endpoints.Metrics(site.node).total("istio_on_demand_dns_total", hostname="db") == 10

    apps.assert_turned_away(site.client, missing.ip, 80)
    site.node.daemon.wait_for(scope="access", error=re.compile("missing.test.*not found"))


def test_a_hostname_is_resolved_again_once_its_ttl_is_over(grid, site):
    old, new = site.node.add_outsider("old"), site.node.add_outsider("new")
    old.serve(8080, lambda connection: connection.sendall(b"old"))
    new.serve(8080, lambda connection: connection.sendall(b"new"))
    site.upstream.add("db.test", "A", old.ip, ttl=1)
    service = grid.add_hostname_service("db.test")
    grid.start()

    def answer():
        with site.client.connect(service.ip, 80) as connection:
            return apps.read_to_end(connection)

    assert answer() == b"old"
    site.upstream.add("db.test", "A", new.ip)
    wait_until(lambda: answer() == b"new", "the new address")


def test_a_lookup_that_gets_no_reply_fails_and_frees_its_socket(grid, site):
    site.upstream.respond = lambda query: []
    service = grid.add_hostname_service("db.test")
    grid.start(dnsTimeout="150ms")
    descriptors = site.node.daemon.descriptor_count()
    apps.abort(site.client.connect(service.ip, 80))
    apps.assert_turned_away(site.client, service.ip, 80)
    site.node.daemon.wait_for(scope="access", error=re.compile("db.test.*Timeout"))
    wait_until(lambda: site.node.daemon.descriptor_count() == descriptors, "sockets to close")


def serve_by_name(site, name):
    outsider = site.node.add_outsider(name.replace(".", "-"))
    outsider.serve(8080, apps.saying(name))
    site.upstream.add(name, "A", outsider.ip, ttl=1)


@pytest.mark.parametrize("outage", ["silence", "SERVFAIL", "REFUSED"])
def test_the_last_answer_outlasts_an_outage_and_not_a_denial(grid, site, outage):
    serve_by_name(site, "db.first.test")
    serve_by_name(site, "db.second.test")
    service = grid.add_hostname_service("db")
    resolv_conf(grid, SERVER_IP, search=["first.test", "second.test"])
    grid.start(dnsTimeout="600ms", ipv6Enabled=False)
    upstream, respond = site.upstream, site.upstream.respond
    assert apps.ask(site.client, service.ip, 80) == "db.first.test"

    if outage == "silence":
        upstream.respond = lambda query: []
    else:
        upstream.fail(dns.rcode.from_text(outage), "first.test")
    upstream.queries.clear()

    def has_searched_twice():
        assert apps.ask(site.client, service.ip, 80) == "db.first.test"
        return len({query.message.id for query in upstream.queries}) >= 2

    wait_until(has_searched_twice, "the answer to expire twice")
    upstream.respond = respond
    upstream.records = {k: v for k, v in upstream.records.items() if "first" not in str(k[0])}
    wait_until(lambda: apps.ask(site.client, service.ip, 80) == "db.second.test", "the denial")


@pytest.mark.parametrize(
    ("search", "name", "code"),
    [
        (["other.test", "."], "db", None),
        ([".", "good.test."], "db.good.test", None),
        (["bad.test", "good.test"], "db.good.test", dns.rcode.SERVFAIL),
        (["bad.test", "good.test"], "db.good.test", dns.rcode.REFUSED),
        (["bad.test"], "db", dns.rcode.SERVFAIL),
    ],
)
def test_no_search_domain_hides_a_name(grid, site, search, name, code):
    serve_by_name(site, name)
    if code:
        site.upstream.fail(code, "bad.test")
    service = grid.add_hostname_service("db")
    resolv_conf(grid, SERVER_IP, search=search)
    grid.start()
    assert apps.ask(site.client, service.ip, 80) == name


def test_the_search_list_is_read_as_people_write_it(grid, site):
    for name in ("db.x", "db.x.good.test", "db.x.old.test"):
        serve_by_name(site, name)
    service = grid.add_hostname_service("db.x")
    lines = [
        "domain old.test",
        "; search no.test",
        "search\tgood.test # old.test",
        "options edns0 ndots:2",
    ]
    resolv_conf(grid).write_text("\r\n".join([f"nameserver {SERVER_IP} ", *lines]))
    grid.start()
    assert apps.ask(site.client, service.ip, 80) == "db.x.good.test"
