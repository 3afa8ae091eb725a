"""The daemon as an HBONE server, against a client on Python's h2."""

import hashlib
import random
import re

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from testbed import apps, hbone
from testbed.netns import host_port
from testbed.waiting import wait_until


def test_connect_gets_200_with_baggage_and_bytes_flow_both_ways(grid, inbound):
    inbound.server.record.update(
        clusterId="east",
        workloadName="web",
        workloadType="deployment",
        canonicalName="shop",
        canonicalRevision="v2",
        locality={"region": "r1", "zone": "z1", "subzone": "s1"},
    )
    grid.reload()
    stream = inbound.tunnel.open(inbound.authority)
    assert stream.response == {
        ":status": "200",
        "baggage": "k8s.cluster.name=east,k8s.namespace.name=default,k8s.deployment.name=web,"
        "service.name=shop,service.version=v2,cloud.region=r1,cloud.availability_zone=z1",
    }
    data = random.Random(1).randbytes(3 << 20)
    assert apps.exchange(stream, data) == data
    assert inbound.app.peers == [inbound.peer.ip]
    assert inbound.tunnel.peer_identity == inbound.server.identity
    assert inbound.tunnel.alpn == "h2"


@pytest.mark.settings(responseBaggage=False)
def test_response_baggage_can_be_turned_off(inbound):
    assert inbound.tunnel.open(inbound.authority).response == {":status": "200"}


def test_refusals_have_their_status_and_leave_the_tunnel_up(inbound):
    ip, tunnel = inbound.server.ip, inbound.tunnel
    expected = {
        ip: 400,
        f"{ip}:": 400,
        f"{ip}:65536": 400,
        ":8080": 400,
        f"{inbound.peer.ip}:8080": 400,
        "127.0.0.1:8080": 400,
        f"{ip}:1": 503,
        f"{ip}:15001": 503,
        f"{ip}:15006": 503,
        f"{ip}:15008": 503,
        "unknown.default.svc.cluster.local:80": 503,
    }
    streams = {authority: tunnel.connect(authority) for authority in expected}
    assert {authority: stream.status for authority, stream in streams.items()} == expected
    get = [(":method", "GET"), (":scheme", "https"), (":path", "/"), (":authority", f"{ip}:8080")]
    assert tunnel.request(get).status == 400
    for stream in streams.values():
        assert apps.read_to_end(stream) == b""
        assert stream.wait_reset() == ErrorCodes.NO_ERROR
    assert inbound.app.peers == []
    apps.assert_echoes(tunnel.open(inbound.authority))


def test_a_denied_connect_gets_401_and_the_application_is_not_dialled(grid, inbound):
    grid.add_policy("friends", "Allow", [[[{"namespaces": [{"Exact": "friends"}]}]]])
    grid.reload()
    assert inbound.tunnel.connect(inbound.authority).status == 401
    friend = grid.ca.issue("spiffe://cluster.local/ns/friends/sa/any")
    apps.assert_echoes(hbone.dial(inbound.peer, inbound.server, friend).open(inbound.authority))
    assert len(inbound.app.peers) == 1


def test_a_hostname_authority_reaches_the_target_port(grid, inbound):
    service = grid.add_service("web", [inbound.server], ports={"80": 8080, "81": 15008})
    grid.reload()
    apps.assert_echoes(inbound.tunnel.open(f"{service['hostname']}:80"))
    for port in (81, 8080):
        assert inbound.tunnel.connect(f"{service['hostname']}:{port}").status == 503


def test_an_ipv6_authority(inbound):
    tunnel = hbone.dial(inbound.peer, inbound.server, ip=inbound.server.ipv6)
    apps.assert_echoes(tunnel.open(host_port(inbound.server.ipv6, 8080)))
    assert inbound.app.peers == [inbound.peer.ipv6]


def test_the_forwarded_header_cannot_choose_the_source_address(inbound):
    stream = inbound.tunnel.open(inbound.authority, [("forwarded", 'for="10.9.9.9:1234"')])
    apps.assert_echoes(stream)
    assert inbound.app.peers == [inbound.peer.ip]


