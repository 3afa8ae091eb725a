"""Certificates from the stand-in istiod's CA."""

import json
import re
import threading
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from testbed import apps, hbone
from testbed.istio import TOKEN, http_get, readiness
from testbed.istiod import Code
from testbed.pki import Authority, pem, spiffe
from testbed.waiting import PATIENCE_S, wait_until


@pytest.fixture
def server(grid, istio):
    """The one pod of a node that is not yet started, and a `peer` on another node."""
    near, far = grid.add_nodes(2)
    server = near.add_pod("server")
    server.serve(8080)
    server.peer = far.add_peer("peer")
    return server


def certificates(node):
    dump = json.loads(http_get(node, 15000, "/config_dump")[1])
    return {entry["identity"]: entry for entry in dump["certificates"]}


def wait_for_state(pod, state):
    def matches():
        return re.search(state, certificates(pod.node).get(pod.identity, {}).get("state", ""))

    wait_until(matches, f"the certificate to be {state}")


def served_serial(server, **options):
    """That of the certificate on a new tunnel, which must carry a flow."""
    tunnel = hbone.dial(server.peer, server, **options)
    apps.assert_echoes(tunnel.open(f"{server.ip}:8080"))
    return tunnel.peer_certificate["serialNumber"]


def sign_in_turn(istiod, *times):
    """The CA signs with each of `times` in turn, and then as usual."""
    turns = iter(times)
    istiod.on_csr = lambda request: istiod.sign(request, **next(turns, {}))


# Backdated past its half-life, so that it is renewed after a quarter of what is left.
SHORT = {"ends_s": 8}


def test_one_request_for_each_local_identity_and_none_for_others(grid, istio, server):
    twin = server.node.add_peer("twin", service_account="server")
    server.node.add_peer("plain", protocol="TCP")
    istio.start(SECRET_TTL="2h")
    wait_for_state(server, "Available")
    served_serial(server)
    (request,) = istio.istiod.csrs
    assert request.metadata == {"ImpersonatedIdentity": server.identity}
    assert (request.identity, request.lifetime_s) == (server.identity, 7200)
    assert request.headers["authorization"] == f"Bearer {TOKEN}"
    csr = request.csr
    assert csr.is_signature_valid and isinstance(csr.signature_hash_algorithm, hashes.SHA256)
    assert csr.public_key().curve.name == "secp256r1" and not list(csr.subject)
    assert csr.extensions.get_extension_for_class(x509.SubjectAlternativeName).critical

    twin.record = None
    server.record["status"] = "Unhealthy"
    istio.push()
    assert list(certificates(server.node)) == [server.identity]
    server.record = None
    istio.push()
    assert not certificates(server.node)
    assert len(istio.istiod.csrs) == 1


def test_a_connection_waits_for_the_first_certificate_and_goes_before_prefetches(istio, server):
    istiod, answers = istio.istiod, threading.Semaphore(0)
    istiod.on_csr = lambda request: answers.acquire(timeout=PATIENCE_S) and istiod.sign(request)
    server.node.grid.workloads += [
        {**server.record, "uid": f"u{n}", "serviceAccount": f"a{n}", "workloadIps": [f"10.9.0.{n}"]}
        for n in range(1, 21)
    ]
    record, server.record = server.record, None
    istio.start(HBONED_WORKLOAD_WAIT="20s")
    server.record = record
    istio.push()
    wait_until(lambda: len(istiod.csrs) >= 8, "eight calls")
    wait_for_state(server, "Initializing")

    dialing = apps.in_background(served_serial, server)
    server.node.daemon.wait_for("a connection waits for the certificate", identity=server.identity)
    assert len(istiod.csrs) == 8
    answers.release()
    assert wait_until(lambda: istiod.csrs[8:], "a ninth call")[0].identity == server.identity
    answers.release(30)
    dialing.result(PATIENCE_S)
    wait_until(lambda: len(istiod.csrs) == 21, "every prefetch")


