"""Identities of any shape, and foreign trust domains whose bundles are files."""

import json
import re

import pytest
from testbed import apps, hbone, upgrades
from testbed.command import complaint, hboned
from testbed.meeting import Meeting
from testbed.pki import Authority, pem, replace, spiffe
from testbed.spiffe_wire import key_set

pytestmark = pytest.mark.settings(workers=1)
PARTNER = "partner.example"
BILLING = f"spiffe://{PARTNER}/billing/db"


def check(node):
    path = node.grid.folder / "checked.json"
    path.write_text(json.dumps(node.config(), default=str))
    return hboned(node, "check", path)


def state_identity(pod, identity, authority):
    pod.identity = pod.record["identity"] = identity
    pod.credential = authority.issue(identity)
    del pod.record["trustDomain"]


@pytest.fixture
def folder(grid):
    path = grid.settings["trustBundles"] = grid.folder / "bundles"
    path.mkdir()
    return path


@pytest.fixture
def partner(grid):
    return Authority(grid.folder, "partner")


@pytest.mark.parametrize(
    ("match", "admitted"),
    [
        ({"principals": [{"Exact": "cluster.local/payments/api"}]}, True),
        ({"principals": [{"Prefix": "cluster.local/payments/"}]}, True),
        ({"principals": [{"Exact": "cluster.local/payments/db"}]}, False),
        ({"namespaces": [{"Exact": "default"}]}, False),
        ({"namespaces": [{"Presence": []}]}, False),
        ({"serviceAccounts": [{"namespace": "default", "serviceAccount": "api"}]}, False),
    ],
)
def test_policies_match_a_stated_identity_by_its_text_alone(grid, match, admitted):
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("api"), node.add_pod("db")
    for pod in (client, server):
        state_identity(pod, f"spiffe://cluster.local/payments/{pod.name}", grid.ca)
    server.serve(8080)
    grid.add_policy("only", "Allow", [[[match]]])
    grid.start()
    if admitted:
        apps.assert_echoes(client.connect(server.ip, 8080))
    else:
        apps.assert_turned_away(client, server.ip, 8080)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"identity": "spiffe://cluster.local"}, "is not spiffe://TRUST_DOMAIN/PATH"),
        ({"identity": BILLING}, f"trustDomain: the identity is in {PARTNER}"),
        ({"identity": "spiffe://cluster.local/a"}, "but the workload is spiffe://cluster.local/a"),
    ],
)
def test_a_wrong_identity_is_refused(grid, record, message):
    (node,) = grid.add_nodes(1)
    node.add_pod("pod").record.update(record)
    assert message in complaint(check(node))


@pytest.mark.parametrize("form", ["pem", "json"])
def test_a_bundle_vouches_for_its_domain_until_it_is_withdrawn(
    grid, meeting, folder, partner, form
):
    path = folder / f"{PARTNER}.{form}"
    content = key_set([partner]) if form == "json" else pem(partner.certificate)
    path.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    (folder / "cluster.local.pem").write_bytes(pem(partner.certificate))
    state_identity(meeting.peer, BILLING, partner)
    upgrades.enable(grid)
    grid.start(logLevel="debug")
    theirs = meeting.context(meeting.peer.credential)
    meeting.refuses(meeting.context(partner.issue(spiffe("peer"))), "unknown issuer")
    meeting.refuses(meeting.context(partner.issue("spiffe://third.example/a")), "unknown issuer")
    meeting.refuses(meeting.context(grid.ca.issue(BILLING)), "unknown issuer")
    flow = meeting.accepts(theirs)
    tunnel = meeting.tunnel
    upgrades.upgrade(meeting.node)

    path.write_text("{half written")
    meeting.node.daemon.wait_for(re.compile("its old roots stay in force"))
    apps.assert_echoes(flow)
    path.unlink()
    tunnel.wait_closed() if meeting.role == "server" else apps.assert_reset(flow)
    meeting.refuses(theirs, "unknown issuer")


