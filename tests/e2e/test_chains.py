"""Which chains a peer may show: SPIFFE's rules, name constraints, and the search for a path."""

import itertools
import re

import pytest
from testbed import apps
from testbed.differential.certificates import bundle_pem, certificate_pem, key_pem
from testbed.istiod import HOSTNAME
from testbed.pki import spiffe

PEER = spiffe("peer")
ROOT = {"subject": "top", "issuer": "top", "key": "p256 top", "signer": "p256 top", "bare": True}
NAMESAKE = ROOT | {"key": "p256 namesake", "signer": "p256 namesake"}
EXPIRED, EARLY = {"days": (-9, -2)}, {"days": (2, 90)}


def under(issuer, **spec):
    """As Istio's own tools make them, with no key identifiers."""
    return {"issuer": issuer["subject"], "signer": issuer["key"], "bare": True, **spec}


def authority(issuer, name="middle", **spec):
    return under(issuer, **{"subject": name, "key": f"p256 {name}", **spec})


def leaf(issuer, uri=PEER, **spec):
    return under(issuer, **{"key": "p256 leaf", "uris": [uri], **spec})


MIDDLE = authority(ROOT)


def trust(grid, *roots):
    path = grid.folder / "more-roots.pem"
    path.write_bytes(bundle_pem(roots))
    grid.trust_roots.append(path)


def showing(meeting, *chain):
    path = meeting.grid.folder / "shown.pem"
    path.write_bytes(bundle_pem(chain) + key_pem(chain[0]["key"]))
    context = meeting.context(None)
    context.set_ciphers("DEFAULT:@SECLEVEL=0")  # or OpenSSL would not send the weak ones
    context.load_cert_chain(path)
    return context


def vouch_for(meeting, identities):
    """Makes a client expect them too, so that nothing but the certificate is in question."""
    service = meeting.grid.add_service("web", [meeting.peer], subjectAltNames=identities)
    meeting.target = service.ip, 80


RSA = authority(ROOT, "rsa", key="rsa middle")
PARTNER = authority(ROOT, "partner", permits=["URI:.partner.example"])
BARRED = authority(ROOT, "barred", excludes=["URI:cluster.local"])
SIGNS = ["digital_signature", "key_cert_sign"], ["digital_signature", "crl_sign"]
ODD_ACCOUNTS = ["a?b", "a#b", "%61", "*", "..", ".", "a:1", "a@b", "a;b", "a\\b"]
ODD_IDS = [*map(spiffe, ODD_ACCOUNTS), spiffe("a", namespace="..")]
FORBIDDEN = {
    "a constrained CA": [
        ([leaf(PARTNER, spiffe("x.partner.example:1", "shop")), PARTNER], "has no identity"),
        ([leaf(PARTNER, spiffe("x.partner.example")), PARTNER], "subtree|constraints"),
        ([leaf(BARRED), BARRED], "subtree|constraints"),
        ([leaf(authority(PARTNER)), authority(PARTNER), PARTNER], "subtree|constraints"),
    ],
    "an odd ID": [([leaf(ROOT, uri)], "has no identity") for uri in ODD_IDS],
    "several URIs": [
        ([leaf(ROOT, uris=[PEER, other])], "has 2 URIs") for other in (spiffe("admin"), "urn:a")
    ],
    "a leaf that may sign": [([leaf(ROOT, keyUsage=usage)], "is a CA's") for usage in SIGNS],
    "SHA-1": [
        ([leaf(RSA, signature="pss sha1"), RSA], "too weak|unknown issuer"),
        ([leaf(authority(RSA)), authority(RSA, signature="pss sha1"), RSA], "weak|unknown issuer"),
        ([leaf(RSA, signature="sha1"), RSA], "too weak"),
    ],
}


@pytest.mark.parametrize("kind", FORBIDDEN)
def test_what_spiffe_or_a_ca_forbids_is_refused(grid, meeting, kind):
    trust(grid, ROOT)
    vouch_for(meeting, [spiffe("x.partner.example")])
    grid.start()
    for chain, cause in FORBIDDEN[kind]:
        meeting.refuses(showing(meeting, *chain), cause)


