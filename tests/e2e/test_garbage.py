"""Seeded garbage at every layer ends its own tunnel at most, and leaks nothing."""

import contextlib
import random
import resource
import ssl
import struct

import pytest
from h2.errors import ErrorCodes
from testbed import apps, hbone
from testbed.hbone import frame
from testbed.waiting import wait_until

pytestmark = pytest.mark.settings(handshakeTimeout="3s", responseTimeout="3s")


def random_frames(dice, stream):
    """Frames whose headers are plausible, so that they get past the first checks."""

    def one():
        payload = dice.randbytes(dice.choice([0, 1, 4, 5, 6, 8, 9, 64, 300]))
        flags = dice.choice([0, 1, 4, 5, 8, 9, 0x20, dice.randrange(256)])
        number = dice.choice([0, stream, stream, stream + 1, stream + 2, 2**31 - 1, 2**31 + stream])
        return frame(dice.randrange(12), flags, number, payload)

    return b"".join(one() for _ in range(dice.randint(1, 4)))


def mutated(dice, data):
    data = bytearray(data)
    for _ in range(dice.randint(1, 4)):
        data[dice.randrange(len(data))] = dice.randrange(256)
    return bytes(data[: dice.choice([len(data), dice.randint(1, len(data))])])


def spoil(dice, stream):
    """Sends garbage at one of the layers of the stream's tunnel, and hangs up."""
    tunnel = stream.tunnel
    match dice.randrange(5):
        case 0:
            record = b"\x17\x03\x03\x00\x40" + dice.randbytes(64)
            tunnel.send_ciphertext(mutated(dice, record))
        case 1:
            tunnel.send_plaintext(dice.randbytes(dice.randint(1, 2000)))
        case _:
            tunnel.send_plaintext(random_frames(dice, stream.id))
    tunnel.close()


@contextlib.contextmanager
def undisturbed(daemon, bystander):
    """The bystander's flow works before and after, and the descriptors come back."""
    apps.assert_echoes(bystander)
    before = daemon.descriptor_count()
    yield
    apps.assert_echoes(bystander)
    wait_until(lambda: daemon.descriptor_count() <= before, "descriptors to be closed")


@pytest.fixture
def target(inbound):
    with undisturbed(inbound.daemon, inbound.tunnel.open(inbound.authority)):
        yield inbound


def client_hello(context):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(incoming, outgoing).do_handshake()
    return outgoing.read()


def test_garbage_in_place_of_a_handshake(grid, target):
    dice, hello = random.Random(1), client_hello(grid.ca.tls_context(target.peer.credential))
    samples = [b"", b"GET / HTTP/1.1\r\n\r\n", hbone.PREFACE, b"\x16\x03\x01\xff\xff" * 9999]
    samples += [dice.randbytes(dice.randint(1, 5000)) for _ in range(20)]
    samples += [mutated(dice, hello) for _ in range(60)]
    for sample in samples:
        with target.peer.connect(target.server.ip, hbone.PORT) as connection:
            with contextlib.suppress(OSError):
                apps.send_and_finish(connection, sample)
            apps.drain(connection)


def test_garbage_in_place_of_the_preface(grid, target):
    dice, context = random.Random(2), grid.ca.tls_context(target.peer.credential)
    for sample in [
        b"CONNECT 10.0.0.1:80 HTTP/1.1\r\n\r\n",
        dice.randbytes(1000),
        hbone.PREFACE + frame(hbone.DATA, 0, 1, b"before SETTINGS"),
        hbone.PREFACE + frame(hbone.SETTINGS, payload=b"odd"),
    ]:
        with context.wrap_socket(target.peer.connect(target.server.ip, hbone.PORT)) as connection:
            connection.sendall(sample)
            apps.drain(connection)


def test_garbage_from_a_client_in_mid_stream(target):
    dice = random.Random(3)
    for _ in range(60):
        stream = hbone.dial(target.peer, target.server).open(target.authority)
        spoil(dice, stream)
        stream.tunnel.wait_closed()


def test_garbage_from_a_server_before_and_after_the_200(outbound):
    dice = random.Random(4)
    bystander = outbound.client.connect(outbound.peer.ipv6, 8080)

    def misbehave(stream):
        if dice.random() < 0.5:
            stream.respond()
        spoil(dice, stream)

    with undisturbed(outbound.daemon, bystander):
        outbound.server.on_request = misbehave
        for _ in range(40):
            with outbound.connect() as connection:
                apps.drain(connection)


