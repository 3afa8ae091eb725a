"""Nodes and pods in network namespaces.

                     hub
         10.0.1.2  /     \\  10.0.2.2        (fd00:0:N::2)
                 n1       n2                 one daemon each
       10.1.0.2 /  \\       \\ 10.2.0.2       (fd00:N::2)
              pod  pod     pod

Nothing leads out of the grid, and the machine's own namespace is not touched.
"""

import contextlib
import errno
import ipaddress
import itertools
import signal
from pathlib import Path

from .daemon import BINARY, WORKERS, Daemon
from .netns import Namespace, add_address, family_of
from .pki import Authority, spiffe
from .waiting import wait_until

DEFAULT_SETTINGS = {
    "workers": WORKERS,
    "logLevel": "debug",
    "logFormat": "json",
    "drainDeadline": "1s",
}
NO_DUPLICATE_DETECTION = {"net.ipv6.conf.default.accept_dad": 0}
FORWARDING = {"net.ipv4.ip_forward": 1, "net.ipv6.conf.all.forwarding": 1}
# The kernel delays carrier by up to a second when both ends of a veth have the same index.
_link_indexes = itertools.count(100)


def _link(upper, lower, gateways, addresses, ranges=()):
    """Joins two namespaces. `lower` gets eth0 and default routes; `upper` routes `ranges` to it."""
    index, peer_index = next(_link_indexes), next(_link_indexes)
    link = f"veth{index}"
    above = [
        f"link add {link} index {index} up type veth "
        f"peer name eth0 index {peer_index} netns {lower.path}"
    ]
    below = ["link set lo up", "link set eth0 up"]
    for gateway, address, prefix in itertools.zip_longest(gateways, addresses, ranges):
        above += [add_address(gateway, link), f"route add {address} dev {link}"]
        above += [f"route add {prefix} via {address} dev {link}"] if prefix else []
        below += [add_address(address, "eth0"), f"route add {gateway} dev eth0"]
        below += [f"route add default via {gateway} dev eth0"]
    upper.ip_batch(above)
    lower.ip_batch(below)
    return link


def _answers(namespace, ip):
    """Whether `ip` refuses a connection to a closed port, which takes a packet each way."""
    with namespace.socket(family_of(ip)) as probe:
        probe.settimeout(0.05)
        return probe.connect_ex((ip, 9)) == errno.ECONNREFUSED


class Pod(Namespace):
    """Tests may edit `record`, its workload in the mesh, and replace `credential`."""

    def __init__(self, node, name, namespace, service_account, families, record):
        super().__init__()
        self.node = node
        self.name = name
        self.namespace = namespace
        self.service_account = service_account or name
        self.uid = f"Kubernetes//Pod/{namespace}/{name}"
        self.identity = spiffe(self.service_account, namespace)
        self.credential = node.grid.ca.issue(self.identity)
        self.enrolled = False
        gateways = {4: f"10.{node.number}.0.1", 6: f"fd00:{node.number}::1"}
        offset = len(node.pods) + 1
        ips = {family: str(ipaddress.ip_address(gateways[family]) + offset) for family in families}
        self.ipv4, self.ipv6 = ips.get(4), ips.get(6)
        self.ips = list(ips.values())
        self.ip = self.ips[0]
        self.record = {
            "uid": self.uid,
            "name": name,
            "namespace": namespace,
            "serviceAccount": self.service_account,
            "trustDomain": "cluster.local",
            "node": node.name,
            "workloadIps": list(self.ips),
            "protocol": "HBONE",
            "services": {},
            **record,
        }
        self.sysctl(NO_DUPLICATE_DETECTION if self.ipv6 else {"net.ipv6.conf.all.disable_ipv6": 1})
        self.link = _link(node, self, [gateways[family] for family in families], self.ips)

    def capture(self, action="install", *options):
        self.node.run(BINARY, "capture", action, "--netns", self.path, *options)

    def local_workload(self):
        return {
            "name": self.name,
            "namespace": self.namespace,
            "serviceAccount": self.service_account,
            "networkNamespace": self.path,
            "certificate": str(self.credential.chain_path),
            "key": str(self.credential.key_path),
        }


