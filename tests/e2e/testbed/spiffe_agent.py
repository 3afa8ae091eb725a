"""A stand-in SPIFFE agent on grpcio, with the Workload, Broker and Delegated Identity APIs."""

import queue
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from . import spiffe_wire
from .istiod import Code, grpc
from .pki import pem
from .protobuf import Message
from .spiffe_wire import Grant
from .waiting import PATIENCE_S

APIS = ["workload", "broker", "delegated"]
DAEMON = "spiffe://cluster.local/hboned"
POD_REFERENCE = "type.googleapis.com/spiffe.broker.KubernetesObjectReference"


class Agent:
    """`grants` has a Grant for each pod's name. After a change to it or to `bundles`, push."""

    def __init__(self, grid, api):
        self.grid, self.api = grid, api
        self._folder = tempfile.TemporaryDirectory()  # a socket's path must be short
        self.plain, self.secure = (f"{self._folder.name}/{name}" for name in ("api", "broker"))
        self.bundles = {"cluster.local": [grid.ca]}
        self.grants = {}
        self.own = Grant(DAEMON, grid.ca)
        self.credential = grid.ca.issue("spiffe://cluster.local/spire/agent/test/1")
        self.failures = {}  # by a pod's name: the Code that ends its streams
        self.streams = []  # name (None for the node's), request, closed
        self._lock = threading.RLock()
        self._server = None
        grid.hub.own(self)

    @property
    def env(self):
        return {
            "workload": {
                "CA_PROVIDER": "spiffe_workload",
                "SPIFFE_ENDPOINT_SOCKET": f"unix://{self.plain}",
            },
            "broker": {
                "CA_PROVIDER": "spiffe_broker",
                "SPIFFE_BROKER_SOCKET": self.secure,
                "SPIFFE_BROKER_WORKLOAD_API_SOCKET": self.plain,
            },
            "delegated": {
                "SPIRE_ENABLED": "true",
                "SPIRE_ADMIN_ENDPOINT_SOCKET": f"unix:{self.plain}",
            },
        }[self.api]

    def register(self, pod, authority=None, **options):
        grant = self.grants[pod.name] = Grant(pod.identity, authority or self.grid.ca, **options)
        self.push()
        return grant

    def open_streams(self, name):
        return [stream for stream in self.streams if stream.name == name and not stream.closed]

    def push(self):
        with self._lock:
            for stream in self.streams:
                self._answer(stream)

    def _answer(self, stream):
        answer = self.failures.get(stream.name) or stream.make()
        if answer != stream.last:
            stream.last = answer
            stream.output.put(answer)

    def _stream(self, context, header, name, request, make):
        if header and dict(context.invocation_metadata()).get(header) != "true":
            context.abort(Code.INVALID_ARGUMENT, "the security header is missing")
        stream = SimpleNamespace(name=name, request=request, make=make, last=None, closed=False)
        stream.output, stream.caller = (
            queue.SimpleQueue(),
            context.auth_context().get("x509_pem_cert"),
        )
        context.add_callback(lambda: stream.output.put(Code.CANCELLED))
        with self._lock:
            self.streams.append(stream)
            self._answer(stream)
        try:
            while isinstance(item := stream.output.get(), bytes):
                yield item
            context.set_code(item)
        finally:
            stream.closed = True

    def _of(self, name):
        return [self.grants[name]] if name in self.grants else []

    def _workload(self, _, context):
        def make():
            given = [self.own] if self.api == "broker" else list(self.grants.values())
            return spiffe_wire.grants(given, self.bundles) if given else Code.PERMISSION_DENIED

        return self._stream(context, "workload.spiffe.io", None, None, make)

    def _broker(self, data, context):
        typed = Message(data).message(1).message(1)
        pod = typed.message(2)
        resource = pod.message(1).text(1), pod.message(1).text(2)
        if (typed.text(1), resource) != (POD_REFERENCE, ("pods", "core")):
            context.abort(Code.INVALID_ARGUMENT, "not a pod")
        name = pod.message(2).text(2)
        request = {"ns": pod.message(2).text(1), "pod-uid": pod.text(3)}
        return self._stream(
            context,
            "broker.spiffe.io",
            name,
            request,
            lambda: spiffe_wire.grants(self._of(name), self.bundles),
        )

    def _delegated(self, data, context):
        selectors = [s.text(2) for s in Message(data).messages(1) if s.text(1) == "k8s"]
        request = dict(selector.split(":", 1) for selector in selectors)
        name = request["pod-name"]
        return self._stream(
            context, None, name, request, lambda: spiffe_wire.delegated_grants(self._of(name))
        )

    def _bundles(self, _, context):
        return self._stream(
            context, None, None, None, lambda: spiffe_wire.node_bundles(self.bundles)
        )

    def start(self):
        services = {
            "SpiffeWorkloadAPI": {"FetchX509SVID": self._workload},
            "spiffe.broker.API": {"SubscribeToX509SVID": self._broker},
            "spire.api.agent.delegatedidentity.v1.DelegatedIdentity": {
                "SubscribeToX509SVIDs": self._delegated,
                "SubscribeToX509Bundles": self._bundles,
            },
        }
        handlers = [
            grpc.method_handlers_generic_handler(
                service,
                {name: grpc.unary_stream_rpc_method_handler(m) for name, m in methods.items()},
            )
            for service, methods in services.items()
        ]
        self._server = grpc.server(ThreadPoolExecutor(600), handlers)
        self._server.add_insecure_port(f"unix:{self.plain}")
        keys = [(self.credential.key_pem, self.credential.chain_pem)]
        mutual = grpc.ssl_server_credentials(keys, pem(self.grid.ca.certificate), True)
        self._server.add_secure_port(f"unix:{self.secure}", mutual)
        self._server.start()
        return self

    def stop(self):
        if self._server:
            assert self._server.stop(None).wait(PATIENCE_S)
        self._server = None

    def close(self):
        self.stop()
        self._folder.cleanup()


def without_files(config):
    """The configuration, with no certificate, key or root."""
    for workload in config["localWorkloads"]:
        del workload["certificate"], workload["key"]
    del config["trustRoots"]
    return config
