"""The rig for certificates: whether istiod is trusted, a pod gets its own, and peers get in.

| Key of a case | Holds (see certificates.py) |
|---|---|
| roots | The bundle that ends the CA's answers |
| own | What comes before it: the pods' leaf, but for its key and URI, and intermediates |
| istiod, istiodRoots | The chain that istiod presents, and the bundle that it is held to |
| lists | Revocation lists |
| caDelay | Seconds that the CA takes for the client pod |

A probe's "chain" is what the world presents, as a client or as a server.
"""

import contextlib
import json
import re
import ssl
import time
from types import SimpleNamespace

from ..istio import readiness
from ..pki import spiffe
from ..waiting import wait_until
from .certificates import bundle_pem, certificate_pem, key_pem, list_pem
from .compare import OUTCOME
from .rig import PODS, Rig, is_refusal, pod_record

PEER = spiffe("peer", "shop")
NO_ISTIOD = "does not trust istiod"
TLS_TROUBLE = re.compile("certificate|issuer|handshake|tls", re.IGNORECASE)


def _peer_record(ip):
    record = {"uid": ip, "name": "peer", "namespace": "shop", "serviceAccount": "peer"}
    return record | {"workloadIps": [ip], "protocol": "HBONE"}


class ChainRig(Rig):
    KEPT = frozenset(
        [
            "subject",
            "issuer",
            "key",
            "signer",
            "uris",
            "dnsNames",
            "roots",
            "own",
            "istiod",
            "istiodRoots",
        ]
    )
    ATOMS = frozenset(["days", "uris", "dnsNames"])

    def is_whole(self, case):
        chains = [case["own"], case["istiod"]]
        has_leaves = all(chain and "subject" not in chain[0] for chain in chains)
        return has_leaves and case["roots"] and case["istiodRoots"]

    def _presenting(self, chain, server):
        """Only the program under test judges certificates: this side sends and takes any."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        context.set_ciphers("DEFAULT:@SECLEVEL=0")
        context.set_alpn_protocols(["h2"])
        path = self.grid.folder / "peer.pem"
        path.write_bytes(bundle_pem(chain) + key_pem(chain[0]["key"]))
        context.load_cert_chain(path)
        return context

    def server_context(self, ip):
        return self._server_context

    def _certify(self, request):
        case = self.case
        if request.identity == spiffe("cart", "shop"):
            time.sleep(case.get("caDelay", 0))
        leaf, *intermediates = case["own"]
        leaf = certificate_pem(leaf | {"uris": [request.identity]}, request.csr.public_key())
        return [leaf, *map(certificate_pem, intermediates), bundle_pem(case["roots"])]

    @contextlib.contextmanager
    def running(self, case):
        self.case = case
        istiod = self.istio.istiod
        istiod.stop()
        chain, key = bundle_pem(case["istiod"]), key_pem(case["istiod"][0]["key"])
        istiod.credential = SimpleNamespace(chain_pem=chain, key_pem=key)
        istiod.on_csr = self._certify
        istiod.start()
        self.istio.roots_path.write_bytes(bundle_pem(case["istiodRoots"]))
        lists = self.grid.folder / "lists.pem"
        lists.write_bytes(b"".join(map(list_pem, case.get("lists", []))))
        # Each server has an address of its own, so that no tunnel is used twice.
        servers = [p["to"] for p in case["probes"] if "chain" in p and p["from"] in PODS]
        self.publish([*map(pod_record, PODS), *map(_peer_record, servers)])
        with self.launched(CRL_PATH=lists if case.get("lists") else None):
            yield

    def settle(self):
        daemon = self.node.daemon

        def state():
            assert daemon.process.poll() is None, daemon.output()
            complaints = [line for line in daemon.log if line.get("level") in ("warn", "error")]
            about_xds = [json.dumps(line) for line in complaints if "xds" in line["scope"]]
            if any(map(TLS_TROUBLE.search, about_xds)):
                return NO_ISTIOD
            return readiness(self.node) == "ready" and "ready"

        self._state = wait_until(state, "the proxy to be ready, or to refuse istiod")

    def observations(self, probe):
        if self._state == NO_ISTIOD:
            yield {OUTCOME: {NO_ISTIOD}}
            return
        is_inbound = probe["from"] not in PODS
        context = "chain" in probe and self._presenting(probe["chain"], server=not is_inbound)
        self._server_context = context
        path, _ = self.follow(probe, context)
        seen = {OUTCOME: {path}}
        counted = self.newly_counted()
        if is_inbound and not is_refusal(path):
            seen["principal"] = {labels["source_principal"] for labels in counted}
        yield seen
