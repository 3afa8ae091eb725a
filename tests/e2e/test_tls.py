"""Whom the daemon accepts and refuses, as a server and as a client, against Python's ssl."""

import functools
import re
import ssl

import pytest
from testbed import apps
from testbed.daemon import REPOSITORY
from testbed.meeting import Meeting
from testbed.pki import CLIENT_AUTH, KEY_MAKERS, SERVER_AUTH, Authority, replace, spiffe


def test_each_bad_certificate_is_refused_with_its_cause(grid, meeting):
    grid.start()
    ca, identity = grid.ca, meeting.peer.identity
    as_server = meeting.role == "server"
    for credential, cause in [
        (ca.issue(identity, ends_s=-60), "expired at 20"),
        (ca.issue(identity, starts_s=600), "not valid until 20"),
        (Authority(grid.folder, "stranger").issue(identity), 'unknown issuer, "/O=stranger"'),
        (Authority(grid.folder, "root").issue(identity), "unknown issuer"),
        (ca.intermediate("old", ends_s=-60).issue(identity), '"/O=old" in the chain .* expired'),
        (ca.issue(identity, usages=[SERVER_AUTH if as_server else CLIENT_AUTH]), "key usage"),
        (ca.issue(identity + "\0.evil"), "NUL"),
        (ca.issue(identity, identity + "é"), "outside ASCII"),
        (ca.issue(identity + "/more/", dns_names=["peer"]), "has no identity"),
        (
            ca.issue(spiffe("peer", trust_domain="cluster.local.evil")),
            "wrong trust domain" if as_server else "wrong identity",
        ),
    ]:
        meeting.refuses(meeting.context(credential), cause)
    if as_server:
        meeting.refuses(meeting.context(None), "sent no certificate")
    else:
        other = spiffe("Peer")
        meeting.refuses(meeting.context(ca.issue(other)), f"{other}, but we expected {identity}")
    meeting.accepts(meeting.context(meeting.peer.credential))


def test_a_peer_that_refuses_us_is_reported(grid, meeting):
    grid.start()
    stranger = Authority(grid.folder, "stranger")
    context = stranger.tls_context(meeting.peer.credential, server=meeting.role == "client")
    meeting.refuses(context, "does not trust the root of our certificate")


def test_key_types_intermediates_and_several_roots(grid, meeting, monkeypatch):
    monkeypatch.setitem(KEY_MAKERS, "rsa", functools.cache(KEY_MAKERS["rsa"]))  # slow to make
    second = Authority(grid.folder, "root", key_type="rsa")
    anchor = Authority(grid.folder, "untrusted").intermediate("anchor")
    grid.trust_roots += [second.path, anchor.path]
    meeting.pod.credential = grid.ca.intermediate().issue(meeting.pod.identity, key_type="rsa")
    grid.start()
    identity = meeting.peer.identity
    for credential in [
        grid.ca.issue(identity, key_type="p384"),
        grid.ca.intermediate("upper").intermediate("lower").issue(identity, key_type="rsa"),
        grid.ca.issue(identity, dns_names=["peer.example"], usages=()),
        second.issue(identity),
        anchor.issue(identity),
    ]:
        meeting.accepts(meeting.context(credential))
        assert meeting.tunnel.peer_identity == meeting.pod.identity
        assert meeting.tunnel.alpn == "h2"
    sibling = anchor.root.intermediate("sibling")
    meeting.refuses(meeting.context(sibling.issue(identity)), "unknown issuer")


@pytest.mark.parametrize("enabled", [False, True])
def test_tls_1_2_needs_its_setting(grid, meeting, enabled):
    grid.start(tls12Enabled=enabled)

    def old(credential):
        context = meeting.context(credential)
        context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_2
        return context

    if not enabled:
        meeting.refuses(old(meeting.peer.credential), "TLS12_ENABLED")
        return
    flow = meeting.accepts(old(meeting.peer.credential))
    assert meeting.tunnel.tls_version == "TLSv1.2"
    data = bytes(range(251)) * 4000
    assert apps.exchange(flow, data) == data
    expired = grid.ca.issue(meeting.peer.identity, ends_s=-60)
    meeting.tunnel.close()
    meeting.node.daemon.wait_for("tunnel closed")
    meeting.refuses(old(expired), "expired")


