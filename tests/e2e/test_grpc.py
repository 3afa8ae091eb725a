"""The connection to istiod: trust, tokens and headers, and servers that break gRPC's rules."""

import queue
import re
import ssl

import pytest
from testbed import hbone
from testbed.apps import read_exactly
from testbed.istio import ISTIOD_IP, TOKEN, readiness, wait_ready
from testbed.istiod import ADDRESS, AUTHORIZATION, HOSTNAME, PORT, Istiod
from testbed.pki import Authority
from testbed.protobuf import encode
from testbed.waiting import PATIENCE_S, wait_until


@pytest.fixture
def node(grid):
    return grid.add_nodes(1)[0]


def assert_fails_with(daemon, error, reason, count=1):
    assert daemon.wait_for("stream ended", error=re.compile(error), count=count)["reason"] == reason


def test_calls_carry_the_token_the_cluster_and_extra_headers(istio, ambient):
    istio.start(ISTIO_META_CLUSTER_ID="west", XDS_HEADER_Tenant="a b", CA_HEADER_TENANT="c")
    common = {"authorization": f"Bearer {TOKEN}", "clusterid": "west"}
    assert istio.istiod.stream().headers.items() >= {**common, "tenant": "a b"}.items()
    csr = wait_until(lambda: istio.istiod.csrs, "a CSR")[0]
    assert csr.headers.items() >= {**common, "tenant": "c"}.items()


@pytest.mark.parametrize("token", ["the token itself", None])
def test_a_token_may_be_text_or_absent(istio, node, token):
    istio.start(node, AUTH_TOKEN=token)
    headers = istio.istiod.stream().headers
    assert headers.get("authorization") == (token and f"Bearer {token}")
    assert ("clusterid" in headers) == bool(token)


def test_each_call_reads_the_token_again(istio, node):
    istio.start(node)
    istio.token_path.write_bytes(b"\xef\xbb\xbfsaved-by-an-editor\r\n")
    istio.istiod.stream().end()
    assert istio.istiod.stream(2).headers["authorization"] == "Bearer saved-by-an-editor"


@pytest.mark.parametrize(
    ("content", "error"),
    [("\n", "is empty"), ("one\r\nx-two: 2", "one line"), (None, "No such file")],
)
def test_a_bad_token_file_fails_the_call_until_it_is_mended(istio, node, content, error):
    istio.start(node)
    if content is None:
        istio.token_path.unlink()
    else:
        istio.token_path.write_text(content)
    istio.istiod.stream().end()
    assert_fails_with(node.daemon, f"istio-token.*{error}", "Error")
    assert len(istio.istiod.streams) == 1
    istio.token_path.write_text("mended")
    assert istio.istiod.stream(2).headers["authorization"] == "Bearer mended"


def test_a_replaced_root_file_is_used_and_a_broken_one_is_not(grid, istio, node):
    istio.start(node)
    successor = Authority(grid.folder, "successor")
    istio.istiod.credential = successor.issue(dns_names=[HOSTNAME])
    istio.istiod.stop()
    istio.istiod.start()
    assert_fails_with(node.daemon, "certificate is refused", "ConnectionError")
    istio.roots_path.write_bytes(grid.ca.path.read_bytes() + successor.path.read_bytes())
    second = istio.istiod.stream(2)
    istio.roots_path.write_text("half written")
    second.end()
    istio.istiod.stream(3)
    node.daemon.wait_for(re.compile("keeping the old roots.*root-cert.pem"))


def test_a_root_file_may_come_late(istio, node):
    aside = istio.roots_path.rename(istio.roots_path.with_name("aside"))
    assert_fails_with(istio.launch(node), "root-cert.pem.*No such file", "Error")
    aside.rename(istio.roots_path)
    wait_ready(node)


@pytest.mark.parametrize("form", ["text", "system"])
def test_roots_may_be_text_or_the_system_s(grid, istio, node, form):
    roots = grid.ca.path.read_text() if form == "text" else "SYSTEM"
    istio.roots_path.unlink()
    istio.start(node, XDS_ROOT_CA=roots, SSL_CERT_FILE=grid.ca.path if form == "system" else None)
    assert len(istio.istiod.streams) == 1


@pytest.mark.parametrize("alternative", [None, "another.istio-system.svc"])
def test_a_server_with_the_wrong_name_gets_no_token(istio, node, alternative):
    daemon = istio.launch(node, ALT_XDS_HOSTNAME=alternative)
    assert_fails_with(daemon, f"does not name {ISTIOD_IP}", "ConnectionError", count=2)
    assert not istio.istiod.streams


