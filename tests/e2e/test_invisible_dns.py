"""Real DNS clients observe the same with and without the proxy. See docs/transparency.md."""

import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import dns.message
import dns.opcode
import dns.rcode
import dns.rdatatype
import dns.rrset
import dns.tsigkeyring
import pytest
from testbed import apps
from testbed.name_server import SOA, NameServer, resolv_conf
from testbed.twice import directly_and_captured

FIRST, SECOND, THIRD = "10.255.0.53", "10.255.0.54", "fd00:255::53"
SUFFIX = "default.svc.cluster.local"
KEY = "c2VjcmV0IG9mIHRoZSB0ZXN0IGFsb25l"


@pytest.fixture(scope="session")
def lookups(tmp_path_factory):
    """The program of clients/lookup.c, for each C library."""
    folder = tmp_path_factory.mktemp("lookups")
    source = Path(__file__).parent / "clients/lookup.c"
    for library, compiler in [("glibc", "gcc"), ("musl", "musl-gcc")]:
        subprocess.run([compiler, source, "-o", folder / library], check=True)
    return folder


@pytest.fixture
def site(grid):
    """The node's own name server is on its loopback, and knows nothing."""
    (node,) = grid.add_nodes(1)
    pod = node.add_peer("client")
    servers = [NameServer(grid.hub, ip) for ip in (FIRST, SECOND, THIRD)]
    NameServer(node, "127.0.0.53")
    resolv_conf(grid, "127.0.0.53")
    for number, server in enumerate(servers):
        server.add("outside.test", "A", f"192.0.2.{number + 1}")

    def run(*command, servers=(FIRST, SECOND), **options):
        """With a resolv.conf of the pod's own."""
        path = grid.folder / "pod-resolv.conf"
        lines = [f"nameserver {ip}" for ip in servers] + [
            f"search {SUFFIX} test",
            "options ndots:5",
        ]
        path.write_text("\n".join(lines) + "\n")
        script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
        result = pod.run(
            "unshare", "--mount", "sh", "-c", script, path, *command, check=False, **options
        )
        return result.returncode, result.stdout, result.stderr

    def assert_alike(observe):
        direct, captured = directly_and_captured(grid, pod, observe, "--dns", dnsEnabled=True)
        assert captured == direct
        return direct

    return SimpleNamespace(node=node, pod=pod, servers=servers, run=run, assert_alike=assert_alike)


def dig(site, *words):
    """Without what differs from one run to the next: ids, TTLs and the time."""
    status, said, _ = site.run("dig", "-r", "+nocookie", "+nostats", "+nottlid", "+tries=1", *words)
    return status, re.sub(r"id: \d+", "", said)


def test_the_c_libraries(grid, site, lookups):
    first, second, _ = site.servers
    grid.add_service("alias", vips=[])
    unready = site.node.add_peer("unready", status="Unhealthy")
    grid.add_service("headless", [unready], vips=[])
    web = grid.add_service("web")
    first.add(f"web.{SUFFIX}", "A", web.ip)
    first.add(f"web.{SUFFIX}", "AAAA", web.ips[1])
    first.add("big.test", "A", *(f"192.0.2.{number}" for number in range(1, 41)))
    alias = dns.rrset.from_text(f"alias.{SUFFIX}.", 30, "IN", "CNAME", "outside.test.")

    def respond(query):
        reply = first.reply_to(query)
        question = query.message.question[0]
        if question.name == alias.name:
            reply.set_rcode(dns.rcode.NOERROR)
            reply.answer.append(alias)
            if question.rdtype == dns.rdatatype.A:
                reply.answer.append(
                    dns.rrset.from_text("outside.test.", 30, "IN", "A", "192.0.2.1")
                )
        return [reply]

    first.respond = respond

    def observe():
        return {
            (library, name): sorted(
                site.run(lookups / library, name, servers=[FIRST])[1].split("\n")
            )
            for library in ("glibc", "musl")
            for name in (
                "outside",
                "outside.test.",
                "none",
                "alias",
                "headless",
                f"web.{SUFFIX}.",
                "big",
            )
        }

    seen = site.assert_alike(observe)
    assert "192.0.2.1" in seen["glibc", "alias"] and "192.0.2.1" in seen["musl", "outside"]
    assert "Name or service not known" in seen["glibc", "headless"]
    assert second.queries == []


