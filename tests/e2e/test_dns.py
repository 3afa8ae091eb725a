"""The DNS proxy and the resolver, between dnspython's client and server."""

import json
from types import SimpleNamespace

import dns.edns
import dns.flags
import dns.message
import dns.opcode
import dns.rcode
import dns.rrset
import pytest
from testbed import apps, endpoints
from testbed.dns_client import (
    BOTH_TRANSPORTS,
    SERVER_IP,
    SERVER_IPV6,
    ask,
    dns_site,
    framed,
    receive,
    send,
    socks5_connect,
    values,
    wire_of,
)
from testbed.name_server import SOA, NameServer, resolv_conf
from testbed.waiting import wait_until

WEB = "web.default.svc.cluster.local"


@pytest.fixture
def site(grid):
    return dns_site(grid)


def add_endpoints(grid, service, count):
    ips = [f"10.99.{number // 250}.{number % 250 + 1}" for number in range(count)]
    for ip in ips:
        record = {"uid": ip, "name": ip, "namespace": "default", "workloadIps": [ip]}
        grid.workloads.append({**record, "services": {service.key: {"80": 8080}}})
    return sorted(ips)


@BOTH_TRANSPORTS
def test_names_of_the_mesh_are_answered_here(grid, site, tcp):
    grid.start()
    for name in ["web", "web.default", "web.default.svc", WEB, "WeB.DEFAULT.svc.Cluster.LOCAL"]:
        reply = ask(site.client, name, tcp=tcp)
        assert values(reply)[0] == site.web.ip
        assert {records.ttl for records in reply.answer} == {30}
        assert dns.flags.to_text(reply.flags) == "QR AA RD RA"
        assert reply.edns == -1
    reply = ask(site.client, WEB, "AAAA", tcp, SERVER_IPV6, want_dnssec=True)
    assert values(reply) == [site.web.ips[1]]
    assert (reply.edns, reply.ednsflags) == (0, dns.flags.DO)
    assert site.upstream.queries == []


def test_aliases_wildcards_and_families(grid, site):
    grid.add_service("example", hostname="example.com", vips=["/10.201.0.1"])
    grid.add_service("wide", hostname="*.wild.com", vips=["/10.201.0.2"])
    grid.add_service("narrow", hostname="*.b.wild.com", vips=["/10.201.0.3"])
    grid.add_service("headless", [site.pod, site.client], vips=[])
    grid.start()
    reply = ask(site.client, "Example.com.default.svc.cluster.local")
    assert [records.to_text() for records in reply.answer] == [
        "Example.com.default.svc.cluster.local. 30 IN CNAME Example.com.",
        "Example.com. 30 IN A 10.201.0.1",
    ]
    assert values(ask(site.client, "a.b.wild.com")) == ["10.201.0.3"]
    assert values(ask(site.client, "a.c.wild.com")) == ["10.201.0.2"]
    reply = ask(site.client, "example.com", "AAAA")
    assert (reply.rcode(), reply.answer) == (dns.rcode.NOERROR, [])
    assert values(ask(site.client, "headless")) == [site.client.ip, site.pod.ip]
    assert site.upstream.queries == []


def test_large_answers_are_cut_to_the_clients_size(grid, site):
    ips = add_endpoints(grid, grid.add_service("big", vips=[]), 300)
    grid.start()
    for options, count in [({}, 30), ({"use_edns": 0, "payload": 1232}, 75)]:
        reply = ask(site.client, "big", **options)
        assert reply.flags & dns.flags.TC
        assert len(set(values(reply)) & set(ips)) == count
    reply = ask(site.client, "big", tcp=True)
    assert (values(reply), reply.flags & dns.flags.TC) == (ips, 0)
    # dig goes over to TCP by itself.
    dig = site.client.run("dig", "-r", "+short", "+tries=1", "+time=20", f"@{SERVER_IP}", "big")
    assert sorted(dig.stdout.split()) == ips


