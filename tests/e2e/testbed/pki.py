"""A throwaway certificate authority, able to make odd certificates."""

import datetime
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, ExtensionOID, NameOID

SERVER_AUTH = ExtendedKeyUsageOID.SERVER_AUTH
CLIENT_AUTH = ExtendedKeyUsageOID.CLIENT_AUTH
DAY_S = 86400
KEY_MAKERS = {
    "p256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "p384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "p521": lambda: ec.generate_private_key(ec.SECP521R1()),
    "rsa": lambda: rsa.generate_private_key(65537, 2048),
}


def spiffe(account, namespace="default", trust_domain="cluster.local"):
    return f"spiffe://{trust_domain}/ns/{namespace}/sa/{account}"


def pem(certificate_or_crl):
    return certificate_or_crl.public_bytes(serialization.Encoding.PEM)


def replace(path, content):
    """In one step, so that a daemon never reads half of it."""
    path.with_suffix(".new").write_bytes(content)
    path.with_suffix(".new").rename(path)


def _from_now(seconds):
    return datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)


def der(tag, body):
    if len(body) < 128:
        return bytes([tag, len(body)]) + body
    length = len(body).to_bytes((len(body).bit_length() + 7) // 8, "big")
    return bytes([tag, 0x80 | len(length)]) + length + body


def alternative_names(uris, dns_names):
    """Encoded by hand, because the library refuses the bytes that tests need to send."""
    names = [der(0x86, uri if isinstance(uri, bytes) else uri.encode()) for uri in uris]
    names += [der(0x82, name.encode()) for name in dns_names]
    return x509.UnrecognizedExtension(
        ExtensionOID.SUBJECT_ALTERNATIVE_NAME, der(0x30, b"".join(names))
    )


def _key_usage(is_authority):
    return x509.KeyUsage(
        digital_signature=not is_authority,
        key_encipherment=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


class Credential:
    """A key and its chain (leaf first, no root), in memory and in files."""

    def __init__(self, issuer, key, certificate):
        self.issuer = issuer
        self.key = key
        self.certificate = certificate
        self.chain_pem = b"".join(map(pem, [certificate, *issuer.intermediates]))
        self.key_pem = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        self.chain_path = issuer.folder / f"{certificate.serial_number:x}.pem"
        self.key_path = self.chain_path.with_suffix(".key")
        self.chain_path.write_bytes(self.chain_pem)
        self.key_path.touch(mode=0o600)
        self.key_path.write_bytes(self.key_pem)


class Authority:
    """A root or, given a parent, an intermediate. Times are seconds from now."""

    def __init__(self, folder, name="root", parent=None, key_type="p256", ends_s=30 * DAY_S):
        self.folder = Path(folder)
        self.key = KEY_MAKERS[key_type]()
        self.name = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, name)])
        self.certificate = (parent or self)._sign(self.name, self.key.public_key(), -DAY_S, ends_s)
        self.intermediates = [self.certificate, *parent.intermediates] if parent else []
        self.path = self.folder / f"ca-{self.certificate.serial_number:x}.pem"
        self.path.write_bytes(pem(self.certificate))
        self.root = parent.root if parent else self

    def _sign(self, subject, public_key, starts_s, ends_s, leaf_extensions=None):
        is_authority = leaf_extensions is None
        builder = x509.CertificateBuilder(
            issuer_name=self.name,
            subject_name=subject,
            public_key=public_key,
            serial_number=x509.random_serial_number(),
            not_valid_before=_from_now(starts_s),
            not_valid_after=_from_now(ends_s),
        )
        for extension, critical in [
            (x509.BasicConstraints(is_authority, None), True),
            (_key_usage(is_authority), True),
            (x509.SubjectKeyIdentifier.from_public_key(public_key), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), False),
            *(leaf_extensions or []),
        ]:
            builder = builder.add_extension(extension, critical)
        return builder.sign(self.key, hashes.SHA256())

    def intermediate(self, name="intermediate", **options):
        return Authority(self.folder, name, parent=self, **options)

    def certify(
        self,
        public_key,
        *uris,
        dns_names=(),
        starts_s=-DAY_S,
        ends_s=DAY_S,
        usages=(SERVER_AUTH, CLIENT_AUTH),
    ):
        """A leaf shaped like istiod's, with an empty subject. A URI may be any bytes."""
        extensions = [(x509.ExtendedKeyUsage(usages), False)] if usages else []
        if uris or dns_names:
            extensions.append((alternative_names(uris, dns_names), True))
        return self._sign(x509.Name([]), public_key, starts_s, ends_s, extensions)

    def issue(self, *uris, key_type="p256", **options):
        """A Credential with a new key. Options are those of certify."""
        key = KEY_MAKERS[key_type]()
        return Credential(self, key, self.certify(key.public_key(), *uris, **options))

    def crl(self, *revoked):
        """A PEM revocation list naming the given credentials or intermediates."""
        builder = x509.CertificateRevocationListBuilder(
            self.name, last_update=_from_now(-DAY_S), next_update=_from_now(DAY_S)
        ).add_extension(x509.CRLNumber(1), False)
        for holder in revoked:
            entry = x509.RevokedCertificateBuilder(holder.certificate.serial_number, _from_now(-60))
            builder = builder.add_revoked_certificate(entry.build())
        return pem(builder.sign(self.key, hashes.SHA256()))

    def tls_context(self, credential, server=False):
        """Mutual TLS 1.3 with ALPN h2, trusting this authority's root. `credential` may be None."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.set_alpn_protocols(["h2"])
        context.load_verify_locations(self.root.path)
        if credential:
            context.load_cert_chain(credential.chain_path, credential.key_path)
        return context
