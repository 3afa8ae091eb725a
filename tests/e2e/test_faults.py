"""Allocations and system calls fail in turn, or all at once.

The work at hand succeeds or fails cleanly, a bystander's flow goes on, the descriptors come back,
and LeakSanitizer has the last word when the daemon exits.
"""

import contextlib
import errno
import http.client
import itertools
import random
import resource
import signal
import socket
import struct
from pathlib import Path
from types import SimpleNamespace

import dns.message
import dns.rcode
import pytest
from h2.errors import ErrorCodes
from testbed import apps, endpoints, faults, hbone
from testbed.faults import KINDS, LIBRARY, OWN, SYSTEM
from testbed.name_server import NameServer, resolv_conf
from testbed.waiting import wait_until

PAYLOAD = random.Random(0).randbytes(100_000)
RESERVE_USED = "hboned_memory_reserve_used_bytes"

pytestmark = pytest.mark.settings(poolIdleTimeout="1ms", logLevel="info", **endpoints.SETTINGS)
every_kind = pytest.mark.parametrize("kind", KINDS)
# Failures then reach the code that the reserve would shield.
without_reserve = pytest.mark.settings(memoryReserve=0)


@pytest.fixture
def rig(grid):
    """One daemon, which holds both ends of every tunnel, and a `standing` flow of `bystander`."""
    (node,) = grid.add_nodes(1)
    client, server, bystander = map(node.add_pod, ["client", "server", "bystander"])
    outsider, peer = node.add_outsider("outsider"), node.add_peer("peer")
    server.serve(8080)
    outsider.serve(8080)
    service = grid.add_service("web", [server])
    if grid.settings.get("dnsEnabled"):
        client.capture("install", "--dns")
        NameServer(grid.hub, "10.255.0.53").add("outside.test", "A", "192.0.2.1")
        resolv_conf(grid, "10.255.0.53")
    plan, variables = faults.prepare(grid)
    node.start(env=variables)
    return SimpleNamespace(
        plan=plan,
        node=node,
        client=client,
        server=server,
        bystander=bystander,
        outsider=outsider,
        peer=peer,
        service=service,
        standing=apps.assert_echoes(bystander.connect(server.ip, 8080)),
    )


def fail_each_in_turn(rig, kind, work):
    daemon = rig.node.daemon
    descriptors = daemon.descriptor_count()

    def work_and_settle():
        succeeded = work()
        wait_until(lambda: daemon.descriptor_count() == descriptors, "descriptors to be freed")
        return succeeded

    rig.plan.fail_each_in_turn(kind, work_and_settle, lambda: apps.assert_echoes(rig.standing))


def echoes(source, ip, port, request=b"", answer=b""):
    """A flow that fails must do so with a reset, and never after a wrong byte."""
    reply, expected = b"", answer + PAYLOAD
    # Writing and reading on one thread, so that a write cannot take the reset from a read.
    with contextlib.suppress(ConnectionError), source.connect(ip, port) as connection:
        connection.sendall(request + PAYLOAD)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
        while chunk := connection.recv(len(PAYLOAD)):
            reply += chunk
        if answer and is_socks5_refusal(reply):
            return False
        assert reply == expected, f"EOF after {len(reply)} bytes"
    assert expected.startswith(reply) or (answer and is_socks5_refusal(reply))
    return reply == expected


def is_socks5_refusal(reply):
    return reply == b"\5\xff" or (len(reply) == 12 and reply[:3] == b"\5\0\5" and reply[3] != 0)


@without_reserve
@every_kind
def test_a_flow_through_a_new_tunnel(rig, kind):
    maps = Path(f"/proc/{rig.node.daemon.pid}/maps").read_text()
    if kind == LIBRARY and "libcrypto" not in maps:
        pytest.skip("with no reserve, a current BoringSSL crashes in its parser of names")
    rig.plan.error = errno.EIO  # unlike ENOMEM, a tunnel does not try again after it
    fail_each_in_turn(rig, kind, lambda: echoes(rig.client, rig.service.ip, 80))


@pytest.mark.parametrize("kind", [OWN, SYSTEM])
@pytest.mark.settings(poolIdleTimeout="30ms")
def test_a_failure_leaves_no_broken_tunnel_in_the_pool(rig, kind):
    daemon = rig.node.daemon
    descriptors = daemon.descriptor_count()

    def check():
        assert echoes(rig.client, rig.server.ip, 8080)
        wait_until(lambda: daemon.descriptor_count() == descriptors, "the tunnel to be evicted")

    rig.plan.fail_each_in_turn(kind, lambda: echoes(rig.client, rig.server.ip, 8080), check)