class Node(Namespace):
    def __init__(self, grid, number):
        super().__init__()
        self.grid = grid
        self.number = number
        self.name = f"n{number}"
        self.ips = [f"10.0.{number}.2", f"fd00:0:{number}::2"]
        self.ip = self.ips[0]
        self.pods = []
        self.settings = {}
        self.daemon = None
        self.sysctl(NO_DUPLICATE_DETECTION | FORWARDING)
        gateways = [f"10.0.{number}.1", f"fd00:0:{number}::1"]
        ranges = [f"10.{number}.0.0/16", f"fd00:{number}::/64"]
        self.link = _link(grid.hub, self, gateways, self.ips, ranges)

    def add_peer(self, name, namespace="default", service_account=None, families=(4, 6), **record):
        """A workload of the mesh that no daemon serves, so that the test can play its proxy."""
        pod = Pod(self, name, namespace, service_account, families, record)
        self.pods.append(pod)
        return pod

    def add_pod(self, name, **options):
        """A captured pod, served by this node's daemon. Options are those of add_peer."""
        pod = self.add_peer(name, **options)
        pod.capture()
        pod.enrolled = True
        return pod

    def add_outsider(self, name, **options):
        """A host that the mesh knows nothing of."""
        pod = self.add_peer(name, **options)
        pod.record = None
        return pod

    def config(self):
        grid = self.grid
        return {
            "settings": {"nodeName": self.name, **grid.settings, **self.settings},
            "trustRoots": [str(path) for path in grid.trust_roots],
            "workloads": [pod.record for pod in grid.pods if pod.record] + grid.workloads,
            "services": grid.services,
            "policies": grid.policies,
            "localWorkloads": [pod.local_workload() for pod in self.pods if pod.enrolled],
        }

    def launch(self, config=None, **options):
        """Starts a Daemon here and does not wait for it. The grid checks how it ends."""
        self.daemon = Daemon(self, self.grid.folder, config, **options)
        self.grid.daemons.append(self.daemon)
        return self.daemon

    def start(self, **options):
        return self.launch(self.config(), **options).wait_ready()


class Grid:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.ca = Authority(folder)
        self.trust_roots = [self.ca.path]
        self.settings = dict(DEFAULT_SETTINGS)
        self.workloads = []  # records beyond those of the pods
        self.services = []
        self.policies = []
        self.nodes = []
        self.daemons = []
        self.hub = Namespace()
        self.hub.sysctl(NO_DUPLICATE_DETECTION | FORWARDING)
        self.hub.ip_batch(["link set lo up"])

    @property
    def pods(self):
        return [pod for node in self.nodes for pod in node.pods]

    def add_nodes(self, count):
        """Returns the new nodes once every node reaches all the others, in both families."""
        for _ in range(count):
            self.nodes.append(Node(self, len(self.nodes) + 1))
        for source, target in itertools.permutations(self.nodes, 2):
            for ip in target.ips:
                wait_until(lambda s=source, ip=ip: _answers(s, ip), f"{source.name} to reach {ip}")
        return self.nodes[-count:]

    def add_service(self, name, endpoints=(), ports=None, namespace="default", **record):
        """A service with an IPv4 and an IPv6 VIP, by default from port 80 to 8080."""
        number = len(self.services) + 1
        service = Service(
            name=name,
            namespace=namespace,
            hostname=f"{name}.{namespace}.svc.cluster.local",
            vips=[f"/10.200.0.{number}", f"/fd00:200::{number}"],
            ports=ports or {"80": 8080},
        )
        service.update(record)
        self.services.append(service)
        for pod in endpoints:
            pod.record["services"][service.key] = dict(service["ports"])
        return service

    def add_hostname_service(self, hostname):
        """A service whose one endpoint is a hostname, reached by plain TCP."""
        service = self.add_service(hostname.replace(".", "-"))
        record = {"uid": hostname, "name": service["name"], "namespace": "default"}
        record |= {"workloadIps": [], "hostname": hostname, "protocol": "TCP"}
        self.workloads.append(record | {"services": {service.key: {"80": 8080}}})
        return service

    def add_policy(self, name, action, rules, scope="Namespace", namespace="default", **record):
        policy = {"name": name, "namespace": namespace, "scope": scope, "action": action}
        self.policies.append({**policy, "dryRun": False, "rules": rules, **record})
        return self.policies[-1]

    def start(self, **settings):
        """Starts a daemon on each node that has a captured pod, and waits until all are ready."""
        self.settings.update(settings)
        nodes = [node for node in self.nodes if any(pod.enrolled for pod in node.pods)]
        for daemon in [node.launch(node.config()) for node in nodes]:
            daemon.wait_ready()

    def reload(self):
        """Gives every daemon the grid's present state."""
        for node in self.nodes:
            if node.daemon:
                outcome = node.daemon.reload(node.config())
                assert outcome["level"] == "info", outcome

    def close(self):
        namespaces = [*self.pods, *self.nodes, self.hub]
        with contextlib.ExitStack() as last:
            for namespace in namespaces:
                last.callback(namespace.close)
            for daemon in self.daemons:
                last.callback(daemon.check_end)
            # Applications go first, so that the daemons have nothing to drain.
            for pod in self.pods:
                pod.close_contents()
            for daemon in self.daemons:
                daemon.signal(signal.SIGTERM)


class Service(dict):
    """A service's record, with shorthands."""

    @property
    def key(self):
        return f"{self['namespace']}/{self['hostname']}"

    @property
    def ips(self):
        return [vip.split("/")[1] for vip in self["vips"]]

    @property
    def ip(self):
        return self.ips[0]
