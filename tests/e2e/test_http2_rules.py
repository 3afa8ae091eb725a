"""RFC 9113's rules for CONNECT, and the end of a TLS session, in both of the daemon's roles."""

import struct
from types import SimpleNamespace

import pytest
from h2.errors import ErrorCodes
from testbed import apps, hbone


@pytest.fixture(params=["inbound", "outbound"])
def role(request):
    """`open()` gives an application's socket and its Stream. `lasting` shares their tunnel."""
    rig = request.getfixturevalue(request.param)
    if request.param == "inbound":
        listener = rig.server.listen(8081)

        def open_flow():
            stream = rig.tunnel.open(f"{rig.server.ip}:8081")
            return rig.server.own(apps.accept(listener)), stream
    else:
        rig.server.on_request = hbone.Stream.respond

        def open_flow():
            number = len(rig.server.requests)
            application = rig.connect()
            application.sendall(b"x")
            stream = rig.server.request(number)
            assert stream.recv(1) == b"x"
            return application, stream

    application, stream = open_flow()

    def assert_others_go_on():
        stream.sendall(b"still here")
        assert apps.read_exactly(application, 10) == b"still here"
        assert stream.tunnel.goaways == []

    return SimpleNamespace(
        open=open_flow, tunnel=stream.tunnel, assert_others_go_on=assert_others_go_on
    )


pytestmark = pytest.mark.settings(workers=1)


@pytest.mark.parametrize("half_closed", [False, True])
def test_trailers_reach_the_application_as_a_reset(role, half_closed):
    application, stream = role.open()
    if half_closed:
        apps.send_and_finish(application, b"")
        assert apps.read_to_end(stream) == b""
    stream.sendall(b"half a reply")
    with role.tunnel.h2() as session:
        session.send_headers(stream.id, [("grpc-status", "13")], end_stream=True)
    apps.assert_reset(application)
    assert half_closed or stream.wait_reset() == ErrorCodes.PROTOCOL_ERROR
    role.assert_others_go_on()


@pytest.mark.settings(maxInboundStreams=3)
def test_a_stream_above_the_limit_is_refused_alone(inbound):
    tunnel = inbound.tunnel
    streams = [tunnel.open(inbound.authority) for _ in range(3)]
    with tunnel.h2() as session:
        session.remote_settings.max_concurrent_streams = 100
        session.remote_settings.acknowledge()
    assert tunnel.connect(inbound.authority).wait_reset() == ErrorCodes.REFUSED_STREAM
    for stream in streams:
        apps.assert_echoes(stream)
    assert apps.exchange(streams[0], b"bye") == b"bye"
    apps.assert_echoes(tunnel.open(inbound.authority))
    assert len(inbound.app.peers) == 4


def priority(stream_id, parent=0, tail=b"\x10"):
    return hbone.frame(hbone.PRIORITY, 0, stream_id, struct.pack("!I", parent) + tail)


def test_a_malformed_priority_frame_resets_its_stream(role):
    cases = [
        (lambda number: priority(number, tail=b""), ErrorCodes.FRAME_SIZE_ERROR),
        (lambda number: priority(number, tail=b"\x10\x00"), ErrorCodes.FRAME_SIZE_ERROR),
        (lambda number: priority(number, parent=number), ErrorCodes.PROTOCOL_ERROR),
    ]
    for make, code in cases:
        application, stream = role.open()
        role.tunnel.send_plaintext(priority(stream.id) + priority(1001))
        role.tunnel.sync()
        assert stream.reset_code is None
        role.tunnel.send_plaintext(make(stream.id))
        assert stream.wait_reset() == code
        apps.assert_reset(application)
    role.assert_others_go_on()


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (priority(0, parent=1), ErrorCodes.PROTOCOL_ERROR),
        (priority(1001, tail=b""), ErrorCodes.FRAME_SIZE_ERROR),
    ],
    ids=["stream 0", "idle stream"],
)
def test_a_malformed_priority_frame_with_no_stream_ends_the_tunnel(role, bad, code):
    role.tunnel.send_plaintext(bad)
    role.tunnel.wait_closed()
    assert role.tunnel.goaways[-1].code == code


BAD_VALUES = ["a\0b", "a\rb", "a\nb", " a", "a ", "\ta"]


def test_a_request_with_a_malformed_field_is_reset(inbound):
    for field in [*(("baggage", value) for value in BAD_VALUES), ("a b", "c")]:
        stream = inbound.tunnel.connect(inbound.authority, [field])
        assert stream.wait_reset() == ErrorCodes.PROTOCOL_ERROR, field
    assert inbound.app.peers == []
    apps.assert_echoes(inbound.tunnel.open(inbound.authority, [("baggage", "a b\t\xe9")]))


def test_a_response_with_a_malformed_field_ends_its_flow(outbound):
    lasting = apps.assert_echoes(outbound.connect())
    for value in BAD_VALUES:

        def answer(stream, value=value):
            stream.respond(200, [("baggage", value)])
            apps.echo(stream)

        outbound.server.on_request = answer
        apps.assert_turned_away(outbound.client, outbound.peer.ip, 8080)
    apps.assert_echoes(lasting)


@pytest.mark.parametrize("status", [201, 204, 299])
def test_any_2xx_connects(outbound, status):
    outbound.server.on_request = lambda stream: (stream.respond(status), apps.echo(stream))
    apps.assert_echoes(outbound.connect())


def test_close_notify_is_answered(role):
    role.tunnel.send_close_notify()
    role.tunnel.wait_closed()
    assert role.tunnel.got_close_notify


def test_close_notify_follows_a_goaway_that_reports_a_fault(role):
    role.tunnel.send_plaintext(hbone.frame(hbone.WINDOW_UPDATE, payload=bytes(4)))
    role.tunnel.wait_closed()
    assert role.tunnel.goaways[-1].code == ErrorCodes.PROTOCOL_ERROR
    assert role.tunnel.got_close_notify
