"""Known differences in which certificates are accepted.

Those in which hboned is the stricter name a flaw that is cause enough to refuse.
"""

import itertools
import re

from ..chain_rig import NO_ISTIOD
from ..chains import EXPIRED, NOT_YET
from ..compare import OUTCOME, Known
from ..rig import REFUSED

CHAINS = Known()
PART = r"(?!\.\.?(/|$))[A-Za-z0-9._-]+"
SPIFFE_ID = re.compile(f"spiffe://[a-z0-9._-]+/ns/{PART}/sa/{PART}")
ANY_ID = re.compile(f"spiffe://[a-z0-9._-]+(/{PART})+")


def _refused(found):
    """The leaf and the intermediates that hboned refused and ztunnel did not, if any."""
    if found.ours == {NO_ISTIOD}:
        return found.case["istiod"]
    is_refused = found.aspect == OUTCOME and found.ours == {REFUSED}
    return found.probe.get("chain", []) if is_refused else []


@CHAINS.predicate("A leaf with several URIs, or an ID that SPIFFE forbids")
def one_well_formed_id(found):
    uris = [spec["uris"] for spec in _refused(found)[:1] if "uris" in spec]
    return any(len(names) > 1 or not all(map(SPIFFE_ID.fullmatch, names)) for names in uris)


@CHAINS.predicate("A leaf whose ID is not `/ns/NAME/sa/NAME`")
def any_path_is_an_identity(found):
    chain = found.probe.get("chain", [{}])
    uris = chain[0].get("uris", [])
    plain = {"subject", "key", "issuer", "signer", "bare", "uris", "serial"}
    is_other = len(uris) == 1 and ANY_ID.fullmatch(uris[0]) and not SPIFFE_ID.fullmatch(uris[0])
    return found.theirs == {REFUSED} and is_other and all(spec.keys() <= plain for spec in chain)


@CHAINS.predicate("Key usages")
def key_usages_are_checked(found):
    leaf, *issuers = _refused(found) or [{}]
    usages = set(leaf.get("keyUsage") or ["digital_signature"])
    if "digital_signature" not in usages or usages & {"key_cert_sign", "crl_sign"}:
        return True
    return any(
        "key_cert_sign" not in (spec.get("keyUsage") or ["key_cert_sign"]) for spec in issuers
    )


@CHAINS.predicate("A root's own dates and extensions")
def roots_are_checked(found):
    issuers = {spec["issuer"] for spec in _refused(found)}
    roots = [root for root in found.case["roots"] if root["subject"] in issuers]
    role = "client" if "authority" in found.probe else "server"

    def is_flawed(root):
        may_sign = "key_cert_sign" in (root.get("keyUsage") or ["key_cert_sign"])
        is_authority = root.get("ca", True) and may_sign and role in root.get("usages", [role])
        return root.get("days") in (EXPIRED, NOT_YET) or root.get("strange") or not is_authority

    return roots and all(map(is_flawed, roots))


@CHAINS.amendment("A CRL that its CA did not sign")
def forged_lists_are_ignored(case, _found):
    if "lists" in case:
        case["lists"] = [spec for spec in case["lists"] if "forger" not in spec["signer"]]


@CHAINS.predicate("Intermediates in a path")
def long_paths_are_followed(found):
    issuers = found.probe.get("chain", [])[1:]
    is_sound = all(
        spec.keys() <= {"subject", "key", "issuer", "signer", "bare"} for spec in issuers
    )
    is_linked = all(a["signer"] == b["key"] for a, b in itertools.pairwise(issuers))
    return found.theirs == {REFUSED} and len(issuers) > 6 and is_sound and is_linked


def _is_within(domain, constraint):
    name = constraint.removeprefix("URI:")
    return domain.endswith(name) if name.startswith(".") else domain == name


@CHAINS.amendment("Name constraints on URIs")
def constraints_that_are_met_fall_away(case, found):
    chain = case["probes"][found.number].get("chain", [{}])
    domains = [uri.split("/")[2] for uri in chain[0].get("uris", [])]
    for spec in [*chain, *case["roots"]] if domains else []:
        for kind in {"permits", "excludes"} & spec.keys():
            (name,) = spec[kind]
            wanted = kind == "permits"
            if name.startswith("URI:") and all(_is_within(d, name) == wanted for d in domains):
                del spec[kind]