def test_baggage_from_another_network_is_merged_over_headers(inbound):
    headers = [
        ("x-forwarded-network", "far"),
        ("baggage", "k8s.cluster.name=old,k8s.namespace.name=,unknown=1"),
        ("baggage", "k8s.cluster.name=west"),
    ]
    assert apps.exchange(inbound.tunnel.open(inbound.authority, headers), b"x") == b"x"
    line = inbound.daemon.wait_for("connection complete")
    assert line["src.cluster"] == "west"
    assert line.get("src.namespace") != ""


def test_half_close_in_each_direction(inbound):
    inbound.server.serve(8081, apps.sink)
    stream = inbound.tunnel.open(f"{inbound.server.ip}:8081")
    assert apps.exchange(stream, b"question") == hashlib.sha256(b"question").digest()

    listener = inbound.server.listen(8082)
    stream = inbound.tunnel.open(f"{inbound.server.ip}:8082")
    with apps.accept(listener) as application:
        apps.send_and_finish(application, b"my last word")
        assert apps.read_to_end(stream) == b"my last word"
        apps.send_and_finish(stream, b"and mine")
        assert apps.read_to_end(application) == b"and mine"


def test_padded_and_empty_data_frames(inbound):
    stream = inbound.tunnel.open(inbound.authority)
    dice = random.Random(2)
    # Far more padding than any window, so the test stalls unless its credit comes back.
    parts = [dice.randbytes(dice.choice([1, 2, 100, 20000])) for _ in range(60)] + [b"x"] * 1500
    reading = apps.in_background(apps.read_to_end, stream)
    for part in parts:
        stream.sendall(part, padding=255 if part == b"x" else dice.choice([None, 0, 1, 255]))
    with inbound.tunnel.h2() as session:
        session.send_data(stream.id, b"")
    inbound.tunnel.wait(lambda: stream.window > 10, "credit")
    with inbound.tunnel.h2() as session:
        session.send_data(stream.id, b"", end_stream=True, pad_length=7)
    assert reading.result(30) == b"".join(parts)


def test_frames_may_be_cut_anywhere_by_records(inbound):
    tunnel = inbound.tunnel
    with tunnel.h2() as session:
        stream = tunnel.connect_unsent(inbound.authority, [("x-long", "~" * 20000)])
        request = session.data_to_send()
        for start in range(0, len(request), 7):
            tunnel.send_plaintext(request[start : start + 7])
    assert stream.status == 200
    with tunnel.h2() as session:
        session.send_data(stream.id, b"plain, ")
        session.send_data(stream.id, b"padded", pad_length=3, end_stream=True)
        for byte in session.data_to_send():
            tunnel.send_plaintext(bytes([byte]))
    assert apps.read_to_end(stream) == b"plain, padded"


def test_data_sent_before_the_200_is_delivered(inbound):
    with inbound.tunnel.h2() as session:
        stream = inbound.tunnel.connect_unsent(inbound.authority)
        session.send_data(stream.id, b"early", end_stream=True)
    assert stream.status == 200
    assert apps.read_to_end(stream) == b"early"


@pytest.mark.parametrize("code", [ErrorCodes.NO_ERROR, ErrorCodes.CANCEL])
def test_rst_stream_after_end_stream_loses_no_byte(inbound, code):
    listener = inbound.server.listen(8081)
    stream = inbound.tunnel.open(f"{inbound.server.ip}:8081")
    sent = hbone.fill(stream)
    stream.shutdown()
    stream.reset(code)
    inbound.tunnel.sync()
    with apps.accept(listener) as application:
        assert apps.read_to_end(application) == sent


