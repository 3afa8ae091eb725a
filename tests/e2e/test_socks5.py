"""The SOCKS5 listener, with IP targets."""

import contextlib
import ipaddress
import random
import struct

import pytest
from testbed import apps, hbone
from testbed.waiting import wait_until

PORT = 15080
GREETING, NO_AUTHENTICATION = b"\x05\x02\x02\x00", b"\x05\x00"
SUCCESS = b"\x05\x00\x00\x01" + bytes(6)
CONNECT, BIND, UDP_ASSOCIATE = 1, 2, 3

pytestmark = pytest.mark.settings(socks5Enabled=True)


def request(ip, port, command=CONNECT):
    address = ipaddress.ip_address(ip)
    kind = 1 if address.version == 4 else 4
    return bytes([5, command, 0, kind]) + address.packed + struct.pack("!H", port)


def greeted(pod):
    connection = pod.connect("127.0.0.1", PORT)
    connection.sendall(GREETING)
    assert apps.read_exactly(connection, 2) == NO_AUTHENTICATION
    return connection


def test_connect_is_routed_like_captured_traffic(grid, outbound):
    peer = outbound.peer
    service = grid.add_service("web", [peer])
    grid.reload()
    for target in [(peer.ipv4, 8080), (peer.ipv6, 8080), (service.ip, 80)]:
        connection = greeted(outbound.client)
        connection.sendall(request(*target))
        assert apps.read_exactly(connection, 10) == SUCCESS
        assert apps.exchange(connection, b"payload") == b"payload"
    authorities = [stream.request[":authority"] for stream in outbound.server.requests]
    assert authorities == [f"{peer.ipv4}:8080", f"[{peer.ipv6}]:8080", f"{peer.ipv4}:8080"]


def test_messages_may_come_all_at_once_or_byte_by_byte(outbound):
    everything = GREETING + request(outbound.peer.ip, 8080) + b"payload"
    for parts in ([everything], [bytes([byte]) for byte in everything]):
        connection = outbound.client.connect("127.0.0.1", PORT)
        for part in parts:
            connection.sendall(part)
        assert apps.exchange(connection, b"") == NO_AUTHENTICATION + SUCCESS + b"payload"


def test_curl_can_use_it(pair):
    def web(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nhello")

    pair.server.serve(80, web)
    command = ["curl", "-sS", "--noproxy", "", "--socks5", f"127.0.0.1:{PORT}", pair.server.ip]
    assert pair.client.run(*command).stdout == "hello"


def test_refusals_have_their_reply_codes(outbound):
    for message in [
        request(outbound.peer.ip, 8080, BIND),
        request(outbound.peer.ip, 8080, UDP_ASSOCIATE),
    ]:
        connection = greeted(outbound.client)
        connection.sendall(message)
        assert apps.read_exactly(connection, 10)[:2] == b"\x05\x07"
        apps.assert_ended(connection)

    password_only = outbound.client.connect("127.0.0.1", PORT)
    password_only.sendall(b"\x05\x01\x02")
    assert apps.read_exactly(password_only, 2) == b"\x05\xff"
    assert outbound.server.requests == []


def test_success_is_not_reported_for_a_target_that_cannot_be_reached(outbound):
    outbound.server.on_request = lambda stream: stream.respond(503)
    for target in [(outbound.peer.ip, 8080), ("127.0.0.1", PORT), ("127.0.0.1", 15001)]:
        connection = greeted(outbound.client)
        connection.sendall(request(*target))
        assert apps.read_exactly(connection, 10)[1] != 0
        apps.assert_ended(connection)


def test_it_is_not_open_to_other_hosts(outbound):
    apps.assert_turned_away(outbound.peer, outbound.client.ip, PORT)
    tunnel = hbone.dial(outbound.peer, outbound.client)
    assert tunnel.connect(f"{outbound.client.ip}:{PORT}").status == 503


@pytest.mark.settings(socks5Enabled=False)
def test_it_can_be_off(outbound):
    with pytest.raises(ConnectionRefusedError):
        outbound.client.connect("127.0.0.1", PORT)


def test_truncated_and_garbled_messages_leak_nothing(outbound):
    dice, valid = random.Random(1), GREETING + request(outbound.peer.ip, 8080)
    before = outbound.daemon.descriptor_count()
    samples = [valid[:length] for length in range(len(valid))]
    samples += [valid[: dice.randrange(7)] + dice.randbytes(dice.randrange(600)) for _ in range(60)]
    for sample in samples:
        with outbound.client.connect("127.0.0.1", PORT) as connection:
            with contextlib.suppress(OSError):
                apps.send_and_finish(connection, sample)
            apps.drain(connection)
    wait_until(lambda: outbound.daemon.descriptor_count() <= before, "descriptors to be closed")
    assert outbound.server.requests == []


def test_a_policy_sees_the_pod_in_the_family_of_the_target(grid):
    (node,) = grid.add_nodes(1)
    client, web = node.add_pod("client"), node.add_pod("web", families=(6,))
    web.serve(8080)
    service = grid.add_service("web", [web])
    grid.add_policy("no-ipv4", "Deny", [[[{"sourceIps": [client.ipv4]}]]])
    grid.start()
    for vip, reply in zip(service.ips, [b"\x05\x02", b"\x05\x00"]):
        connection = greeted(client)
        connection.sendall(request(vip, 80))
        assert apps.read_exactly(connection, 2) == reply