@pytest.mark.parametrize("kind", [OWN, SYSTEM])
@pytest.mark.parametrize("ending", ["FIN", "reset", "refusal"])
@pytest.mark.settings(workers=1)
def test_a_flow_beside_another_on_its_tunnel(rig, kind, ending):
    """nghttp2 allocates through the daemon, so its allocations count as our own."""

    def aborts():
        with contextlib.suppress(ConnectionError):
            apps.abort(apps.assert_echoes(rig.bystander.connect(rig.server.ip, 8080)))
            return True

    work = {
        "FIN": lambda: echoes(rig.bystander, rig.server.ip, 8080),
        "reset": aborts,
        "refusal": lambda: not echoes(rig.bystander, rig.server.ip, 81),
    }[ending]
    fail_each_in_turn(rig, kind, work)
    assert endpoints.Metrics(rig.node).total("hboned_pool_dials_total") == 1
    apps.assert_echoes(rig.standing)


@pytest.mark.parametrize("kind", [OWN, SYSTEM])
def test_plaintext_flows(rig, kind):
    def work():
        leaving = echoes(rig.client, rig.outsider.ip, 8080)
        return echoes(rig.outsider, rig.server.ip, 8080) and leaving

    fail_each_in_turn(rig, kind, work)


@pytest.mark.parametrize("kind", [OWN, SYSTEM])
@pytest.mark.settings(socks5Enabled=True, workers=1)
def test_socks5_flows(rig, kind):
    request = b"\5\1\0" + b"\5\1\0\1" + socket.inet_aton(rig.server.ipv4) + struct.pack("!H", 8080)
    answer = b"\5\0" + b"\5\0\0\1" + bytes(6)
    fail_each_in_turn(rig, kind, lambda: echoes(rig.bystander, "127.0.0.1", 15080, request, answer))


@pytest.mark.parametrize("kind", [OWN, SYSTEM])
@pytest.mark.parametrize("transport", [socket.SOCK_DGRAM, socket.SOCK_STREAM], ids=["udp", "tcp"])
@pytest.mark.settings(dnsEnabled=True, dnsTimeout="300ms")
def test_dns_queries(rig, kind, transport):
    def resolves(name, ip):
        query = dns.message.make_query(name, "A")
        over_tcp = transport == socket.SOCK_STREAM
        connection = rig.client.socket(socket.AF_INET, transport)
        with contextlib.suppress(ConnectionError if over_tcp else TimeoutError), connection:
            if not over_tcp:  # a datagram may be dropped, but a connection must not hang
                connection.settimeout(0.5)
            connection.connect(("10.255.0.53", 53))
            wire = query.to_wire()
            connection.sendall(struct.pack("!H", len(wire)) * over_tcp + wire)
            if wire := connection.recv(512)[2 * over_tcp :]:
                reply = dns.message.from_wire(wire)
                assert reply.rcode() == dns.rcode.SERVFAIL or reply.answer[0][0].address == ip
                return bool(reply.answer)
        return False

    def resolves_both():
        forwarded = resolves("outside.test", "192.0.2.1")
        return resolves(rig.service["hostname"], rig.service.ip) and forwarded

    def has_failed():
        return rig.plan.countdowns[KINDS.index(kind)] <= 0

    # On a busy machine the short deadlines can pass with nothing failing.
    fail_each_in_turn(rig, kind, lambda: wait_until(lambda: resolves_both() or has_failed()))
    wait_until(resolves_both, "answers")


@without_reserve
@every_kind
def test_admin_requests(rig, kind):
    def succeeds(port, path):
        with contextlib.suppress(ConnectionError, http.client.HTTPException):
            return endpoints.fetch(rig.node, port, path).status == 200
        return False

    pages = [(endpoints.ADMIN, "/config_dump"), (endpoints.STATS, "/metrics")]
    fail_each_in_turn(rig, kind, lambda: sum(succeeds(*page) for page in pages) == len(pages))


@pytest.mark.parametrize("kind", [OWN, LIBRARY])
def test_reloads(rig, kind):
    labels = itertools.count()

    def work():
        rig.server.record["canonicalRevision"] = f"v{next(labels)}"
        return rig.node.daemon.reload(rig.node.config())["level"] == "info"

    fail_each_in_turn(rig, kind, work)