@pytest.mark.parametrize(
    ("action", "match", "admitted"),
    [
        ("Allow", {"namespaces": [{"Exact": "default"}]}, False),
        ("Allow", {"serviceAccounts": [{"namespace": "default", "serviceAccount": "peer"}]}, False),
        ("Deny", {"notNamespaces": [{"Exact": "default"}]}, False),
        ("Allow", {"principals": [{"Suffix": "/ns/default/sa/peer"}]}, True),
    ],
)
def test_a_partner_s_namespace_is_not_ours(grid, folder, partner, action, match, admitted):
    meeting = Meeting(grid, "server")
    (folder / f"{PARTNER}.pem").write_bytes(pem(partner.certificate))
    grid.add_policy("ours", action, [[[match]]])
    grid.start()
    meeting.accepts(meeting.context(meeting.peer.credential))
    namesake = meeting.context(partner.issue(spiffe("peer", trust_domain=PARTNER)))
    if admitted:
        meeting.accepts(namesake)
    else:
        tunnel = hbone.dial(meeting.peer, meeting.pod, context=namesake)
        assert tunnel.connect(f"{meeting.pod.ip}:8080").status == 401


def test_a_partner_s_new_root_retires_tunnels_and_cuts_no_flow(grid, folder, partner):
    meeting, path = Meeting(grid, "server"), folder / f"{PARTNER}.pem"
    path.write_bytes(pem(partner.certificate))
    grid.start()
    flow = meeting.accepts(meeting.context(partner.issue(BILLING)))
    next_root = Authority(grid.folder, "next")
    replace(path, pem(next_root.certificate))
    meeting.node.daemon.wait_for(re.compile("no longer trusted"), identity=BILLING)
    meeting.accepts(meeting.context(next_root.issue(BILLING)))
    apps.assert_echoes(flow)


def test_a_bundle_that_goes_during_an_upgrade_ends_its_tunnels(grid, folder, partner):
    meeting = Meeting(grid, "server")
    (folder / f"{PARTNER}.pem").write_bytes(pem(partner.certificate))
    upgrades.enable(grid)
    grid.start()
    meeting.accepts(meeting.context(partner.issue(BILLING)))
    del grid.settings["trustBundles"]
    upgrades.upgrade(meeting.node)
    meeting.tunnel.wait_closed()


def test_istio_s_aliases_keep_working_beside_bundles(grid, istio, folder, partner):
    (node,) = grid.add_nodes(1)
    pod, peer = node.add_pod("pod"), node.add_peer("peer")
    pod.serve(8080)
    (folder / f"{PARTNER}.pem").write_bytes(pem(partner.certificate))
    alias = spiffe("peer", trust_domain="old.example")
    hbone.HboneServer(peer, credential=grid.ca.issue(alias))
    service = grid.add_service("web", [peer], subjectAltNames=[alias])
    istio.start(HBONED_TRUST_BUNDLES=folder, HBONED_EXTRA_TRUST_DOMAINS="old.example")
    apps.assert_echoes(pod.connect(service.ip, 80))
    for credential in (grid.ca.issue(alias), partner.issue(BILLING)):
        apps.assert_echoes(hbone.dial(peer, pod, credential).open(f"{pod.ip}:8080"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (f"{PARTNER}.pem.bak", b"", "name a bundle TRUST_DOMAIN.pem"),
        (f"{PARTNER}.json", b"{}", 'needs the list "keys"'),
        (f"{PARTNER}.json", b'{"keys": [{"use": "x509-svid"}]}', "keys[0]: x5c"),
        (f"{PARTNER}.json", '{"keys": []}'.encode("utf-16"), "in ASCII or UTF-8"),
    ],
)
def test_an_unusable_bundle_is_named(grid, folder, name, content, message):
    (node,) = grid.add_nodes(1)
    (folder / name).write_bytes(content)
    assert message in complaint(check(node))
