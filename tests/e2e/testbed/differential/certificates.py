"""Certificates and revocation lists from plain data, which may break any rule.

| Key | Holds | If left out |
|---|---|---|
| subject, issuer | Names | The subject is empty, as in istiod's leaves |
| key, signer | A kind from KEY_MAKERS and a label. One label is always one key | |
| days | The start and the end, from now | -1 and 30 |
| uris, dnsNames | Alternative names | A certificate with neither is an authority's |
| ca, pathLength | Basic constraints; a "ca" of None leaves them out | As fits |
| keyUsage, usages | Names from KEY_USAGES and USAGES; empty leaves the extension out | As fits |
| permits, excludes | Name constraints, such as "URI:.example" | None |
| bare | True for no key identifiers | |
| signature | A digest, perhaps after "pss " | sha256 |
| strange | Whether an unknown extension is critical | There is none |
| serial | | From the other keys |
"""

import datetime
import json
import ssl
import zlib

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from .. import pki

KEY_MAKERS = pki.KEY_MAKERS | {
    "p521": lambda: ec.generate_private_key(ec.SECP521R1()),
    "rsa1024": lambda: rsa.generate_private_key(65537, 1024),
    "ed25519": ed25519.Ed25519PrivateKey.generate,
}
KEY_USAGES = [
    "digital_signature",
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "key_cert_sign",
    "crl_sign",
    "encipher_only",
    "decipher_only",
]
USAGES = {
    "server": pki.SERVER_AUTH,
    "client": pki.CLIENT_AUTH,
    "code": ExtendedKeyUsageOID.CODE_SIGNING,
    "any": x509.ObjectIdentifier("2.5.29.37.0"),
}
STRANGE = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.3.6.1.4.1.32473.1"), b"\x05\x00")
SEQUENCE = 0x30
# AlgorithmIdentifiers, since the library signs with neither SHA-1 nor, in all versions, PSS.
ALGORITHMS = {
    ("ec", "sha1"): "300906072a8648ce3d0401",
    ("ec", "sha256"): "300a06082a8648ce3d040302",
    ("ec", "sha384"): "300a06082a8648ce3d040303",
    ("ec", "sha512"): "300a06082a8648ce3d040304",
    ("rsa", "sha1"): "300d06092a864886f70d0101050500",
    ("rsa", "sha256"): "300d06092a864886f70d01010b0500",
    ("rsa", "sha384"): "300d06092a864886f70d01010c0500",
    ("rsa", "sha512"): "300d06092a864886f70d01010d0500",
    ("rsa", "pss sha1"): "300d06092a864886f70d01010a3000",
    ("rsa", "pss sha256"): "304106092a864886f70d01010a3034a00f300d06096086480165030402010500"
    "a11c301a06092a864886f70d010108300d06096086480165030402010500a203020120",
}


_keys = {}


def key_named(label):
    """Both rigs' CAs may ask for a new one at once, and must get the same."""
    return _keys.get(label) or _keys.setdefault(label, KEY_MAKERS[label.split()[0]]())


def key_pem(label):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key_named(label).private_bytes(*form, serialization.NoEncryption())


def serial_of(spec):
    return spec.get("serial") or 1 + zlib.crc32(json.dumps(spec, sort_keys=True).encode())


def _name(text):
    return x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, text)] if text else [])


def _dates(spec):
    now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
    return [now + datetime.timedelta(days) for days in spec.get("days", (-1, 30))]


def _subtrees(texts):
    kinds = {"URI": x509.UniformResourceIdentifier, "DNS": x509.DNSName}
    return [kinds[text[:3]](text[4:]) for text in texts] or None


def _extensions(spec, public_key):
    """Pairs of an extension and whether it is critical."""
    is_leaf = "uris" in spec or "dnsNames" in spec
    if (is_ca := spec.get("ca", not is_leaf)) is not None:
        yield x509.BasicConstraints(is_ca, spec.get("pathLength")), True
    usual = ["digital_signature", "key_encipherment"] if is_leaf else ["key_cert_sign", "crl_sign"]
    if key_usage := spec.get("keyUsage", usual):
        yield x509.KeyUsage(**{name: name in key_usage for name in KEY_USAGES}), True
    if usages := spec.get("usages", ["server", "client"] if is_leaf else []):
        yield x509.ExtendedKeyUsage([USAGES[name] for name in usages]), False
    if spec.get("uris") or spec.get("dnsNames"):
        yield pki.alternative_names(spec.get("uris", []), spec.get("dnsNames", [])), True
    if any(subtrees := [_subtrees(spec.get(key, [])) for key in ("permits", "excludes")]):
        yield x509.NameConstraints(*subtrees), True
    if not spec.get("bare"):
        signer = key_named(spec["signer"]).public_key()
        yield x509.SubjectKeyIdentifier.from_public_key(public_key), False
        yield x509.AuthorityKeyIdentifier.from_issuer_public_key(signer), False
    if "strange" in spec:
        yield STRANGE, spec["strange"]


def _usual_digest(signer):
    return None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()


def _signed_again(made, signer, signature):
    family = "rsa" if isinstance(signer, rsa.RSAPrivateKey) else "ec"
    usual, wanted = (bytes.fromhex(ALGORITHMS[family, name]) for name in ("sha256", signature))
    whole = made.tbs_certificate_bytes
    fields = whole[2 + (whole[1] & 0x7F if whole[1] & 0x80 else 0) :]
    body = pki.der(SEQUENCE, fields.replace(usual, wanted, 1))
    digest = getattr(hashes, signature.split()[-1].upper())()
    if family == "ec":
        value = signer.sign(body, ec.ECDSA(digest))
    elif signature.startswith("pss"):
        value = signer.sign(body, padding.PSS(padding.MGF1(digest), digest.digest_size), digest)
    else:
        value = signer.sign(body, padding.PKCS1v15(), digest)
    return pki.der(SEQUENCE, body + wanted + pki.der(0x03, b"\0" + value))


def certificate_pem(spec, public_key=None):
    public_key = public_key or key_named(spec["key"]).public_key()
    names = _name(spec["issuer"]), _name(spec.get("subject"))
    builder = x509.CertificateBuilder(*names, public_key, serial_of(spec), *_dates(spec))
    for extension, critical in _extensions(spec, public_key):
        builder = builder.add_extension(extension, critical)
    signer = key_named(spec["signer"])
    made = builder.sign(signer, _usual_digest(signer))
    if "signature" not in spec:
        return pki.pem(made)
    return ssl.DER_cert_to_PEM_cert(_signed_again(made, signer, spec["signature"])).encode()


def bundle_pem(specs):
    return b"".join(map(certificate_pem, specs))


def list_pem(spec):
    """A revocation list: its issuer, signer and days, and the serials that it "revokes"."""
    dates = _dates(spec)
    builder = x509.CertificateRevocationListBuilder(_name(spec["issuer"]), *dates)
    builder = builder.add_extension(x509.CRLNumber(1), False)
    for serial in spec.get("revokes", []):
        entry = x509.RevokedCertificateBuilder(serial, dates[0])
        builder = builder.add_revoked_certificate(entry.build())
    signer = key_named(spec["signer"])
    return pki.pem(builder.sign(signer, _usual_digest(signer)))