def test_resets_are_passed_on_in_both_directions(inbound):
    listener = inbound.server.listen(8081)
    for end in (lambda s: s.reset(ErrorCodes.CONNECT_ERROR), lambda s: s.tunnel.close()):
        stream = hbone.dial(inbound.peer, inbound.server).open(f"{inbound.server.ip}:8081")
        with apps.accept(listener) as application:
            end(stream)
            apps.assert_reset(application)

    stream = inbound.tunnel.open(f"{inbound.server.ip}:8081")
    apps.abort(apps.accept(listener))
    assert stream.wait_reset() == ErrorCodes.CONNECT_ERROR
    assert not stream.ended


def test_resets_of_answered_streams_are_not_rationed(inbound):
    tunnel, listener = inbound.tunnel, inbound.server.listen(8081)
    lasting = tunnel.open(inbound.authority)
    for _ in range(30):
        for stream in [tunnel.connect(f"{inbound.server.ip}:8081") for _ in range(50)]:
            assert stream.status == 200
            stream.reset(ErrorCodes.INTERNAL_ERROR)
            apps.accept(listener).close()
    apps.assert_echoes(lasting)
    assert tunnel.goaways == []


def test_a_small_window_is_obeyed_also_when_settings_shrink_it(inbound):
    """h2 raises, and so ends the tunnel, if one byte more comes than it has allowed."""
    settings = {SettingCodes.INITIAL_WINDOW_SIZE: 1000}
    tunnel = hbone.dial(inbound.peer, inbound.server, settings=settings)
    stream = tunnel.open(inbound.authority)
    data = random.Random(3).randbytes(30000)
    stream.sendall(data)
    tunnel.wait(lambda: len(stream.unread) == 1000, "a full window")
    with tunnel.h2() as session:
        session.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 100})
    tunnel.sync()
    assert apps.read_exactly(stream, len(data)) == data


def test_stalled_streams_do_not_starve_the_tunnel(inbound):
    inbound.server.listen(8081)
    for _ in range(3):
        hbone.fill(inbound.tunnel.open(f"{inbound.server.ip}:8081"))
    data = random.Random(4).randbytes(1 << 20)
    assert apps.exchange(inbound.tunnel.open(inbound.authority), data) == data


@pytest.mark.settings(maxInboundStreams=3)
def test_settings_allow_a_hand_over_and_state_the_stream_limit(inbound):
    inbound.tunnel.sync()
    assert inbound.tunnel.peer_settings[SettingCodes.HEADER_TABLE_SIZE] == 0
    assert inbound.tunnel.peer_settings[SettingCodes.MAX_CONCURRENT_STREAMS] == 3


def test_a_client_may_fill_its_header_table_until_it_has_our_settings(inbound):
    headers = [("baggage", "k8s.namespace.name=default")]
    tunnel = hbone.dial(inbound.peer, inbound.server, early=[(inbound.authority, headers)] * 3)
    assert [stream.status for stream in tunnel.streams.values()] == [200] * 3
    apps.assert_echoes(tunnel.open(inbound.authority, headers))


@pytest.mark.settings(pingInterval="100ms", pingTimeout="1s")
def test_a_client_that_stops_answering_pings_loses_its_tunnel(inbound):
    tunnel = inbound.tunnel
    tunnel.open(inbound.authority)
    tunnel.wait(lambda: tunnel.count(hbone.PING) >= 3, "pings")
    tunnel.answers_pings = False
    tunnel.wait_closed()
    inbound.daemon.wait_for("tunnel closed", role="server", cause=re.compile("(?i)ping"))
    wait_until(lambda: inbound.app.open_count == 0, "the application's socket to close")


@pytest.mark.settings(handshakeTimeout="1s")
def test_a_silent_client_is_dropped_before_and_after_tls(grid, inbound):
    silent = inbound.peer.connect(inbound.server.ip, hbone.PORT)
    context = grid.ca.tls_context(inbound.peer.credential)
    with context.wrap_socket(inbound.peer.connect(inbound.server.ip, hbone.PORT)) as no_preface:
        apps.drain(no_preface)
    apps.assert_ended(silent)
    apps.assert_echoes(inbound.tunnel.open(inbound.authority))
