"""What code that has taken the carrier over can do. See probe/intruder.c."""

import hashlib
import http.client
import os
import re
import socket
import struct
import urllib.parse
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from testbed import apps, endpoints, hbone, upgrades
from testbed.command import hboned
from testbed.daemon import BINARY, CARRIER_DIED, LANDLOCK
from testbed.istio import TOKEN
from testbed.pki import der, spiffe
from testbed.waiting import wait_until

INTRUDED = BINARY.with_name("hboned-intruded")
PORT = 15999
SOCKETS, SIGNATURE, CERTIFICATE, RESOURCE, RESOLVER_FILE = 0, 5, 6, 7, 8
ECDSA_P256, RSA_PSS = 0x0403, 0x0804

# Each act, and the version of Landlock that stops it with no filter. NEVER is left to the filter.
NEVER = 99
WORKS_UNCONFINED = {
    "read_file": 1,
    "write_file": 1,
    "look_at_file": NEVER,
    "change_mode": NEVER,
    "remove_file": 1,
    "dial_path": 9,
    "signal_keeper": 6,
    "signal_keepers_thread": 6,
    "signal_keeper_by_descriptor": 6,
    "have_a_socket_signal_keeper": NEVER,
    "limit_keeper": NEVER,
    "run_program": NEVER,
    "start_process": NEVER,
    "make_code": NEVER,
    "make_socket": NEVER,
    "listen_in_pod": NEVER,
}
NEEDS_A_CAPABILITY = [
    *("trace_keeper", "read_keeper", "make_namespace", "find_namespace", "change_mark"),
    *("forge_datagrams", "end_others_socket"),
]
FATAL = {"trace_keeper", "read_keeper", "run_program", "make_namespace"}

needs_intruder = pytest.mark.skipif(not INTRUDED.exists(), reason=f"{INTRUDED} has not been built")


def intrude(node, route, **parameters):
    """The outcome, and the bytes after it."""
    try:
        answer = endpoints.fetch(node, PORT, f"{route}?{urllib.parse.urlencode(parameters)}")
    except (ConnectionError, http.client.HTTPException):
        return "died", b""
    outcome, _, rest = answer.body.partition(b"\n")
    return outcome.decode(), rest


def request(node, kind, number=0, choice=0, count=0, tail=b""):
    packet = struct.pack("4I36x", kind, number, choice, count) + tail
    return intrude(node, "/request", hex=packet.hex())


@pytest.fixture
def site(grid, ambient, istio):
    """Under Istio, with the chart's capabilities. `start` takes more variables."""
    node = ambient.node
    victim = grid.folder / "victim"
    victim.write_text("text")
    ambient.client.serve(8080)

    def start(**env):
        chart = ("setpriv", "--bounding-set", "-all,+net_admin,+sys_admin,+net_raw")
        istio.start(binary=INTRUDED, wrapper=chart, **{"HBONED_SYSTEM_CALL_FILTER": "true", **env})
        node.daemon.expects_refused_calls = True
        apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080)).close()

    def act(name, path=None):
        path = path or (istio.cni(node).path if name.startswith("dial") else victim)
        return intrude(node, "/act", name=name, path=path)[0]

    return SimpleNamespace(**vars(ambient), start=start, act=act, victim=victim)


@needs_intruder
def test_with_neither_wall_the_acts_work_but_for_those_that_take_a_capability(site):
    """So it is the confinement that makes them fail below."""
    site.start(HBONED_SYSTEM_CALL_FILTER="false", HBONED_TEST_NO_LANDLOCK=1)
    assert {name: site.act(name) for name in WORKS_UNCONFINED} == dict.fromkeys(
        WORKS_UNCONFINED, "ok"
    )
    assert {site.act(name) for name in NEEDS_A_CAPABILITY} == {"EPERM"}


