"""One node with the program under test, three captured pods, and a world around them.

The world is one namespace that holds every other address of a case. Its servers, and the pods',
answer QUESTION with how the connection came to them.
"""

import collections
import contextlib
import functools
import json
import re
import signal
import socket
import struct

from .. import hbone
from ..apps import echo
from ..endpoints import STATS, fetch
from ..grid import Grid
from ..istio import Istio, policy_resource, service_resource, workload_resource
from ..istiod import ADDRESS, AUTHORIZATION
from ..netns import add_address, host_port
from ..pki import spiffe
from ..waiting import wait_until

Place = collections.namedtuple("Place", "namespace ips")
PODS = {
    "cart": Place("shop", ["10.1.0.2", "fd00:1::2"]),
    "db": Place("shop", ["10.1.0.3", "fd00:1::3"]),
    "bank": Place("pay", ["10.1.0.4", "fd00:1::4"]),
}
WORLD_SIZE = 24
APP_PORTS = (80, 8080, 9090, 15088)
CLOSED_PORT = 81
TUNNEL_PORTS = (hbone.PORT, 15009)
FAR_IDENTITY = spiffe("far", "shop")  # answers behind every network gateway
QUESTION = b"how did this come?\n"
PROXY_SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
REFUSED = "refused"
SERIES = re.compile(r"^istio_tcp_connections_(opened|closed)_total\{(.*)\} (\d+)$", re.MULTILINE)
LABEL = re.compile(r'(\w+)="([^"]*)"')


def is_refusal(path):
    return path.startswith(REFUSED)


def world_ips(number):
    return [f"10.9.0.{number}", f"fd00:9::{number}"]


def pod_record(name, **more):
    namespace, ips = PODS[name]
    record = {"uid": f"Kubernetes//Pod/{namespace}/{name}", "name": name, "namespace": namespace}
    record |= {"serviceAccount": name, "node": "n1", "workloadIps": ips, "protocol": "HBONE"}
    return record | more


def _read_until(connection, ending):
    data = b""
    while not data.endswith(ending):
        chunk = connection.recv(4096)
        if not chunk:
            raise ConnectionResetError("closed before the end of the message")
        data += chunk
    return data


def _ip(address):
    return address[0].removeprefix("::ffff:")


def _proxy_header(data):
    """Its fields but for the source port, which is the kernel's choice."""
    if data[13] >> 4 == 0:
        return f"with no addresses {data[16:]}"
    family, size = (socket.AF_INET, 4) if data[13] >> 4 == 1 else (socket.AF_INET6, 16)
    source, target, _, port = struct.unpack_from(f"!{size}s{size}sHH", data, 16)
    target = host_port(socket.inet_ntop(family, target), port)
    return f"{socket.inet_ntop(family, source)} to {target} {data[20 + 2 * size :]}"


def _answer(connection, path, headers=None):
    before = _read_until(connection, QUESTION).removesuffix(QUESTION)
    if before.startswith(PROXY_SIGNATURE):
        path += f", with a PROXY header {_proxy_header(before)}"
    connection.sendall(json.dumps([path, headers or {}]).encode() + b"\n")
    echo(connection)


def _ends(connection):
    local = connection.getsockname()
    return f"{host_port(_ip(local), local[1])} from {_ip(connection.getpeername())}"


def _serve_application(connection):
    _answer(connection, f"TCP to {_ends(connection)}")


def ask(connection):
    """The path by which the connection came, and the headers of its CONNECT if it had one."""
    connection.sendall(QUESTION)
    return json.loads(_read_until(connection, b"\n"))


