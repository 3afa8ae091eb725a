"""The daemon as an HBONE client, against a server on Python's h2."""

import hashlib
import random
import re
import time

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from testbed import apps, hbone
from testbed.netns import host_port


def test_the_request_has_ztunnels_headers_in_its_order(grid, outbound):
    client, peer = outbound.client, outbound.peer
    client.record.update(
        clusterId="east",
        workloadName="cart",
        workloadType="cronjob",
        canonicalName="shop",
        canonicalRevision="v1",
        locality={"region": "r1", "zone": "z1", "subzone": ""},
    )
    service = grid.add_service("web", [peer])
    grid.reload()
    targets = [(peer.ipv4, 8080), (peer.ipv6, 8080), (service.ip, 80)]
    sockets = [apps.assert_echoes(client.connect(*target)) for target in targets]
    sources = [host_port(*each.getsockname()[:2]) for each in sockets]
    by_ip, by_ipv6, by_service = (stream.request for stream in outbound.server.requests)

    assert list(by_ip.items())[:4] == [
        (":method", "CONNECT"),
        (":authority", f"{peer.ip}:8080"),
        (
            "baggage",
            "k8s.cluster.name=east,k8s.namespace.name=default,k8s.cronjob.name=cart,"
            "service.name=shop,service.version=v1,cloud.region=r1,cloud.availability_zone=z1",
        ),
        ("forwarded", f'for="{sources[0]}"'),
    ]
    assert list(by_ip)[4:] == ["traceparent"]
    assert re.fullmatch("00-[0-9a-f]{32}-[0-9a-f]{16}-00", by_ip["traceparent"])
    assert by_ip["traceparent"] != by_service["traceparent"]
    assert by_ipv6[":authority"] == f"[{peer.ipv6}]:8080"
    assert by_ipv6["forwarded"] == f'for="{sources[1]}"'
    assert by_service[":authority"] == f"{peer.ip}:8080"
    assert by_service["forwarded"] == f'for="{sources[2]}";host={service["hostname"]}'

    tunnel = outbound.server.tunnels[0]
    assert tunnel.peer_identity == client.identity
    assert tunnel.alpn == "h2"
    assert tunnel.peer_settings[SettingCodes.ENABLE_PUSH] == 0
    assert tunnel.peer_settings[SettingCodes.HEADER_TABLE_SIZE] == 0
    assert outbound.server.listener.peers == [client.ipv4, client.ipv6]


def test_no_payload_is_sent_before_the_200(outbound):
    outbound.server.on_request = lambda stream: None
    connection = outbound.connect()
    apps.send_and_finish(connection, b"impatient")
    stream = outbound.server.request()
    stream.tunnel.sync()
    assert stream.tunnel.count(hbone.DATA) == 0
    stream.respond()
    assert apps.read_to_end(stream) == b"impatient"


@pytest.mark.settings(workers=1)
def test_any_status_but_2xx_ends_the_connection_and_no_body_leaks(outbound):
    def refuse(stream):
        with stream.tunnel.h2() as session:
            session.send_headers(stream.id, [(":status", stream.request[":authority"][-3:])])
            session.send_data(stream.id, b"an error page", end_stream=True)

    outbound.server.on_request = refuse
    for status in (302, 400, 401, 404, 503):
        apps.assert_turned_away(outbound.client, outbound.peer.ip, status)
        outbound.daemon.wait_for(scope="access", error=re.compile(str(status)))
    assert len(outbound.server.tunnels) == 1


@pytest.mark.parametrize("end_stream", [False, True])
def test_a_status_below_100_ends_only_its_flow(outbound, end_stream):
    def answer(stream):
        with stream.tunnel.h2() as session:
            session.send_headers(stream.id, [(":status", "006")], end_stream=end_stream)

    neighbour = apps.assert_echoes(outbound.connect())
    outbound.server.on_request = answer
    apps.assert_turned_away(outbound.client, outbound.peer.ip, 8080)
    apps.assert_echoes(neighbour)