def test_odd_header_values_are_answered_on_their_own_stream(target):
    dice = random.Random(5)
    alphabet = ',=;:"[]%-. \\09afz\x7f\xff'
    valid = {
        ":authority": target.authority,
        "baggage": "k8s.namespace.name=a,service.name=b",
        "forwarded": 'for="[::1]:1";host="web.default.svc.cluster.local"',
        "traceparent": f"00-{'a' * 32}-{'b' * 16}-00",
        "x-forwarded-network": "far",
    }
    for _ in range(300):
        headers, name = dict(valid), dice.choice(list(valid))
        start = dice.randrange(len(valid[name]))
        noise = "".join(dice.choices(alphabet, k=dice.choice([1, 1, 3, 300, 5000])))
        headers[name] = valid[name][:start] + noise + valid[name][start + dice.randrange(9) :]
        stream = target.tunnel.request([(":method", "CONNECT"), *headers.items()])
        with contextlib.suppress(ConnectionResetError):
            assert stream.status in (200, 400, 503)
            apps.exchange(stream, b"")


@pytest.mark.parametrize(
    ("breach", "code"),
    [
        (frame(hbone.DATA, 0, 0, b"x"), ErrorCodes.PROTOCOL_ERROR),
        (frame(hbone.DATA, 0, 99, b"x"), ErrorCodes.PROTOCOL_ERROR),
        (frame(hbone.DATA, hbone.PADDED, 1, b"\x09x"), ErrorCodes.PROTOCOL_ERROR),
        (frame(hbone.CONTINUATION, hbone.END_HEADERS, 1), ErrorCodes.PROTOCOL_ERROR),
        (frame(hbone.HEADERS, 0, 3, b"\x82") + frame(hbone.DATA, 0, 1, b"x"), None),
        (frame(hbone.HEADERS, hbone.END_HEADERS, 3, b"\xff" * 9), ErrorCodes.COMPRESSION_ERROR),
        (frame(hbone.PING, payload=b"short"), ErrorCodes.FRAME_SIZE_ERROR),
        (frame(hbone.WINDOW_UPDATE, payload=struct.pack("!I", 2**31 - 1)), None),
        (b"\xff\xff\xff" + frame(hbone.DATA, 0, 1)[3:], None),
        (b"\xff\xff\xff" + frame(hbone.HEADERS, 0, 3)[3:], None),
        (frame(hbone.HEADERS, 0, 3) + frame(hbone.CONTINUATION, 0, 3) * 50_000, None),
    ],
    ids=[
        "DATA on stream 0",
        "DATA on an idle stream",
        "too much padding",
        "lone CONTINUATION",
        "DATA inside a header block",
        "bad HPACK",
        "short PING",
        "window overflow",
        "huge DATA",
        "huge HEADERS",
        "endless header block",
    ],
)
def test_a_breach_of_http2_ends_that_tunnel(target, breach, code):
    stream = hbone.dial(target.peer, target.server).open(target.authority)
    stream.tunnel.send_plaintext(breach)
    stream.tunnel.wait_closed()
    assert not stream.unread
    if code:
        assert stream.tunnel.goaways[-1].code == code


def test_data_beyond_the_window_is_not_buffered(target):
    target.server.listen(8081)
    stream = hbone.dial(target.peer, target.server).open(f"{target.server.ip}:8081")
    hbone.fill(stream)
    stream.tunnel.send_plaintext(frame(hbone.DATA, 0, stream.id, bytes(16384)) * 600)
    assert stream.wait_reset() in (ErrorCodes.FLOW_CONTROL_ERROR, None)
    stream.tunnel.close()


@pytest.mark.parametrize(
    "unit", [frame(hbone.PING, payload=bytes(8)), frame(hbone.SETTINGS)], ids=["PING", "SETTINGS"]
)
def test_a_peer_that_floods_and_never_reads_is_cut_off_or_held_back(grid, target, unit):
    context = grid.ca.tls_context(target.peer.credential)
    with context.wrap_socket(target.peer.connect(target.server.ip, hbone.PORT)) as connection:
        connection.sendall(hbone.PREFACE + frame(hbone.SETTINGS))
        connection.settimeout(2)
        with pytest.raises(OSError):
            wait_until(lambda: connection.sendall(unit * 20000), "the flood to be stopped")
        apps.abort(connection)


@pytest.mark.settings(workers=1)
def test_running_out_of_descriptors_refuses_new_flows_and_passes(outbound):
    daemon = outbound.daemon
    with undisturbed(daemon, outbound.connect()):
        limits = resource.prlimit(daemon.carrier_pid, resource.RLIMIT_NOFILE)
        resource.prlimit(
            daemon.carrier_pid,
            resource.RLIMIT_NOFILE,
            (daemon.descriptor_count(daemon.carrier_pid) + 5, limits[1]),
        )
        connections = [outbound.connect() for _ in range(30)]
        daemon.wait_for(level="warn")
        resource.prlimit(daemon.carrier_pid, resource.RLIMIT_NOFILE, limits)
        for connection in connections:
            connection.close()
        assert apps.exchange(outbound.connect(), b"x") == b"x"