@BOTH_TRANSPORTS
def test_other_questions_leave_from_the_pod(grid, site, tcp):
    grid.add_service("hidden", namespace="other", visibility="Namespace")
    site.upstream.add(WEB, "TXT", '"hello"')
    grid.start()
    assert values(ask(site.client, "OutSide.TEST", tcp=tcp)) == ["192.0.2.1"]
    assert values(ask(site.client, WEB, "TXT", tcp)) == ['"hello"']
    reply = ask(site.client, "hidden.other.svc.cluster.local", tcp=tcp)
    assert (reply.rcode(), reply.authority) == (dns.rcode.NXDOMAIN, [SOA])
    assert ask(site.client, r"web\.default.svc.cluster.local", tcp=tcp).answer == []
    # Only a marked socket gets past the pod's rules.
    assert [(query.ip, query.tcp) for query in site.upstream.queries] == [(site.client.ip, tcp)] * 4

    metrics = endpoints.Metrics(site.node)
    labels = {"request_protocol": "tcp" if tcp else "udp", "request_query_type": "a"}
    for name in ["requests_total", "upstream_request_duration_seconds_count"]:
        assert metrics.total(f"istio_dns_{name}", **labels) == 3
    assert metrics.total("istio_dns_upstream_requests_total") == 4
    assert metrics.total("istio_dns_upstream_failures_total") == 0


def test_forwarded_replies_keep_all_that_they_hold(grid, site):
    sent = []

    def respond(query):
        reply = site.upstream.reply_to(query)
        reply.question[0].name = reply.question[0].name.canonicalize()
        reply.flags |= dns.flags.AA | dns.flags.AD
        reply.authority.append(dns.rrset.from_text("test.", 7, "IN", "NS", "ns.test."))
        reply.additional.append(dns.rrset.from_text("ns.test.", 8, "IN", "A", "192.0.2.53"))
        reply.use_edns(0, options=query.message.options)
        reply.set_rcode(dns.rcode.REFUSED)
        sent.append(reply)
        return [reply]

    site.upstream.respond = respond
    grid.start()
    option = dns.edns.ECSOption("192.0.2.0", 24)
    reply = ask(site.client, "OUTSIDE.test", use_edns=0, options=[option])
    assert (reply.flags, reply.sections, reply.options) == (
        sent[0].flags,
        sent[0].sections,
        (option,),
    )


def test_a_forwarded_reply_that_is_too_large_is_cut(grid, site):
    ips = sorted(f"192.0.2.{number}" for number in range(100))
    site.upstream.add("many.test", "A", *ips)
    # This server pays no heed to the client's size.
    site.upstream.respond = lambda query: [
        site.upstream.reply_to(SimpleNamespace(message=query.message, tcp=True))
    ]
    grid.start()
    assert ask(site.client, "many.test").flags & dns.flags.TC
    assert values(ask(site.client, "many.test", use_edns=0, payload=4096)) == ips


def test_upstream_ids_and_ports_vary_and_stray_replies_are_ignored(grid, site):
    def respond(query):
        wrong_id, wrong_name = (dns.message.make_response(query.message) for _ in range(2))
        wrong_id.id ^= 1
        wrong_name.question = dns.message.make_query("other.test", "A").question
        return [b"", b"\xff" * 5, wrong_id, wrong_name, site.upstream.reply_to(query)]

    site.upstream.respond = respond
    grid.start()
    site.upstream.add("outside.test", "A", "192.0.2.1", ttl=0)
    for _ in range(20):
        assert values(ask(site.client, "outside.test", id=7)) == ["192.0.2.1"]
    assert len({query.message.id for query in site.upstream.queries}) > 15
    assert len({query.port for query in site.upstream.queries}) > 15