def test_first_connections_wait_for_a_ca_that_takes_11_s(istio, server):
    istiod = istio.istiod
    istiod.on_csr = lambda request: time.sleep(11) or istiod.sign(request)
    hbone.HboneServer(server.peer)
    istio.start()
    inbound = apps.in_background(served_serial, server)
    apps.assert_echoes(server.connect(server.peer.ip, 8080))
    inbound.result(PATIENCE_S)
    assert len(istiod.csrs) == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda sign, request: sign(request, spiffe("other")), "is for spiffe://.*/other"),
        (lambda sign, request: sign(request)[:1], "needs a certificate and a root"),
        (lambda sign, request: [*sign(request)[:1], b"junk"], "roots: no certificate found"),
        (lambda sign, request: sign(request)[1:] * 2, "does not match the private key"),
        (lambda sign, request: sign(request, ends_s=-5), "not valid now"),
    ],
    ids=["identity", "no root", "junk", "key", "expired"],
)
def test_an_unusable_answer_is_refused_and_retried(istio, server, answer, cause):
    istiod = istio.istiod
    istiod.on_csr = lambda request: answer(istiod.sign, request)
    istio.start(HBONED_WORKLOAD_WAIT="1h")
    wait_for_state(server, f"Unavailable.*{cause}")
    assert readiness(server.node) == "ready"
    with pytest.raises(ConnectionError):
        served_serial(server)
    istiod.on_csr = istiod.sign
    wait_for_state(server, "Available")
    served_serial(server)


def test_renewal_brings_a_new_key_and_new_roots_and_spares_live_flows(grid, istio, server):
    istiod, successor = istio.istiod, Authority(grid.folder, "successor")
    newcomer = successor.issue(server.peer.identity)
    rotate = threading.Event()

    def sign(request):
        if not rotate.is_set():
            return istiod.sign(request, **SHORT)
        *chain, root = istiod.sign(request)
        return [*chain, pem(successor.certificate) + root]

    istiod.authority, istiod.on_csr = grid.ca.intermediate(), sign
    istio.start()
    flow = apps.assert_echoes(hbone.dial(server.peer, server).open(f"{server.ip}:8080"))
    with pytest.raises(OSError, match="(?i)ssl|reset|pipe|RST_STREAM"):
        served_serial(server, credential=newcomer)
    rotate.set()
    wait_until(lambda: len(certificates(server.node)[server.identity]["rootCerts"]) == 2, "roots")
    assert served_serial(server, credential=newcomer) == served_serial(server)
    assert len(certificates(server.node)[server.identity]["certChain"]) == 2
    keys = [request.csr.public_key().public_numbers() for request in istiod.csrs]
    assert keys[0] != keys[-1]
    apps.assert_echoes(flow)


def test_the_old_certificate_serves_through_an_outage(istio, server):
    istiod = istio.istiod

    def sign_once(request):
        istiod.ca_failure = Code.UNAVAILABLE
        return istiod.sign(request, ends_s=16)

    istiod.on_csr = sign_once
    istio.start()
    serial, daemon = served_serial(server), server.node.daemon
    for count, delay_ms in [(1, 1000), (2, 2000)]:
        line = daemon.wait_for(re.compile("the old one stays in use"), count=count)
        assert 0.8 * delay_ms <= line["retry_ms"] <= 1.2 * delay_ms
    assert served_serial(server) == serial
    assert istiod.csrs[2].time - istiod.csrs[1].time >= 0.75
    istiod.ca_failure, istiod.on_csr = None, istiod.sign
    daemon.wait_for("certificate in use", count=2)
    assert served_serial(server) != serial


def test_a_certificate_that_is_not_valid_yet_waits_its_turn(istio, server):
    sign_in_turn(istio.istiod, SHORT, {"starts_s": 3})
    istio.start()
    server.node.daemon.wait_for(re.compile("not valid yet, and waits"))
    # Python's ssl would refuse a certificate that came too early.
    served_serial(server)
    server.node.daemon.wait_for("certificate in use", count=2)
    served_serial(server)
    assert len(istio.istiod.csrs) == 2


def test_a_new_root_file_and_token_reach_the_next_renewal(grid, istio, server):
    istiod, successor = istio.istiod, Authority(grid.folder, "successor")
    sign_in_turn(istiod, SHORT)
    istio.start()
    serial = served_serial(server)
    istiod.stop()
    istiod.credential = successor.issue(dns_names=[istio.env["ALT_CA_HOSTNAME"]])
    istio.token_path.write_text("the-second-token")
    istio.roots_path.write_bytes(pem(successor.certificate))
    istiod.start()
    server.node.daemon.wait_for("certificate in use", count=2)
    assert istiod.csrs[-1].headers["authorization"] == "Bearer the-second-token"
    assert served_serial(server) != serial
