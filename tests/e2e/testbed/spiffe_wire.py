"""SPIFFE's answers and bundles, as bytes. `bundles` maps a trust domain to its Authorities."""

import base64
import json

from cryptography.hazmat.primitives import serialization

from .protobuf import encode

DER = serialization.Encoding.DER


class Grant:
    """One identity. A test may spoil `chain` and `key`, or set `extra` to follow the roots."""

    def __init__(self, identity, authority, federates_with=(), **options):
        self.identity, self.federates_with = identity, list(federates_with)
        self.domain = identity.split("/")[2]
        self.credential = authority.issue(identity, **options)
        certificates = [self.credential.certificate, *authority.intermediates]
        self.chain = [certificate.public_bytes(DER) for certificate in certificates]
        self.key = self.credential.key.private_bytes(
            DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.extra = b""


def _roots(authorities):
    return b"".join(authority.certificate.public_bytes(DER) for authority in authorities)


def _entries(bundles, domains):
    return [{1: f"spiffe://{d}", 2: _roots(bundles[d])} for d in domains if d in bundles]


def grants(given, bundles):
    own = [
        {1: g.identity, 2: b"".join(g.chain), 3: g.key, 4: _roots(bundles[g.domain]) + g.extra}
        for g in given
    ]
    foreign = sorted({domain for grant in given for domain in grant.federates_with})
    return encode({1: own, 3: _entries(bundles, foreign)})


def delegated_grants(given):
    def chain(grant):
        path = grant.identity.removeprefix(f"spiffe://{grant.domain}")
        return {
            1: [*grant.chain[:-1], grant.chain[-1] + grant.extra],
            2: {1: grant.domain, 2: path},
        }

    foreign = [f"spiffe://{domain}" for grant in given for domain in grant.federates_with]
    return encode({1: [{1: chain(grant), 2: grant.key} for grant in given], 2: foreign})


def node_bundles(bundles):
    return encode({1: _entries(bundles, bundles)})


def key_set(authorities):
    keys = [
        {"use": "x509-svid", "x5c": [base64.b64encode(_roots([a])).decode()]} for a in authorities
    ]
    return json.dumps({"keys": [{"use": "jwt-svid", "kid": "a"}, *keys]}, indent=1).encode()