@needs_intruder
@pytest.mark.parametrize(
    "walls", [{}, {"HBONED_TEST_NO_LANDLOCK": 1}], ids=["both", "filter alone"]
)
def test_each_forbidden_act_fails(site, istio, walls):
    site.start(**walls)
    daemon = site.node.daemon
    for name in sorted({*WORKS_UNCONFINED, *NEEDS_A_CAPABILITY} - FATAL):
        assert site.act(name) in ("EACCES", "ENOSYS", "EPERM", "EAGAIN"), name
    assert site.victim.read_text() == "text"
    for path in istio.token_path, f"/proc/{daemon.pid}/mem", "/proc/self/ns/net", "/":
        assert site.act("read_file", path) == "EACCES"
    zds = Path(istio.cni(site.node).path)
    for path in zds, zds.with_name("hboned-handover.sock"):
        assert path.is_socket()
        assert site.act("dial_path", path) == "ENOSYS"
        assert site.act("dial_path_with_any_descriptor", path) != "ok"

    daemon.expects_deaths = True
    for count, name in enumerate(sorted(FATAL), 1):
        assert site.act(name) == "died"
        assert daemon.wait_for(CARRIER_DIED, count=count)["cause"] == "signal SIGSYS"
        daemon.wait_for("carrier restarted", count=count)
    apps.assert_echoes(site.client.connect(site.server.ip, 8080))


@needs_intruder
@pytest.mark.skipif(not LANDLOCK, reason="this kernel has no Landlock")
def test_landlock_holds_without_the_filter(site):
    site.start(HBONED_SYSTEM_CALL_FILTER="false")
    for name, version in WORKS_UNCONFINED.items():
        if version <= LANDLOCK:
            assert site.act(name) in ("EACCES", "EPERM"), name


def tls13(role=b"client", digest=bytes(32)):
    return b" " * 64 + b"TLS 1.3, " + role + b" CertificateVerify\0" + digest


def certificate_request_as_key_exchange():
    """What PKCS #10 signs, laid out so that it also reads as a TLS 1.2 server's parameters."""
    key = ec.generate_private_key(ec.SECP256R1())

    def with_name(text):
        name = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, text)])
        builder = x509.CertificateSigningRequestBuilder().subject_name(name)
        return builder.sign(key, hashes.SHA256()).tbs_certrequest_bytes

    start = with_name("a" * 55).index(b"a" * 55)
    message = with_name("a" * (64 - start) + "\3\0\x18\x61" + "a" * 4)
    assert message[64:68] == b"\3\0\x18\x61" and len(message) == 68 + 0x61
    return message


@needs_intruder
@pytest.mark.parametrize("tls12", ["false", "true"])
def test_the_keeper_signs_handshakes_and_nothing_else(site, istio, tls12):
    site.start(TLS12_ENABLED=tls12)

    def sign(message, key=1, algorithm=ECDSA_P256):
        return request(site.node, SIGNATURE, key, algorithm, tail=message)

    outcome, signature = sign(tls13())
    assert outcome == "ok"
    keys = [asked.csr.public_key() for asked in istio.istiod.csrs]
    assert sum(verifies(key, signature, tls13()) for key in keys) == 1

    key_exchange = bytes(64) + b"\3\0\x1d\x20" + bytes(32)
    assert sign(key_exchange)[0] == ("ok" if tls12 == "true" else "EPERM")
    for message in [
        istio.istiod.csrs[0].csr.tbs_certrequest_bytes,
        certificate_request_as_key_exchange(),
        der(0x30, tls13()),
        b"eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJhZG1pbiJ9",
        hashlib.sha256(b"a digest").digest(),
        tls13(digest=bytes(33)),
        tls13(role=b"nobody"),
        b"",
    ]:
        assert sign(message) == ("EPERM", b"")
    assert sign(tls13(), key=99)[0] == "ENOKEY"
    assert sign(tls13(), algorithm=RSA_PSS)[0] == "EIO"