def test_extra_trust_domains_are_accepted_by_whole_name(grid):
    meeting = Meeting(grid, "server")
    grid.start(extraTrustDomains="east.example, west.example")

    def context(trust_domain):
        return meeting.context(grid.ca.issue(spiffe("peer", trust_domain=trust_domain)))

    for trust_domain in ("cluster.local", "east.example", "west.example"):
        meeting.accepts(context(trust_domain))
    meeting.refuses(context("east"), "wrong trust domain")


def test_the_server_gives_no_tickets(inbound):
    apps.assert_echoes(inbound.tunnel.open(inbound.authority))
    assert not inbound.tunnel.has_ticket


def test_a_revocation_cuts_only_its_tunnels_and_outlasts_a_broken_or_deleted_file(grid, meeting):
    path = grid.folder / "ca-crl.pem"
    path.touch()
    grid.start(crlPath=str(path))
    middle, doomed = grid.ca.intermediate("middle"), grid.ca.intermediate("doomed")
    credentials = [issuer.issue(meeting.peer.identity) for issuer in (middle, middle, doomed)]
    spared, *cut = [meeting.accepts(meeting.context(credential)) for credential in credentials]

    replace(path, middle.crl(credentials[1]) + grid.ca.crl(doomed))
    for flow in cut:
        apps.assert_ended(flow)
    apps.assert_echoes(spared)

    replace(path, grid.ca.crl()[:-40])
    meeting.node.daemon.wait_for(re.compile("old lists stay"), error=re.compile("no END line"))
    meeting.refuses(meeting.context(credentials[1]), "peer's certificate .* is revoked")
    meeting.refuses(meeting.context(credentials[2]), '"/O=doomed" in the chain .* is revoked')

    since = len(meeting.node.daemon.log)
    path.unlink()
    meeting.node.daemon.wait_for(re.compile("revocation file is missing"), since=since)
    meeting.refuses(meeting.context(credentials[1]), "peer's certificate .* is revoked")

    since = len(meeting.node.daemon.log)
    path.touch()
    meeting.node.daemon.wait_for(re.compile("nothing is revoked"), since=since)
    meeting.accepts(meeting.context(credentials[1]))


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("crlPath", "broken.pem", "broken.pem: no revocation list found"),
        ("crlPath", "borken.pem", "borken.pem: No such file"),
        ("compliancePolicy", "fips-140-1", "fips-140-1"),
    ],
)
def test_a_tls_setting_that_cannot_be_met_stops_the_start(grid, setting, value, message):
    (node,) = grid.add_nodes(1)
    (grid.folder / "broken.pem").write_text("not a list")
    node.settings[setting] = value
    daemon = node.launch(node.config())
    daemon.wait_exit(1)
    assert message in daemon.output()


def test_the_certificate_script_makes_what_the_daemon_accepts(grid):
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("client"), node.add_pod("server")
    server.serve(8080)
    script, folder = REPOSITORY / "certs/make-certs.sh", grid.folder / "my pki"
    node.run(script, "ca", folder)
    grid.trust_roots = [folder / "root.pem"]
    for pod, options in [(client, ["--rsa"]), (server, ["--days", "2"])]:
        node.run(script, "workload", folder, pod.identity, pod.name, *options)
        pod.credential.chain_path = folder / f"{pod.name}.pem"
        pod.credential.key_path = folder / f"{pod.name}.key"
    for arguments, message in [
        (["ca", folder], "root.pem exists"),
        (["workload", folder, f"{client.identity},DNS:more", "x"], "not of the form"),
        (["workload", folder, client.identity, "root"], "NAME must be"),
    ]:
        result = node.run(script, *arguments, check=False)
        assert result.returncode == 1 and message in result.stderr
    grid.start()
    apps.assert_echoes(client.connect(server.ip, 8080))