@BOTH_TRANSPORTS
def test_the_next_server_takes_over_from_a_dead_one(grid, site, tcp):
    silent, working = site.upstream, NameServer(grid.hub, SERVER_IPV6)
    silent.respond = lambda query: []
    working.records = silent.records
    resolv_conf(grid, site.node.ip, silent.ip, working.ip)  # the first one refuses
    grid.start(dnsTimeout="2s")
    for server in (site.node.ip, silent.ip):
        assert values(ask(site.client, "outside.test", tcp=tcp, server=server)) == ["192.0.2.1"]
        assert ask(site.client, "none.test", tcp=tcp, server=server).rcode() == dns.rcode.NXDOMAIN
        site.node.daemon.wait_for("name server failed", server=f"{server}:53")


def test_a_lost_datagram_is_sent_again(grid, site):
    upstream = site.upstream
    upstream.respond = lambda query: [upstream.reply_to(query)] if upstream.queries[1:] else []
    grid.start(dnsTimeout="20s")
    assert values(ask(site.client, "outside.test")) == ["192.0.2.1"]


@BOTH_TRANSPORTS
def test_silence_upstream_is_servfail(grid, site, tcp):
    site.upstream.respond = lambda query: []
    grid.start(dnsTimeout="100ms")
    assert ask(site.client, "outside.test", tcp=tcp).rcode() == dns.rcode.SERVFAIL
    assert endpoints.Metrics(site.node).total("istio_dns_upstream_failures_total") == 1


@BOTH_TRANSPORTS
def test_malformed_queries_get_the_protocols_errors(grid, site, tcp):
    grid.start(dnsFollowsPod=False)  # or the name server would get the update
    descriptors = site.node.daemon.descriptor_count()
    good = wire_of(WEB)
    update = dns.message.make_query(WEB, "SOA")
    update.set_opcode(dns.opcode.UPDATE)
    future = dns.message.make_query(WEB, "A", use_edns=0)
    future.ednsflags = 1 << 16  # version 1
    padded = dns.message.make_query(WEB, "A", options=[dns.edns.GenericOption(12, bytes(5000))])
    for wire, code in [
        (good[:-1], dns.rcode.FORMERR),
        (good[:12], dns.rcode.FORMERR),
        (good[:12] + b"\xc0\x0c\0\1\0\1", dns.rcode.FORMERR),
        (padded.to_wire(max_size=65535), dns.rcode.FORMERR),
        (update.to_wire(), dns.rcode.NOTIMP),
        (future.to_wire(), dns.rcode.BADVERS),
    ]:
        with send(site.client, wire, tcp) as connection:
            reply = receive(connection)
        assert (reply[:2], dns.message.from_wire(reply).rcode()) == (wire[:2], code)
    # Fragments and replies get no reply: over TCP they end the connection.
    for wire in [b"", good[:11], b"\0\0\x80" + good[3:]]:
        with send(site.client, wire, tcp) as connection:
            if tcp:
                apps.assert_ended(connection)
            else:
                connection.send(good)
                assert values(dns.message.from_wire(receive(connection))) == [site.web.ip]
    assert site.upstream.queries == []
    wait_until(lambda: site.node.daemon.descriptor_count() == descriptors, "sockets to close")


def test_a_connection_takes_many_queries_in_any_pieces(grid, site):
    grid.start()
    data = b"".join(framed(wire_of(name)) for name in ["outside.test", WEB] * 3)
    connection = site.client.connect(SERVER_IP, 53)
    for byte in data[:40]:
        connection.sendall(bytes([byte]))
    apps.send_and_finish(connection, data[40:])
    replies = [values(dns.message.from_wire(receive(connection))) for _ in range(6)]
    assert replies == [["192.0.2.1"], [site.web.ip]] * 3
    assert connection.recv(1) == b""


def test_stalled_connections_are_bounded_and_then_closed(grid, site):
    grid.start()
    descriptors = site.node.daemon.descriptor_count()
    stalled = [site.client.connect(SERVER_IP, 53) for _ in range(100)]
    stalled[-1].sendall(b"\x0f\xffpart")
    assert values(ask(site.client, WEB, tcp=True)) == [site.web.ip]
    assert site.node.daemon.descriptor_count() <= descriptors + 64
    for connection in stalled:
        apps.assert_ended(connection)


