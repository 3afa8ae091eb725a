"""What is compared. Each column puts its proxies between the pods of the same two nodes."""

import dataclasses
import subprocess

from testbed.grid import Pod
from testbed.waiting import wait_until

ECHO_PORT, SINK_PORT = 8080, 8081
HAPROXY_PORT_OFFSET = 10000


@dataclasses.dataclass
class Route:
    """The client reaches the server's ports by dialling `ip`, through the processes `pids`."""

    client: Pod
    server: Pod
    ip: str
    pids: list[int]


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


def hboned(grid, options):
    """As shipped: the access log is on, in plain form, and goes to a file."""
    client, server = add_pods(grid, captured=True)
    grid.settings = {"workers": options.workers, "drainDeadline": "1s", **options.settings}
    daemons = [node.launch(node.config()) for node in grid.nodes]
    for daemon in daemons:
        daemon.wait_ready()
    return Route(client, server, server.ip, [daemon.pid for daemon in daemons])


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
    for port in (ECHO_PORT, SINK_PORT):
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
        return pod.run("ss", "-Hltnp").stdout.count("haproxy") >= 2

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


COLUMNS = {"direct": direct, "hboned": hboned, "haproxy": haproxy}
