"""A stand-in istiod on grpcio: delta xDS and the certificate authority."""

import contextlib
import hashlib
import itertools
import os
import queue
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from cryptography import x509

from .apps import in_background
from .netns import host_port
from .pki import pem
from .protobuf import Message, encode
from .waiting import PATIENCE_S, wait_until

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # its handlers would stall each subprocess
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
import grpc  # noqa: E402

ADDRESS = "type.googleapis.com/istio.workload.Address"
AUTHORIZATION = "type.googleapis.com/istio.security.Authorization"
HOSTNAME = "istiod.istio-system.svc"
PORT = 15012
REQUEST_MOST_BYTES = 4 << 20
BACKDATING_S = 120
Code = grpc.StatusCode


def _json_value(value):
    for number, convert in [
        (2, lambda: struct.unpack("<d", value[2][0])[0]),
        (3, lambda: value.text(3)),
        (4, lambda: bool(value[4][0])),
        (5, lambda: _json_object(value.message(5))),
        (6, lambda: [_json_value(item) for item in value.message(6).messages(1)]),
    ]:
        if value[number]:
            return convert()
    return None


def _json_object(message):
    return {entry.text(1): _json_value(entry.message(2)) for entry in message.messages(1)}


def _discovery_request(data):
    message = Message(data)
    return SimpleNamespace(
        node_id=message.message(1).text(1),
        metadata=_json_object(message.message(1).message(3)),
        type=message.text(2),
        subscribe=message.texts(3),
        unsubscribe=message.texts(4),
        versions={entry.text(1): entry.text(2) for entry in message.messages(5)},
        nonce=message.text(6),
        error=message.message(7).text(2) if message[7] else None,
    )


class Resource:
    """`payload` is the packed Address or Authorization; None leaves it out."""

    def __init__(self, kind, name, payload, aliases=()):
        self.name = name
        self.aliases = list(aliases)
        has_version = kind == ADDRESS and payload is not None
        self.version = hashlib.sha256(payload).hexdigest()[:16] if has_version else ""
        any_field = None if payload is None else {1: kind, 2: payload}
        self.packed = encode({1: self.version, 2: any_field, 3: name})

    def with_aliases(self):
        return self.packed + encode({4: self.aliases})


class XdsStream:
    """One proxy's stream. `requests` has all that it sent, and `headers` those of the call."""

    def __init__(self, istiod, context):
        self.istiod = istiod
        self.headers = dict(context.invocation_metadata())
        self.requests = []
        self.watched = {}  # by type: the names, or None for all
        self.closed = False
        self._output = queue.SimpleQueue()
        self._nonces = (f"nonce-{number}" for number in itertools.count(1))
        self._answers = {}
        self._last_nonce = None

    def send_raw(self, message):
        self._output.put(message)

    def send(self, kind, resources=(), removed=()):
        """Sends packed resources, and returns the nonce."""
        nonce = self._last_nonce = next(self._nonces)
        self.send_raw(encode({2: list(resources), 4: kind, 5: nonce, 6: list(removed)}))
        return nonce

    def answer_to(self, nonce, timeout=PATIENCE_S):
        return wait_until(lambda: self._answers.get(nonce), f"the answer to {nonce}", timeout)

    def settle(self, timeout=PATIENCE_S):
        """Waits for the answer to the last response, and returns it; None if the stream ends."""
        nonce = self._last_nonce
        wait_until(lambda: not nonce or self.closed or nonce in self._answers, "an ACK", timeout)
        return self._answers.get(nonce)

    def end(self, code=Code.OK, details=""):
        self._output.put((code, details))

    def opening(self, kind):
        """Waits for the first request of the type."""
        return wait_until(lambda: [r for r in self.requests if r.type == kind], kind)[0]

    def push(self, kind, resources, removed):
        names = self.watched[kind]
        if names is not None:
            resources = [r for r in resources if names.intersection([r.name, *r.aliases])]
            removed = names.intersection(removed)
        if resources or removed:
            self.send(kind, [resource.packed for resource in resources], removed)

    def answer_opening(self, request):
        kind, held = request.type, {} if self.istiod.is_forgetful else request.versions
        if request.unsubscribe == ["*"]:
            self.watched[kind] = set()
            self._answer_demand([*held, *self.istiod.local_names(request.metadata["NODE_NAME"])])
            return
        self.watched[kind] = None
        known = self.istiod.resources[kind]
        fresh = [r.packed for r in known.values() if not r.version or held.get(r.name) != r.version]
        self.send(kind, fresh, [name for name in held if name not in known])

    def _answer_demand(self, names):
        asked = set(names) - self.watched[ADDRESS]
        known = self.istiod.resources[ADDRESS].values()
        found = [r for r in known if asked.intersection([r.name, *r.aliases])]
        self.watched[ADDRESS].update(asked, (resource.name for resource in found))
        missing = asked.difference(*([r.name, *r.aliases] for r in found))
        self.send(ADDRESS, [resource.with_aliases() for resource in found], missing)

    def _take(self, request):
        is_opening = not any(earlier.type == request.type for earlier in self.requests)
        self.requests.append(request)
        if request.nonce:
            self._answers[request.nonce] = request
        elif request.type in self.istiod.withheld:
            pass
        elif is_opening:
            self.answer_opening(request)
        elif request.subscribe:
            self._answer_demand(request.subscribe)
        else:
            self.watched[ADDRESS].difference_update(request.unsubscribe)

    def _read(self, requests):
        with contextlib.suppress(grpc.RpcError):
            for data in requests:
                with self.istiod.lock:
                    self._take(_discovery_request(data))

    def run(self, requests, context):
        reading = in_background(self._read, requests)
        reading.add_done_callback(lambda done: self.end(Code.INTERNAL, repr(done.exception())))
        try:
            while isinstance(item := self._output.get(), bytes):
                yield item
            context.set_code(item[0])
            context.set_details(item[1])
        finally:
            self.closed = True