def test_a_root_vouches_only_if_it_is_a_ca_that_we_understand(grid, meeting):
    flaws = [
        ({"ca": False, "keyUsage": []}, "is no CA's|invalid CA"),
        ({"ca": None}, "is no CA's|invalid CA"),
        ({"strange": True}, "critical extension"),
    ]
    roots = [
        ROOT | {"subject": f"r{number}", "issuer": f"r{number}"} | flaw
        for number, (flaw, _) in enumerate(flaws)
    ]
    trust(grid, ROOT | {"strange": False}, *roots)
    grid.start()
    for root, (_, cause) in zip(roots, flaws):
        meeting.refuses(showing(meeting, leaf(root)), cause)
        meeting.refuses(showing(meeting, leaf(authority(root)), authority(root)), cause)
    meeting.accepts(showing(meeting, leaf(ROOT)))


def test_their_lawful_neighbours_are_accepted(grid, meeting):
    partner = spiffe("a_b.C-1", trust_domain="eu.partner.example")
    trust(grid, ROOT)
    vouch_for(meeting, [partner])
    grid.start(extraTrustDomains="eu.partner.example")
    for chain in [
        [leaf(PARTNER, partner), PARTNER],
        [leaf(BARRED, partner), BARRED],
        [leaf(RSA, signature="pss sha256"), RSA],
        [leaf(ROOT, dnsNames=["peer.example"], ca=None)],
    ]:
        meeting.accepts(showing(meeting, *chain))


STRANGER = {"subject": "gone", "issuer": "gone", "key": "p256 gone", "signer": "p256 gone"}
SEARCHES = {
    "roots of one name": ([NAMESAKE, ROOT], [[leaf(MIDDLE), MIDDLE], [leaf(NAMESAKE)]]),
    "a root's reissues": ([ROOT | EARLY, ROOT, ROOT | EXPIRED], [[leaf(ROOT)]]),
    "leftovers": (
        [ROOT],
        [
            [leaf(MIDDLE), *order]
            for leftover in [
                MIDDLE | EXPIRED,
                MIDDLE | EARLY,
                MIDDLE | {"key": "p256 earlier"},
                authority(STRANGER),
                MIDDLE | {"permits": ["URI:.partner.example"]},
            ]
            for order in itertools.permutations([leftover, MIDDLE])
        ],
    ),
}


@pytest.mark.parametrize("kind", SEARCHES)
def test_a_path_is_searched_for(grid, meeting, kind):
    roots, chains = SEARCHES[kind]
    trust(grid, *roots)
    grid.start()
    for chain in chains:
        meeting.accepts(showing(meeting, *chain))
    meeting.refuses(showing(meeting, leaf(ROOT | {"key": "p256 forger"})), "unknown issuer")


def test_the_search_is_bounded(grid, meeting):
    """Each of these may have issued any other, which makes more than 10^12 paths."""
    trust(grid, ROOT)
    grid.start()
    maze = [ROOT | {"key": f"p256 maze {number}", "signer": "p256 maze"} for number in range(15)]
    meeting.refuses(showing(meeting, leaf(maze[0]), *maze), "too many possible paths")
    meeting.accepts(showing(meeting, leaf(ROOT), *maze))


@pytest.mark.parametrize(
    "roots", [[NAMESAKE, ROOT], [ROOT, NAMESAKE], [ROOT | EARLY, ROOT], [ROOT, ROOT | EARLY]]
)
def test_istiod_s_path_is_searched_for_too(grid, istio, roots):
    (node,) = grid.add_nodes(1)
    chain = [under(MIDDLE, key="p256 istiod", dnsNames=[HOSTNAME]), MIDDLE]
    istio.istiod.stop()
    istio.istiod.credential.chain_pem = bundle_pem(chain)
    istio.istiod.credential.key_pem = key_pem("p256 istiod")
    istio.istiod.start()
    istio.roots_path.write_bytes(bundle_pem(roots))
    istio.start(node)
    istio.roots_path.write_bytes(bundle_pem(root for root in roots if root != ROOT))
    istio.istiod.stream().end()
    node.daemon.wait_for("stream ended", error=re.compile("certificate is refused"))


def test_an_expired_leftover_in_the_ca_s_answer_does_no_harm(istio, ambient):
    def sign(request):
        made = certificate_pem(leaf(MIDDLE, request.identity), request.csr.public_key())
        return [made, *map(certificate_pem, [MIDDLE | EXPIRED, MIDDLE, ROOT])]

    istio.istiod.on_csr = sign
    istio.start()
    apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
