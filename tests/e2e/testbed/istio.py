"""Runs a grid as Istio would: istiod in the hub, istio-cni on each node, and no config file."""

import http.client
import shutil

from . import xds_records
from .daemon import BINARY, Daemon
from .istio_cni import IstioCni
from .istiod import ADDRESS, AUTHORIZATION, HOSTNAME, Istiod, Resource
from .protobuf import encode
from .waiting import wait_until

ISTIOD_IP = "10.255.0.1"
READINESS_PORT = 15021
TOKEN = "the-first-token"


def workload_resource(record):
    aliases = [f"{record.get('network', '')}/{ip}" for ip in record["workloadIps"]]
    return Resource(ADDRESS, record["uid"], encode(xds_records.workload(record)), aliases)


def service_resource(record):
    name = f"{record['namespace']}/{record['hostname']}"
    return Resource(ADDRESS, name, encode(xds_records.service(record)), record["vips"])


def policy_resource(record):
    name = f"{record['namespace']}/{record['name']}"
    return Resource(AUTHORIZATION, name, encode(xds_records.policy(record)))


def http_get(namespace, port, path):
    """The status and text from a port on the namespace's loopback."""
    client = http.client.HTTPConnection("localhost")
    with namespace.connect("127.0.0.1", port) as client.sock:
        client.request("GET", path)
        response = client.getresponse()
        return response.status, response.read().decode()


def readiness(node):
    """The text of the node's readiness probe, or None while nothing answers."""
    try:
        return http_get(node, READINESS_PORT, "/healthz/ready")[1].strip()
    except ConnectionError:
        return None


def wait_ready(node):
    def is_ready():
        assert node.daemon.process.poll() is None, node.daemon.output()
        return readiness(node) == "ready"

    wait_until(is_ready, f"{node.name} to be ready")


class Istio:
    """`env` goes to every proxy, and `token_path` and `roots_path` are the files that it names."""

    def __init__(self, grid):
        self.grid = grid
        grid.hub.ip_batch([f"address add {ISTIOD_IP} dev lo"])
        self.istiod = grid.hub.own(Istiod(grid.hub, ISTIOD_IP, grid.ca))
        self.istiod.local_names = self._local_names
        self.token_path = grid.folder / "istio-token"
        self.token_path.write_text(TOKEN)
        self.roots_path = grid.folder / "istio" / "root-cert.pem"
        self.roots_path.parent.mkdir()
        shutil.copy(grid.ca.path, self.roots_path)
        self._cnis = {}
        self.env = {
            "XDS_ADDRESS": self.istiod.address,
            "CA_ADDRESS": self.istiod.address,
            "ALT_XDS_HOSTNAME": HOSTNAME,
            "ALT_CA_HOSTNAME": HOSTNAME,
            "XDS_ROOT_CA": self.roots_path,
            "CA_ROOT_CA": self.roots_path,
            "AUTH_TOKEN": self.token_path,
            "POD_NAMESPACE": "istio-system",
            "ISTIO_META_DNS_CAPTURE": "false",
            "ZTUNNEL_WORKER_THREADS": grid.settings["workers"],
            "CONNECTION_TERMINATION_DEADLINE": "1s",
            "RUST_LOG": "debug",
        }

    @property
    def workloads(self):
        return [pod.record for pod in self.grid.pods if pod.record] + self.grid.workloads

    def _local_names(self, node_name):
        return [record["uid"] for record in self.workloads if record.get("node") == node_name]

    def cni(self, node):
        if node not in self._cnis:
            self._cnis[node] = node.own(IstioCni(node))
        return self._cnis[node]

    def push(self):
        """Publishes the grid's present state, and waits for each proxy's answer."""
        services = map(service_resource, self.grid.services)
        self.istiod.publish(AUTHORIZATION, map(policy_resource, self.grid.policies))
        self.istiod.publish(ADDRESS, [*map(workload_resource, self.workloads), *services])
        return [stream.settle() for stream in self.istiod.open_streams]

    def launch(self, node, inside=None, binary=BINARY, wrapper=(), **env):
        """Starts the node's proxy, perhaps `inside` a pod. A variable that is None is left out."""
        own = {
            "NODE_NAME": node.name,
            "POD_NAME": f"ztunnel-{node.name}",
            "INSTANCE_IP": node.ip,
            "INPOD_UDS": self.cni(node).path,
        }
        env = {name: value for name, value in (own | self.env | env).items() if value is not None}
        options = {"env": env, "arguments": ("proxy", "ztunnel"), "binary": binary}
        options["wrapper"] = wrapper
        node.daemon = Daemon(inside or node, self.grid.folder, **options)
        self.grid.daemons.append(node.daemon)
        return node.daemon

    def start(self, *nodes, **options):
        """Pushes, and starts a ready proxy on each node: by default, each with an enrolled pod."""
        nodes = nodes or [n for n in self.grid.nodes if any(pod.enrolled for pod in n.pods)]
        self.push()
        for node in nodes:
            self.launch(node, **options)
        for node in nodes:
            wait_ready(node)