@pytest.mark.parametrize("library", ["glibc", "musl"])
@pytest.mark.parametrize("trouble", ["SERVFAIL", "REFUSED", "nothing listens"])
def test_the_second_server_answers_for_a_first_that_fails(site, lookups, library, trouble):
    first = FIRST
    if trouble == "nothing listens":
        first = site.node.ip
    else:
        site.servers[0].fail(dns.rcode.from_text(trouble))
    seen = site.assert_alike(
        lambda: site.run(lookups / library, "outside", servers=[first, SECOND])
    )
    assert "192.0.2.2" in seen[1]


def test_musl_takes_the_quicker_server(site, lookups):
    site.servers[0].delay(1.5)
    assert "192.0.2.2" in site.assert_alike(lambda: site.run(lookups / "musl", "outside.test."))[1]


def test_dig(grid, site):
    grid.add_service("headless", vips=[])
    site.servers[1].fail(dns.rcode.SERVFAIL, "broken.test")
    site.pod.ip_batch(["address add 10.1.9.9 dev eth0"])
    site.node.ip_batch([f"route add 10.1.9.9 dev {site.pod.link}"])
    questions = [
        ["outside.test"],
        ["OUTside.test", "AAAA"],
        ["a.broken.test"],
        [f"headless.{SUFFIX}"],
        ["outside.test", "+norecurse", "+cdflag", "+dnssec"],
        ["outside.test", "+noedns"],
        ["version.bind", "CH", "TXT"],
        ["-x", "192.0.2.1"],
    ]

    def observe():
        said = [
            dig(site, f"@{server.ip}", transport, *question)
            for server in site.servers
            for transport in ("+notcp", "+tcp")
            for question in questions
        ]
        for transport in ("+notcp", "+tcp"):
            dig(site, "-b", "10.1.9.9", f"@{FIRST}", transport, "test", "SOA")
        return said, [query.ip for query in site.servers[0].queries[-2:]]

    said, sources = site.assert_alike(observe)
    assert {status for status, _ in said} == {0}
    assert sources == ["10.1.9.9"] * 2


@pytest.mark.parametrize("flags", [[], ["-v"]], ids=["udp", "tcp"])
def test_a_signed_update_and_a_transfer(site, flags):
    server = site.servers[1]
    server.keyring = dns.tsigkeyring.from_text({"key": KEY})

    def respond(query):
        message = query.message
        if message.opcode() == dns.opcode.UPDATE:
            assert message.had_tsig
            for records in message.update:
                server.records[records.name, records.rdtype] = records
            return [dns.message.make_response(message)]
        if message.question[0].rdtype != dns.rdatatype.AXFR:
            return [server.reply_to(query)]
        replies = [dns.message.make_response(message) for _ in range(len(server.records) + 2)]
        for reply, records in zip(replies, [SOA, *server.records.values(), SOA]):
            reply.answer.append(records)
        return replies

    server.respond = respond

    def observe():
        server.add("new.test", "A", "192.0.2.7")
        script = f"server {SECOND}\nzone test\nupdate add new.test 60 A 192.0.2.8\nsend\n"
        return [
            dig(site, f"@{SECOND}", "+short", "new.test"),
            site.run("nsupdate", *flags, "-y", f"hmac-sha256:key:{KEY}", input=script),
            dig(site, f"@{SECOND}", "+short", "new.test"),
            dig(site, f"@{SECOND}", "+short", "-y", f"hmac-sha256:key:{KEY}", "new.test"),
            dig(site, f"@{SECOND}", "test", "AXFR"),
        ]

    seen = site.assert_alike(observe)
    assert seen[:4] == [(0, "192.0.2.7\n"), (0, "", ""), *[(0, "192.0.2.8\n")] * 2]
    assert "192.0.2.2" in seen[4][1]


def test_curl(site):
    outsider = site.node.add_outsider("outsider")

    def answer(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + connection.getpeername()[0].encode())
        apps.send_and_finish(connection, b"")
        apps.drain(connection)

    outsider.serve(80, answer)
    site.servers[0].add("site.test", "A", outsider.ipv4)
    site.servers[0].add("site.test", "AAAA", outsider.ipv6)
    written = " %{http_code} %{remote_ip} %{local_ip}"
    command = ["curl", "--disable", "--noproxy", "*", "-sS", "-w", written]
    seen = site.assert_alike(
        lambda: [
            site.run(*command, *words)
            for words in (
                ["-4", "site"],
                ["-6", "site"],
                ["--tcp-fastopen", "-4", "site"],
                ["none"],
            )
        ]
    )
    assert [status for status, *_ in seen] == [0, 0, 0, 6]