class Istiod:
    """Listens on `ip` in `namespace`, with a certificate from `authority`, which also signs CSRs.

    A test may change the public attributes at any time; `credential` counts from the next start.
    """

    def __init__(self, namespace, ip, authority, hostname=HOSTNAME):
        self.namespace = namespace
        self.address = host_port(ip, PORT)
        self.credential = authority.issue(dns_names=[hostname])
        self.lock = threading.RLock()
        self.resources = {ADDRESS: {}, AUTHORIZATION: {}}
        self.local_names = lambda node: []  # what an on-demand proxy gets unasked
        self.withheld = set()  # types whose requests get no answer until release
        self.streams = []
        self.authority = authority
        self.csrs = []  # the CA's requests: csr, identity, lifetime_s, metadata, headers, time
        self.ca_failure = None  # a Code with which the CA refuses
        self.on_csr = self.sign  # gives the chain's PEM elements for one of `csrs`
        self.unix_path = None  # where it also serves in plaintext, from the next start
        self.is_forgetful = False  # like Cilium, it takes no notice of what a proxy holds
        self.asks_for_certificates = False
        self._server = None
        self.start()

    def start(self):
        methods = {
            "envoy.service.discovery.v3.AggregatedDiscoveryService": {
                "DeltaAggregatedResources": grpc.stream_stream_rpc_method_handler(self._discover)
            },
            "istio.v1.auth.IstioCertificateService": {
                "CreateCertificate": grpc.unary_unary_rpc_method_handler(self._certify)
            },
        }
        self._server = grpc.server(
            ThreadPoolExecutor(32),
            [grpc.method_handlers_generic_handler(*service) for service in methods.items()],
            options=[("grpc.max_receive_message_length", REQUEST_MOST_BYTES)],
        )
        pair = self.credential.key_pem, self.credential.chain_pem
        clients = (pem(self.authority.root.certificate), True) if self.asks_for_certificates else ()
        keys = grpc.ssl_server_credentials([pair], *clients)
        if self.unix_path:
            self._server.add_insecure_port(f"unix:{self.unix_path}")
        with self.namespace.entered():
            self._server.add_secure_port(self.address, keys)
        self._server.start()

    def stop(self):
        if self._server:
            assert self._server.stop(None).wait(PATIENCE_S)
        self._server = None
        for stream in self.streams:
            stream.end()

    close = stop

    def stream(self, number=1):
        """Waits for the stream with this number, counted from 1, to send both opening requests."""
        wait_until(lambda: len(self.streams) >= number, f"xDS stream {number}")
        self.streams[number - 1].opening(ADDRESS)
        self.streams[number - 1].opening(AUTHORIZATION)
        return self.streams[number - 1]

    @property
    def open_streams(self):
        return [stream for stream in self.streams if not stream.closed]

    def publish(self, kind, resources):
        """Makes these the only resources of the type, and pushes the difference."""
        with self.lock:
            old = self.resources[kind]
            new = self.resources[kind] = {resource.name: resource for resource in resources}
            changed = [
                r for r in new.values() if r.name not in old or old[r.name].packed != r.packed
            ]
            for stream in self.open_streams:
                if kind in stream.watched:
                    stream.push(kind, changed, [name for name in old if name not in new])

    def release(self, kind):
        """Answers the opening requests that were withheld."""
        with self.lock:
            self.withheld.discard(kind)
            for stream in self.open_streams:
                openings = [request for request in stream.requests if request.type == kind]
                if openings and kind not in stream.watched:
                    stream.answer_opening(openings[0])

    def _discover(self, requests, context):
        self.streams.append(stream := XdsStream(self, context))
        return stream.run(requests, context)

    def sign(self, request, identity=None, **times):
        """The chain for a request. `times` are the starts_s and ends_s of Authority.certify."""
        times = {"starts_s": -BACKDATING_S, "ends_s": request.lifetime_s, **times}
        leaf = self.authority.certify(
            request.csr.public_key(), identity or request.identity, **times
        )
        return list(
            map(pem, [leaf, *self.authority.intermediates, self.authority.root.certificate])
        )

    def _certify(self, data, context):
        message = Message(data)
        csr = x509.load_pem_x509_csr(message[1][0])
        names = csr.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        request = SimpleNamespace(
            csr=csr,
            identity=names.get_values_for_type(x509.UniformResourceIdentifier)[0],
            lifetime_s=message[3][0],
            metadata=_json_object(message.message(4)),
            headers=dict(context.invocation_metadata()),
            time=time.monotonic(),
        )
        self.csrs.append(request)
        if self.ca_failure:
            context.abort(self.ca_failure, "the test says no")
        return encode({1: self.on_csr(request)})
