"""What is compared. Each column puts its proxies between the pods of the same two nodes."""

import dataclasses
import os
import subprocess

from testbed.daemon import BINARY
from testbed.grid import Pod
from testbed.istio import Istio
from testbed.waiting import wait_until

PORTS = ECHO_PORT, SINK_PORT, HTTP_PORT, REDIS_PORT = 8080, 8081, 8082, 8083
ZTUNNEL = os.environ.get("HBONED_ZTUNNEL")
FRESH_ADDRESSES = 100
HAPROXY_PORT_OFFSET = 10000


@dataclasses.dataclass
class Route:
    """The client reaches the server's ports by dialling `ip`, through the processes `pids`."""

    client: Pod
    server: Pod
    ip: str
    pids: list[int]
    fresh_ips: tuple[str, ...] = ()  # of the server, each needing a tunnel of its own


def add_pods(grid, captured):
    nodes = grid.add_nodes(2)
    pods = [
        (node.add_pod if captured else node.add_peer)(name)
        for node, name in zip(nodes, ["client", "server"])
    ]
    for pod in pods:
        # Or a fast column would run out of ports, and measure the search for one.
        pod.sysctl({"net.ipv4.ip_local_port_range": "20000 65000", "net.ipv4.tcp_tw_reuse": 1})
    return pods


def direct(grid, options):
    client, server = add_pods(grid, captured=False)
    return Route(client, server, server.ip, [])


def relays(grid, options):
    """The floor: two relays behind the same capture rules, which only copy."""
    client, server = add_pods(grid, captured=True)
    pids = []
    for pod, port in [(client, 15001), (server, 15006)]:
        process = pod.spawn(options.load, "relay", "0.0.0.0", port, stdout=subprocess.PIPE)
        process.stdout.readline()
        pids.append(process.pid)
    return Route(client, server, server.ip, pids)


def add_fresh_addresses(server):
    ips = tuple(f"10.{server.node.number}.1.{number + 1}" for number in range(FRESH_ADDRESSES))
    server.ip_batch(f"address add {ip} dev eth0" for ip in ips)
    server.node.ip_batch([f"route add 10.{server.node.number}.1.0/24 via {server.ip}"])
    server.node.grid.workloads += [
        server.record | {"uid": ip, "name": ip, "node": "elsewhere", "workloadIps": [ip]}
        for ip in ips
    ]
    return ips


def mesh(client_binary, server_binary, protocol="HBONE"):
    """As Istio's chart runs them: DNS and metrics on, and a plain access log, here to a file."""

    def column(grid, options):
        client, server = add_pods(grid, captured=True)
        server.record["protocol"] = protocol
        fresh_ips = add_fresh_addresses(server) if protocol == "HBONE" else ()
        istio = Istio(grid)
        istio.env |= {
            "RUST_LOG": "info",
            "LOG_FORMAT": "plain",
            "ISTIO_META_DNS_CAPTURE": "true",
            "ZTUNNEL_WORKER_THREADS": options.workers,
            **options.env,
        }
        istio.start(client.node, binary=client_binary)
        istio.start(server.node, binary=server_binary)
        wait_until(lambda: len(istio.istiod.csrs) >= 2 or not fresh_ips, "both CSRs")
        return Route(client, server, server.ip, [node.daemon.pid for node in grid.nodes], fresh_ips)

    return column


def start_haproxy(pod, options, bind, server):
    """`bind` and `server` are templates over {port}, {tls_port} and {tls}."""
    folder = pod.node.grid.folder
    bundle = folder / f"{pod.name}-bundle.pem"
    bundle.write_bytes(pod.credential.chain_pem + pod.credential.key_pem)
    tls = f"ssl crt {bundle} ca-file {pod.node.grid.ca.path} verify required ssl-min-ver TLSv1.3"
    lines = [
        "global",
        f"nbthread {options.workers}",
        f"maxconn {options.idle_flows + 500}",
        "log stdout format raw daemon",
        "defaults",
        "mode tcp",
        "log global",
        "option tcplog",
        "timeout connect 10s",
        "timeout client 1h",
        "timeout server 1h",
    ]
    for port in PORTS:
        words = {"port": port, "tls_port": port + HAPROXY_PORT_OFFSET, "tls": tls}
        lines += [f"listen port{port}", f"bind {bind.format(**words)}"]
        lines += [f"server next {server.format(**words)}"]
    config = folder / f"{pod.name}-haproxy.cfg"
    config.write_text("\n".join(lines) + "\n")
    with config.with_suffix(".log").open("w") as log:
        process = pod.spawn("/usr/sbin/haproxy", "-db", "-f", config, stdout=log)

    def listens():
        if process.poll() is not None:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return pod.run("ss", "-Hltnp").stdout.count("haproxy") >= len(PORTS)

    wait_until(listens, "HAProxy to listen")
    return process.pid


def haproxy(grid, options):
    """TCP mode with mutual TLS 1.3 and a log line for each connection; otherwise its defaults.

    It runs in the pods and is dialled directly, so it pays for no capture rules.
    """
    client, server = add_pods(grid, captured=False)
    far = f"{server.ip}:{{tls_port}} {{tls}}"
    pids = [
        start_haproxy(client, options, bind="127.0.0.1:{port}", server=far),
        start_haproxy(server, options, bind=far, server=f"{server.ip}:{{port}}"),
    ]
    return Route(client, server, "127.0.0.1", pids)


COLUMNS = {
    "direct": direct,
    "relays": relays,
    "passthrough": mesh(BINARY, BINARY, "TCP"),
    "haproxy": haproxy,
    "hboned": mesh(BINARY, BINARY),
}
if ZTUNNEL:
    COLUMNS |= {
        "ztunnel": mesh(ZTUNNEL, ZTUNNEL),
        "to-ztunnel": mesh(BINARY, ZTUNNEL),
        "from-ztunnel": mesh(ZTUNNEL, BINARY),
    }
if other := os.environ.get("HBONED_OTHER"):  # another build, such as one on a current BoringSSL
    COLUMNS["other"] = mesh(other, other)