@pytest.mark.settings(responseTimeout="500ms")
def test_a_connect_with_no_answer_times_out(outbound):
    outbound.server.on_request = lambda stream: None
    apps.assert_turned_away(outbound.client, outbound.peer.ip, 8080)
    outbound.server.on_request = hbone.accepting()
    apps.assert_echoes(outbound.connect())


@pytest.mark.parametrize("frame_size", [1 << 14, 1 << 20])
def test_bulk_with_small_and_large_frames(outbound, frame_size):
    outbound.server.settings = {
        SettingCodes.MAX_FRAME_SIZE: frame_size,
        SettingCodes.INITIAL_WINDOW_SIZE: frame_size * 4,
    }
    data = random.Random(1).randbytes(4 << 20)
    assert apps.exchange(outbound.connect(), data) == data


def test_server_first_and_half_close(outbound):
    outbound.server.on_request = hbone.accepting(apps.server_first)
    assert apps.read_exactly(outbound.connect(), len(apps.GREETING)) == apps.GREETING

    outbound.server.on_request = hbone.accepting(apps.sink)
    assert apps.exchange(outbound.connect(), b"question") == hashlib.sha256(b"question").digest()

    outbound.server.on_request = hbone.accepting(apps.saying("bye"))
    connection = outbound.connect()
    assert apps.read_to_end(connection) == b"bye"
    apps.send_and_finish(connection, b"one more thing")
    assert apps.read_to_end(outbound.server.request(2)) == b"one more thing"


def test_padded_data(outbound):
    data = random.Random(2).randbytes(500_000)
    outbound.server.on_request = hbone.accepting(lambda stream: stream.sendall(data, padding=200))
    assert apps.read_to_end(outbound.connect()) == data


@pytest.mark.parametrize("code", [ErrorCodes.NO_ERROR, ErrorCodes.CANCEL])
def test_rst_stream_after_end_stream_loses_no_byte(outbound, code):
    outbound.server.on_request = lambda stream: None
    connection = outbound.connect()
    stream = outbound.server.request()
    stream.respond()
    sent = hbone.fill(stream)
    stream.shutdown()
    stream.reset(code)
    stream.tunnel.sync()
    assert apps.read_to_end(connection) == sent


def test_resets_are_passed_on_in_both_directions(outbound):
    apps.abort(apps.assert_echoes(outbound.connect()))
    assert outbound.server.request(0).wait_reset() == ErrorCodes.CONNECT_ERROR
    assert not outbound.server.request(0).ended

    connection = apps.assert_echoes(outbound.connect())
    outbound.server.request(1).reset(ErrorCodes.CONNECT_ERROR)
    apps.assert_reset(connection)

    connection = apps.assert_echoes(outbound.connect())
    outbound.server.tunnels[0].close()
    apps.assert_reset(connection)


@pytest.mark.settings(workers=1)
def test_a_cancel_is_held_until_the_response(outbound):
    """ztunnel drops a tunnel after 21 resets of streams that it has not yet answered."""
    outbound.server.on_request = lambda stream: None
    connections = [outbound.connect() for _ in range(30)]
    tunnel = outbound.server.request(29).tunnel
    for connection in connections:
        apps.abort(connection)
    tunnel.sync()
    tunnel.sync()
    assert tunnel.count(hbone.RST_STREAM) == 0
    for stream in outbound.server.requests:
        stream.respond()
    tunnel.wait(lambda: tunnel.count(hbone.RST_STREAM) == 30, "the resets")


@pytest.mark.settings(logLevel="warn,app=info,access=off")
def test_aborted_flows_move_to_a_fresh_tunnel_before_envoys_reset_limit(outbound):
    lasting = apps.assert_echoes(outbound.connect())
    outbound.server.on_request = lambda stream: (stream.respond(), stream.sendall(b"x"))
    started = time.monotonic()
    for _ in range(24):
        for connection in [outbound.connect() for _ in range(50)]:
            assert connection.recv(1) == b"x"
            apps.abort(connection)
    resets = max(tunnel.count(hbone.RST_STREAM) for tunnel in outbound.server.tunnels)
    assert resets < 1000 + 33 * (time.monotonic() - started)
    apps.assert_echoes(lasting)