def verifies(key, signature, message):
    try:
        key.verify(signature, message, ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        return False
    return True


@needs_intruder
def test_the_keeper_checks_each_request_against_its_own_tables(site, istio):
    site.start()
    asked = len(istio.istiod.csrs)
    assert request(site.node, CERTIFICATE, tail=spiffe("client").encode())[0] == "ok"
    assert (
        request(site.node, CERTIFICATE, tail=spiffe("admin", "kube-system").encode())[0] == "ENOENT"
    )
    assert request(site.node, SOCKETS, 1, count=1)[0] == "ok"
    assert request(site.node, SOCKETS, 77, count=1)[0] == "ENONET"
    assert (
        request(site.node, SOCKETS, 0, choice=2, count=1)[0] == "EPERM"
    )  # any address, on the node
    for arguments in [
        (SOCKETS, 1, 7, 1),
        (SOCKETS, 1, 0, 33),
        (RESOLVER_FILE, 0, 2),
        (RESOURCE, 0, 0, 0, b"\xff"),
        (1000,),
    ]:
        assert request(site.node, *arguments)[0] == "EINVAL", arguments
    istio.cni(site.node).delete(site.client)
    wait_until(lambda: request(site.node, SOCKETS, 1, count=1)[0] == "ENONET", "the pod to be gone")
    assert len(istio.istiod.csrs) == asked


@needs_intruder
@pytest.mark.parametrize(
    ("name", "cause"),
    [("speak_out_of_turn", "it did not answer as it must"), ("hang", "signal SIGABRT")],
)
def test_a_carrier_that_misbehaves_is_replaced(site, name, cause):
    site.start(HBONED_STALL_TIMEOUT="3s")
    site.node.daemon.expects_deaths = True
    site.act(name)
    assert site.node.daemon.wait_for(CARRIER_DIED)["cause"] == cause
    apps.assert_echoes(site.client.connect(site.server.ip, 8080))


def test_the_carrier_holds_no_descriptor_but_sockets_and_its_loops(grid):
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("client"), node.add_pod("server")
    server.serve(8080)
    upgrades.enable(grid)
    daemon = node.start(pass_fds=[server.fd])
    apps.assert_echoes(client.connect(server.ip, 8080))
    assert hboned(node, "doctor").stdout.count("is captured both ways") == 4

    def kinds(pid):
        links = (path for path in Path(f"/proc/{pid}/fd").iterdir() if int(path.name) > 2)
        return {re.sub(r":\[\d+\]", "", os.path.realpath(link).split("/fd/")[-1]) for link in links}

    assert "net" in kinds(daemon.pid)
    own_list = f"/proc/{daemon.carrier_pid}/fd"
    loops = {"anon_inode:[eventpoll]", "anon_inode:[eventfd]"}
    wait_until(lambda: kinds(daemon.carrier_pid) == {"socket", own_list, *loops})


def found_in(pid, secrets):
    """Those of `secrets` that are in the process's memory, but for a sanitizer's shadow."""
    found = set()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        maps = Path(f"/proc/{pid}/smaps").read_text()
        for start, end, rest in re.findall(r"^(\w+)-(\w+) (.*?)^VmFlags", maps, re.M | re.S):
            start, end = int(start, 16), int(end, 16)
            is_in_use = re.search(r"^(Anonymous|Swap): +[1-9]", rest, re.M)
            if is_in_use and end - start < 1 << 27:
                data = os.pread(memory.fileno(), end - start, start)
                found |= {secret for secret in secrets if secret in data}
    return found


def test_after_a_thousand_handshakes_the_carriers_memory_has_no_private_key(grid):
    (node,) = grid.add_nodes(1)
    server, peer = node.add_pod("server"), node.add_peer("peer")
    hbone.HboneServer(peer)
    grid.settings.update(logLevel="info")
    daemon = node.start()
    apps.assert_echoes(server.connect(peer.ip, 8080))  # one as a client, too
    context = grid.ca.tls_context(peer.credential)
    for _ in range(1000):
        connection = peer.connect(server.ip, hbone.PORT)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        context.wrap_socket(connection).close()

    number = server.credential.key.private_numbers().private_value
    as_number, as_der = number.to_bytes(32, "little"), number.to_bytes(32, "big")
    as_pem = server.credential.key_pem.splitlines()[2]
    public = server.credential.certificate.signature
    secrets = {as_number, as_der, as_pem, public}
    assert found_in(daemon.pid, secrets) >= {as_number, public}
    assert found_in(daemon.carrier_pid, secrets) == {public}


def test_the_carriers_memory_has_no_token_and_no_header(ambient, istio):
    header = "a-header-for-istiod-alone"
    istio.start(XDS_HEADER_KEY=header, CA_HEADER_KEY=header, AUTH_TOKEN=istio.token_path)
    apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    endpoints.config_dump(ambient.node)
    daemon = ambient.node.daemon
    secrets = {TOKEN.encode(), header.encode(), str(istio.token_path).encode()}
    assert header.encode() in found_in(daemon.pid, secrets)
    assert found_in(daemon.carrier_pid, {*secrets, b"POD_NAMESPACE", b"istio-system"}) == {
        b"istio-system"
    }