def test_the_server_s_name_is_resolved_and_checked(grid, istio, node):
    local = node.own(Istiod(node, "127.0.0.1", grid.ca, hostname="localhost"))
    istio.start(node, XDS_ADDRESS=f"https://localhost:{PORT}", ALT_XDS_HOSTNAME=None)
    assert len(local.streams) == 1


@pytest.fixture
def next_call(grid, istio):
    """Puts a bare HTTP/2 server in istiod's place. Gives a function that waits for a request."""
    context = grid.ca.tls_context(istio.istiod.credential, server=True)
    context.verify_mode = ssl.CERT_NONE
    istio.istiod.stop()
    calls = queue.SimpleQueue()
    hbone.HboneServer(grid.hub, calls.put, context=context, port=PORT)
    return lambda: calls.get(timeout=PATIENCE_S)


def framed(message):
    return b"\0" + len(message).to_bytes(4, "big") + message


def send_trailers(stream, *trailers):
    with stream.tunnel.h2() as session:
        session.send_headers(stream.id, trailers, end_stream=True)


def answering(data, *trailers):
    def on_request(stream):
        read_exactly(stream, 5)
        stream.respond(headers=[("content-type", "application/grpc")])
        stream.sendall(data)
        if trailers:
            send_trailers(stream, *trailers)

    return on_request


def refusing(stream):
    with stream.tunnel.h2() as session:
        headers = [(":status", "200"), ("grpc-status", "16"), ("grpc-message", 'who "are" you')]
        session.send_headers(stream.id, headers, end_stream=True)


SYNC = b"".join(framed(encode({4: kind, 5: "1"})) for kind in [ADDRESS, AUTHORIZATION])
OK = ("grpc-status", "0")
BROKEN_SERVERS = {
    "oversized": (answering(b"\0\xff\xff\xff\xff"), "RESOURCE_EXHAUSTED.*over the limit"),
    "oversized field": (answering(framed(b"\x12\x80\x80\x80\x80\x04")), "over the limit of 200"),
    "compressed": (answering(b"\1\0\0\0\0"), "INTERNAL.*compressed"),
    "truncated message": (answering(framed(encode({5: "nonce"}))[:-1], OK), "INTERNAL.*truncated"),
    "truncated protobuf": (answering(framed(encode({5: "nonce"})[:-1])), "INTERNAL.*truncated"),
    "not protobuf": (answering(framed(b"\x07garbage")), "INTERNAL.*cannot be decoded"),
    "no status": (answering(b"", ("x", "y")), "INTERNAL.*without a status"),
    "refusal": (refusing, 'UNAUTHENTICATED: who "are" you'),
    "not gRPC": (lambda stream: stream.respond(404), "HTTP status 404"),
    "reset": (lambda stream: stream.reset(2), "reset with INTERNAL_ERROR"),
    "not HTTP/2": (lambda stream: stream.tunnel.send_plaintext(b"\xff" * 64), "lost"),
    "bad record": (lambda stream: stream.tunnel.send_ciphertext(b"\x17" * 8192), "lost.*TLS"),
}


def test_a_broken_server_ends_only_the_call(istio, node, next_call):
    daemon = istio.launch(node)
    stream = next_call()
    answering(SYNC)(stream)
    wait_ready(node)
    descriptors = daemon.descriptor_count()
    for name, (misbehave, error) in BROKEN_SERVERS.items():
        send_trailers(stream, OK)  # a routine end, so that the back-off starts afresh
        broken = next_call()
        since = len(daemon.log)
        misbehave(broken)
        daemon.wait_for("stream ended", error=re.compile(error), since=since)
        stream = next_call()
        answering(SYNC)(stream)
        assert readiness(node) == "ready", name
    wait_until(lambda: daemon.descriptor_count() <= descriptors, "descriptors to be closed")


def test_after_a_goaway_the_stream_runs_on_and_the_next_takes_a_new_connection(
    istio, node, next_call
):
    istio.launch(node)
    stream = next_call()
    stream.tunnel.send_goaway(2**31 - 1)
    answering(SYNC)(stream)
    wait_ready(node)
    send_trailers(stream, OK)
    assert next_call().tunnel is not stream.tunnel
    stream.tunnel.wait_closed()
