"""Makes the fuzzers' seeds that hold certificates. Keys and signatures differ each time, and a
replay must not, so the result is kept:

    PYTHONPATH=tests/e2e python3 tests/samples/record_seeds.py >tests/samples/seeds.json
"""

import base64
import json
import ssl
import tempfile
import textwrap

from testbed import pki, protobuf, spiffe_wire
from testbed.differential.certificates import certificate_pem

LASTING = {"ends_s": 36500 * pki.DAY_S}


def chains():
    """Two anchors of one name, and then a leaf and its intermediates."""
    root = {"subject": "a", "issuer": "a", "key": "rsa a", "signer": "rsa a", "bare": True}
    namesake = root | {"key": "p256 b", "signer": "p256 b"}
    middle = root | {"subject": "m", "key": "p256 m", "signature": "pss sha256"}
    middle |= {"permits": ["URI:.partner.example"], "excludes": ["URI:a.partner.example"]}
    leaf = {"issuer": "m", "key": "p256 l", "signer": "p256 m", "bare": True}
    leaf["uris"] = ["spiffe://eu.partner.example/ns/a/sa/b"]
    rests = [[], [middle], [middle | {"days": (-9, -2)}, namesake, middle, root]]
    for anchor, rest in [*((root, rest) for rest in rests), (root | {"ca": None}, [middle])]:
        texts = map(certificate_pem, [namesake, anchor, leaf, *rest])
        yield b"\1" + b"".join(ssl.PEM_cert_to_DER_cert(text.decode()) for text in texts)


def spiffe_answers():
    with tempfile.TemporaryDirectory() as folder:
        root = pki.Authority(folder, **LASTING)
        issuer = root.intermediate(**LASTING)
        grant = spiffe_wire.Grant("spiffe://example.org/a", issuer, ["b.example"], **LASTING)
    bundles = {"example.org": [root], "b.example": [root, root]}
    yield b"\0" + spiffe_wire.grants([grant], bundles)
    node = spiffe_wire.node_bundles({"example.org": [root]})
    while len(node) % 4:
        node += protobuf.encode({9: "x"})
    yield bytes([len(node) // 4]) + node + spiffe_wire.delegated_grants([grant])
    yield spiffe_wire.key_set([root])
    yield pki.pem(root.certificate)


def lines(seed):
    return textwrap.wrap(base64.b64encode(seed).decode(), 96)


if __name__ == "__main__":
    made = {"chain": [*map(lines, chains())], "spiffe": [*map(lines, spiffe_answers())]}
    print(json.dumps(made, indent=1))