def test_waiting_queries_are_bounded_for_each_pod(grid, site):
    site.pod.capture("install", "--dns")
    upstream = site.upstream
    upstream.respond = lambda query: [upstream.reply_to(query)] if query.ip == site.pod.ip else []
    grid.start(dnsTimeout="60s")
    descriptors = site.node.daemon.descriptor_count()
    for batch in range(1, 9):
        for _ in range(32):
            send(site.client, wire_of("outside.test"))
        wait_until(lambda n=descriptors + 32 * batch: site.node.daemon.descriptor_count() == n)
    assert ask(site.client, "outside.test").rcode() == dns.rcode.SERVFAIL
    assert values(ask(site.client, WEB)) == [site.web.ip]
    assert values(ask(site.pod, "outside.test")) == ["192.0.2.1"]

    site.client.enrolled = False
    grid.reload()
    wait_until(lambda: site.node.daemon.descriptor_count() < descriptors, "the queries to end")


def test_a_query_waits_for_its_pods_record(grid, site, istio):
    record, site.client.record = site.client.record, None
    stranger = site.node.add_pod("stranger")
    stranger.capture("install", "--dns")
    stranger.record = None
    site.pod.capture("install", "--dns")
    environment = {"HBONED_RESOLV_CONF": grid.settings["resolvConf"], "HBONED_WORKLOAD_WAIT": "3s"}
    istio.start(ISTIO_META_DNS_CAPTURE="true", **environment)
    early, hopeless = send(site.client, wire_of(WEB)), send(stranger, wire_of(WEB))
    assert values(ask(site.pod, WEB)) == [site.web.ip]  # so the worker has read the others
    site.client.record = record
    istio.push()
    assert values(dns.message.from_wire(receive(early))) == [site.web.ip]
    assert dns.message.from_wire(receive(hopeless)).rcode() == dns.rcode.SERVFAIL


def test_a_dedicated_proxy_strips_the_search_domains_of_its_resolv_conf(grid, site, istio):
    grid.add_service("example", hostname="example.com", vips=["/10.201.0.1"])
    istio.launch(
        site.node,
        site.client,
        XDS_ADDRESS="",
        LOCAL_XDS=json.dumps({"workloads": istio.workloads, "services": grid.services}),
        PROXY_MODE="dedicated",
        PROXY_WORKLOAD_INFO="default/client/client",
        PACKET_MARK=1337,
        ISTIO_META_DNS_CAPTURE="true",
        HBONED_RESOLV_CONF=resolv_conf(grid, SERVER_IP, search=["corp.test."]),
    ).wait_ready()
    assert values(ask(site.client, "example.com.corp.test")) == ["10.201.0.1", "example.com."]
    assert values(ask(site.client, "outside.test")) == ["192.0.2.1"]


def test_socks5_resolves_as_the_pods_dns_would(grid, site):
    outsider = site.node.add_outsider("outsider")
    site.pod.serve(8080)
    outsider.serve(80)
    site.upstream.add("plain.test", "A", outsider.ip)
    site.upstream.add("long.test", "A", outsider.ip)

    def respond(query):
        reply = site.upstream.reply_to(query)
        if "long" in str(query.message.question[0].name) and not query.tcp:
            reply.answer.clear()
            reply.flags |= dns.flags.TC
        return [reply]

    site.upstream.respond = respond
    grid.start(socks5Enabled=True)
    for hostname in [b"web", WEB.upper().encode(), b"plain.test", b"long.test"]:
        code, connection = socks5_connect(site.client, hostname, 80)
        assert code == 0
        apps.assert_echoes(connection)
    assert [query.tcp for query in site.upstream.queries] == [False, False, True]
    assert {query.ip for query in site.upstream.queries} == {site.client.ip}
    for hostname in [b"missing.test", b"a..b", b"x" * 255]:
        assert socks5_connect(site.client, hostname, 80)[0] == 4
