"""COMPLIANCE_POLICY's FIPS values, against OpenSSL."""

import ssl

import pytest
from testbed import apps, upgrades
from testbed.command import findings, hboned
from testbed.meeting import Meeting

pytestmark = pytest.mark.settings(workers=1)
TLS12, TLS13 = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3


def context(meeting, version, group=None, suites=None, key_type="p256"):
    made = meeting.context(meeting.grid.ca.issue(meeting.peer.identity, key_type=key_type))
    made.minimum_version = made.maximum_version = version
    if group:
        made.set_ecdh_curve(group)
    if suites:
        made.set_ciphers(suites)
    return made


def test_fips_140_2_is_tls_1_2_on_p_256(grid, meeting):
    grid.start(compliancePolicy="fips-140-2")
    meeting.accepts(context(meeting, TLS12, "prime256v1"))
    meeting.accepts(context(meeting, TLS12, key_type="rsa"))
    meeting.refuses(context(meeting, TLS13), "TLS version")
    meeting.refuses(context(meeting, TLS12, "secp384r1", key_type="rsa"), ".")
    meeting.refuses(context(meeting, TLS12, suites="ECDHE-ECDSA-CHACHA20-POLY1305"), ".")


def test_fips_140_3_adds_tls_1_3_and_p_384(grid, meeting):
    grid.start(compliancePolicy="fips-140-3")
    meeting.accepts(context(meeting, TLS12))
    meeting.accepts(context(meeting, TLS13, "secp384r1", key_type="p384"))
    meeting.refuses(context(meeting, TLS13, "secp521r1"), ".")
    meeting.refuses(context(meeting, TLS13, key_type="p521"), ".")
    weak = grid.ca.intermediate(key_type="p521").issue(meeting.peer.identity)
    meeting.refuses(meeting.context(weak), "COMPLIANCE_POLICY allows only")


@pytest.mark.parametrize("policy", ["", "fips-140-3"])
@pytest.mark.parametrize("offer", ["-ciphersuites TLS_CHACHA20_POLY1305_SHA256", "-groups X25519"])
def test_tls_1_3_has_no_chacha_or_x25519_under_fips(grid, policy, offer):
    meeting = Meeting(grid, "server")
    grid.start(compliancePolicy=policy)
    credential = meeting.peer.credential
    meeting.peer.run(
        *("openssl", "s_client", "-connect", f"{meeting.pod.ip}:15008", "-alpn", "h2"),
        *("-cert", credential.chain_path, "-key", credential.key_path),
        *offer.split(),
        errors="replace",
        input="",
        check=False,
    )
    cause = meeting.node.daemon.wait_for("tunnel closed").get("cause", "")
    assert ("COMPLIANCE_POLICY" in cause or "no cipher suite" in cause) == bool(policy), cause


@pytest.mark.parametrize("policy", ["fips-140-2", "fips-140-3"])
def test_a_mesh_runs_under_the_policy_and_doctor_says_what_is_linked(grid, istio, ambient, policy):
    istio.start(COMPLIANCE_POLICY=policy)
    apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    library = hboned(grid.hub, "version").stdout.splitlines()[1]
    (finding,) = findings(
        ambient.node, "warn" if "not in FIPS mode" in library else "ok", "library"
    )
    assert finding["finding"].startswith(library.split()[0]) and policy in finding["finding"]


def test_a_tunnel_from_before_the_policy_takes_no_new_flow(grid):
    meeting = Meeting(grid, "server")
    upgrades.enable(grid)
    grid.start()
    flow = meeting.accepts(meeting.context(meeting.peer.credential))
    grid.settings["compliancePolicy"] = "fips-140-3"
    upgrades.upgrade(meeting.node)
    meeting.tunnel.wait(lambda: meeting.tunnel.goaways, "GOAWAY")
    apps.assert_echoes(flow)