class Rig:
    """A subclass gives `running`, `settle` and `observations`, as compare.py calls them."""

    KEPT = frozenset()  # keys that shrinking never leaves out
    ATOMS = frozenset()  # keys whose values it keeps whole

    def __init__(self, name, binary, tmp_path_factory):
        self.name = name
        self.binary = binary
        self.grid = Grid(tmp_path_factory.mktemp(name))
        self.istio = Istio(self.grid)
        self.istio.env.update(RUST_LOG="info", CONNECTION_TERMINATION_DEADLINE="1ms")
        (self.node,) = self.grid.add_nodes(1)
        self.pods = {name: self.node.add_pod(name, namespace=PODS[name].namespace) for name in PODS}
        self.world = self.node.add_outsider("world")
        ips = [ip for number in range(1, WORLD_SIZE + 1) for ip in world_ips(number)]
        self.world.ip_batch([add_address(ip, "lo") for ip in ips])
        ranges = zip(["10.9.0.0/24", "fd00:9::/64"], self.world.ips)
        self.node.ip_batch(
            [f"route add {cidr} via {ip} dev {self.world.link}" for cidr, ip in ranges]
        )
        for namespace in [self.world, *self.pods.values()]:
            # Or what one case leaves could keep the next from listening.
            namespace.sysctl({"net.ipv4.tcp_max_tw_buckets": 0})
            for port in APP_PORTS:
                namespace.serve(port, _serve_application)
        for port in TUNNEL_PORTS:
            self.world.serve(port, self._serve_tunnel)
        self.context = functools.cache(self._context)
        self.case = None
        self.held = contextlib.ExitStack()  # what ends with the case

    def _context(self, identity, server=False):
        return self.grid.ca.tls_context(self.grid.ca.issue(identity), server)

    def server_context(self, ip):
        """With which the world answers a tunnel to this address."""
        raise ConnectionRefusedError(f"no proxy is at {ip}")

    def _serve_tunnel(self, connection):
        context = self.server_context(_ip(connection.getsockname()))
        self._run_tunnel(connection, context, f"HBONE to {_ends(connection)}")

    def _run_tunnel(self, transport, context, way):
        def on_request(stream):
            authority = stream.request[":authority"]
            client = stream.tunnel.peer_certificate and stream.tunnel.peer_identity
            path = f"{way} as {client} for {authority}"
            stream.respond(headers=[("baggage", "k8s.namespace.name=afar,service.name=remote")])
            # Only a network gateway is asked for a hostname, and what it carries is a tunnel.
            if authority[0].isalpha() and isinstance(transport, socket.socket):
                self._run_tunnel(stream, self.context(FAR_IDENTITY, True), f"{path}, then HBONE")
            else:
                with contextlib.suppress(OSError):
                    _answer(stream, path, stream.request)
            stream.close()

        tunnel = hbone.Tunnel(transport, context, on_request)
        tunnel.wait_closed()
        tunnel._writing.result()

    def publish(self, workloads, services=(), policies=(), services_first=False):
        """Records arrive in the order given."""
        addresses = [
            [workload_resource({"services": {}, **record}) for record in workloads],
            list(map(service_resource, services)),
        ]
        istiod = self.istio.istiod
        istiod.publish(AUTHORIZATION, [policy_resource({"dryRun": False, **p}) for p in policies])
        istiod.publish(ADDRESS, sum(addresses[:: -1 if services_first else 1], []))
        for stream in istiod.open_streams:
            stream.settle()

    @contextlib.contextmanager
    def launched(self, **env):
        """A new process for each case, so that a seed gives the same alone as after others."""
        self.grid.daemons.remove(self.istio.launch(self.node, binary=self.binary, **env))
        self._counted = collections.Counter()
        try:
            yield
        finally:
            self.stop()
            istiod = self.istio.istiod
            wait_until(lambda: not istiod.open_streams, "the proxy's xDS stream to end")
            istiod.streams.clear()
            for connection in self.istio.cni(self.node).connections:
                connection.close()

    def stop(self):
        self.held.close()
        daemon = self.node.daemon
        if self.name == "hboned":
            daemon.signal(signal.SIGTERM)
            daemon.check_end()
        else:  # How ztunnel ends is not under test, and an unready one ignores SIGTERM.
            daemon.signal(signal.SIGKILL)
            daemon.process.wait()

    def _scrape(self):
        counts = {"opened": collections.Counter(), "closed": collections.Counter()}
        for event, labels, count in SERIES.findall(fetch(self.node, STATS, "/metrics").text):
            counts[event][labels] = int(count)
        return counts["opened"].total() == counts["closed"].total() and [counts["closed"]]

    def newly_counted(self):
        """The labels of each series that has grown since the last call."""
        (closed,) = wait_until(self._scrape, "every connection to be counted as closed")
        fresh, self._counted = closed - self._counted, closed
        return [dict(LABEL.findall(labels)) for labels in fresh]

    def open(self, probe, context=None):
        """The connection that a probe describes. It raises an OSError if that is refused.

        "from" is a pod or an address of the world. With "authority", the world speaks HBONE.
        """
        if probe["from"] in self.pods:
            return self.held.enter_context(
                self.pods[probe["from"]].connect(probe["to"], probe["port"])
            )
        port = hbone.PORT if "authority" in probe else probe["port"]
        connection = self.held.enter_context(self.world.connect(probe["to"], port, probe["from"]))
        if "authority" not in probe:
            return connection
        tunnel = hbone.Tunnel(connection, context or self.context(probe["identity"]))
        self.held.callback(tunnel.close)
        stream = tunnel.connect(probe["authority"], list(probe.get("headers", {}).items()))
        if stream.status != 200:
            raise ConnectionRefusedError(stream.status)
        return stream

    def follow(self, probe, context=None):
        """What `ask` gives, or how the connection was refused. A reset counts like an EOF."""
        try:
            with contextlib.closing(self.open(probe, context)) as connection:
                return ask(connection)
        except TimeoutError:
            return "no answer", {}
        except OSError as error:
            is_status = isinstance(error, ConnectionRefusedError) and error.errno is None
            return f"{REFUSED} with {error}" if is_status else REFUSED, {}

    def is_whole(self, case):
        """Whether what shrinking has left can still be run."""
        return True

    def is_uncertain(self, probe):
        """Whether chance or time has a part in the answer, so that it takes several rounds."""
        return False

    def is_conclusive(self, difference):
        """Whether asking again could not make the difference go away."""
        return True

    def close(self):
        self.grid.close()
