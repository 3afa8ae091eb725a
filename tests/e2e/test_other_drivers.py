"""Cilium and Calico, which drive ztunnel in ways of their own."""

import signal
import tempfile

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from testbed import apps, hbone, xds_records
from testbed.hosts import add_chain
from testbed.istio import readiness
from testbed.istiod import ADDRESS, HOSTNAME, Resource
from testbed.pki import Credential, alternative_names, pem
from testbed.protobuf import encode
from testbed.upgrades import LONG_DRAIN, upgrade


def bare_certificate(model, signer, issuer, public_key, names):
    """With the dates of `model`, and no extension but its names."""
    subject = x509.Name.from_rfc4514_string("O=cilium")
    builder = x509.CertificateBuilder(
        issuer or subject,
        subject,
        public_key,
        x509.random_serial_number(),
        model.not_valid_before,
        model.not_valid_after,
    )
    return builder.add_extension(names, False).sign(signer, hashes.SHA256())


def publish_without_versions(istio):
    resources = [
        Resource(ADDRESS, r["uid"], encode(xds_records.workload(r))) for r in istio.workloads
    ]
    for resource, record in zip(resources, istio.workloads):
        resource.version = ""
        resource.packed = encode(
            {2: {1: ADDRESS, 2: xds_records.workload(record)}, 3: resource.name}
        )
    istio.istiod.publish(ADDRESS, resources)


@pytest.mark.parametrize("over_unix", [False, True])
def test_cilium_has_no_token_no_ca_in_its_root_file_and_no_key_usage(
    grid, istio, ambient, over_unix
):
    istiod, ca, key = istio.istiod, grid.ca, istio.istiod.credential.key
    own = bare_certificate(
        ca.certificate, key, None, key.public_key(), alternative_names([], [HOSTNAME])
    )
    istio.roots_path.write_bytes(pem(own))

    def sign(request):
        names = alternative_names([request.identity], [])
        return [
            pem(bare_certificate(own, ca.key, ca.name, request.csr.public_key(), names)),
            pem(ca.certificate),
        ]

    with tempfile.TemporaryDirectory() as folder:
        istiod.stop()
        istiod.credential, istiod.on_csr, istiod.unix_path = (
            Credential(ca, key, own),
            sign,
            f"{folder}/xds",
        )
        istiod.start()
        address = f"unix://{istiod.unix_path}" if over_unix else istiod.address
        istio.start(AUTH_TOKEN=None, XDS_ADDRESS=address)
    apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    assert "authorization" not in istiod.stream().headers | istiod.csrs[0].headers


def test_what_went_during_a_reconnect_is_swept_when_there_are_no_versions(grid, istio, ambient):
    gone = ambient.node.add_peer("gone")
    gone.serve(8080)  # in plaintext, as whoever has the address next
    istio.istiod.is_forgetful = True
    publish_without_versions(istio)
    istio.launch(ambient.node).wait_ready()
    apps.assert_turned_away(ambient.client, gone.ip, 8080)
    flow = apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))

    istio.istiod.stop()
    gone.record = None
    publish_without_versions(istio)
    istio.istiod.start()
    istio.istiod.stream(2).settle()
    apps.assert_echoes(ambient.client.connect(gone.ip, 8080))
    apps.assert_echoes(flow)


def test_a_rollout_in_the_nodes_own_network_namespace_cuts_nothing(istio, ambient):
    """Cilium's DaemonSet has hostNetwork, and starts the new pod before it stops the old one."""
    istio.start()
    flow = apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    assert upgrade(ambient.node, launch=lambda node, _workers: istio.launch(node)) == [2]
    apps.assert_echoes(flow)
    assert readiness(ambient.node) == "ready"


def test_a_stop_before_the_successor_is_ready_cuts_nothing(istio, ambient):
    """There the old daemon may answer the new pod's probe, so the kubelet does not wait."""
    istio.start(CONNECTION_TERMINATION_DEADLINE=LONG_DRAIN)
    flow = apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    old = ambient.node.daemon
    old.signal(signal.SIGTERM)
    old.wait_for("draining")
    istio.launch(ambient.node)
    old.wait_exit()
    apps.assert_echoes(flow)
    apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))


def test_for_calico_each_port_has_a_tunnel_that_is_dialled_there(grid, istio, ambient):
    peer = ambient.node.add_peer("peer")
    servers = {port: hbone.HboneServer(peer, port=port) for port in (8080, 9090)}
    # Calico tells a tunnel from plaintext by its DSCP, and redirects it.
    add_chain(
        ambient.server,
        "type nat hook prerouting priority -110",
        "tcp dport 8080 meta mark 0 redirect to :15008",
    )
    istio.start(TRANSPARENT_NETWORK_POLICIES="true")
    for port, server in servers.items():
        apps.assert_echoes(ambient.client.connect(peer.ip, port))
        assert len(server.requests) == 1
    apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    assert ambient.app.peers == [ambient.client.ip]