@pytest.mark.settings(workers=1)
def test_flows_run_on_while_every_allocation_fails(rig):
    tunnel = hbone.dial(rig.peer, rig.server)
    authority = f"{rig.server.ip}:8080"
    stream = apps.assert_echoes(tunnel.open(authority))
    endpoints.wait_for_total(rig.node, "hboned_buffered_bytes", 0)  # no blocks are left in stock
    with rig.plan.drought(OWN, LIBRARY):
        for _ in range(100):  # enough for window updates
            apps.assert_echoes(rig.standing, PAYLOAD[:2000])
            apps.assert_echoes(stream, PAYLOAD[:2000])
        for source in [rig.client, rig.bystander, rig.outsider]:
            assert not echoes(source, rig.server.ip, 8080)
        # Headers of more than one record are held until they are whole.
        refused = tunnel.connect(authority, [("padding", PAYLOAD[:15_000].hex())])
        assert refused.wait_reset() == ErrorCodes.REFUSED_STREAM
        tunnel.sync()
        assert apps.exchange(stream, b"last") == b"last"
        apps.assert_echoes(rig.standing)
    assert echoes(rig.client, rig.server.ip, 8080)
    apps.assert_echoes(tunnel.open(authority))


@pytest.mark.settings(workers=1)
def test_an_event_loop_grows_while_every_allocation_fails(rig):
    """libev keeps a turn's events in an array, which so many have never filled."""
    flows = [apps.assert_echoes(rig.bystander.connect(rig.server.ip, 8080)) for _ in range(90)]
    rig.node.daemon.signal(signal.SIGSTOP)
    for flow in flows:
        flow.sendall(b"all at once")
    with rig.plan.drought(OWN, LIBRARY):
        rig.node.daemon.signal(signal.SIGCONT)
        for flow in flows:
            assert apps.read_exactly(flow, 11) == b"all at once"


def test_what_is_taken_from_the_reserve_is_counted_and_comes_back(rig):
    tunnel = hbone.dial(rig.peer, rig.server)
    tunnel.sync()
    with rig.plan.drought(OWN):
        tunnel.send_plaintext(hbone.frame(hbone.HEADERS, 0, 1, b"a block with no end"))
        wait_until(lambda: rig.plan.failed.startswith(b"realloc"), "the block to be held")
    assert endpoints.Metrics(rig.node).total(RESERVE_USED) > 0
    tunnel.close()
    endpoints.wait_for_total(rig.node, RESERVE_USED, 0)


@pytest.mark.slow
def test_flows_outlast_a_real_lack_of_memory(pair):
    """The kernel refuses the heap more pages, while readers that never read ask for them."""
    daemon = pair.n1.daemon
    if daemon.has_sanitizer():
        pytest.skip("a sanitizer aborts when the kernel refuses it memory")
    pair.server.serve(8081, lambda connection: connection.sendall(bytes(4 << 20)))
    standing = apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
    limits = resource.prlimit(daemon.carrier_pid, resource.RLIMIT_DATA)
    resource.prlimit(daemon.carrier_pid, resource.RLIMIT_DATA, (1, limits[1]))
    greedy = []
    for _ in range(300):
        with contextlib.suppress(ConnectionError):
            greedy.append(pair.client.connect(pair.server.ip, 8081))
        apps.assert_echoes(standing, PAYLOAD[:2000])
    resource.prlimit(daemon.carrier_pid, resource.RLIMIT_DATA, limits)
    daemon.wait_for(error="out of memory")
    apps.assert_echoes(pair.client.connect(pair.server.ip, 8080), PAYLOAD)
    apps.assert_echoes(standing)


def test_relaying_takes_no_lock_and_allocates_nothing(rig):
    def cost_of(work, times):
        """Countdowns that start at zero fail nothing, and count the calls."""
        rig.plan.countdowns[:] = [0] * len(KINDS)
        rig.plan.locks = 0
        for _ in range(times):
            work()
        return -sum(rig.plan.countdowns[:2]), rig.plan.locks

    def relay():
        apps.assert_echoes(rig.standing, PAYLOAD[:40_000])

    cost_of(relay, 20)  # the worker fills its stock of blocks
    # Not zero: timers run meanwhile, and one of them gives that stock back.
    assert max(cost_of(relay, 1000)) < 100
    assert min(cost_of(lambda: echoes(rig.client, rig.server.ip, 8080), 5)) >= 5
