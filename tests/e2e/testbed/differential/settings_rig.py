"""The rig for a case's "env": whether the program starts, what it read, and what it then does."""

import contextlib
import json
import re
import ssl

from ..endpoints import ADMIN, fetch
from ..istio import readiness
from ..netns import host_port
from ..pki import spiffe
from ..waiting import wait_until
from .compare import OUTCOME
from .rig import PODS, Rig, is_refusal, pod_record, world_ips

STARTS, STOPS = "starts", "stops"
UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
# Each variable's key in hboned's /config_dump, and its path in ztunnel's.
DUMPED = {
    "ENABLE_PROXY": ("proxyEnabled", "proxy"),
    "ISTIO_META_DNS_CAPTURE": ("dnsEnabled", "dnsProxy"),
    "IPV6_ENABLED": ("ipv6Enabled", "ipv6Enabled"),
    "INPOD_PORT_REUSE": ("portReuse", "inpodPortReuse"),
    "ENABLE_ORIG_SRC": ("originalSource", "requireOriginalSource"),
    "LOCALHOST_APP_TUNNEL": ("localhostAppTunnel", "localhostAppTunnel"),
    "UNSTABLE_ENABLE_SOCKS5": ("socks5Enabled", "socks5Addr"),
    "ENABLE_RESPONSE_BAGGAGE": ("responseBaggage", "enableEnhancedBaggage"),
    "XDS_ON_DEMAND": ("xdsOnDemand", "xdsOnDemand"),
    "KEEPALIVE_ENABLED": ("keepaliveEnabled", "socketConfig.keepaliveEnabled"),
    "USER_TIMEOUT_ENABLED": ("userTimeoutEnabled", "socketConfig.userTimeoutEnabled"),
    "KEEPALIVE_TIME": ("keepaliveTime", "socketConfig.keepaliveTime"),
    "KEEPALIVE_INTERVAL": ("keepaliveInterval", "socketConfig.keepaliveInterval"),
    "KEEPALIVE_RETRIES": ("keepaliveRetries", "socketConfig.keepaliveRetries"),
    "SECRET_TTL": ("secretTtl", "secretTtl"),
    "POOL_UNUSED_RELEASE_TIMEOUT": ("poolIdleTimeout", "poolUnusedReleaseTimeout"),
    "CONNECTION_TERMINATION_DEADLINE": ("drainDeadline", "selfTerminationDeadline"),
    "POOL_MAX_STREAMS_PER_CONNECTION": ("poolMaxStreams", "poolMaxStreamsPerConn"),
    "HTTP2_STREAM_WINDOW_SIZE": ("streamWindow", "windowSize"),
    "HTTP2_CONNECTION_WINDOW_SIZE": ("tunnelWindow", "connectionWindowSize"),
    "HTTP2_FRAME_SIZE": ("frame", "frameSize"),
    "PACKET_MARK": ("packetMark", "packetMark"),
    "ZTUNNEL_WORKER_THREADS": ("workers", "numWorkerThreads"),
    "CLUSTER_ID": ("clusterId", "clusterId"),
    "CLUSTER_DOMAIN": ("clusterDomain", "clusterDomain"),
    "ISTIO_META_DNS_PROXY_ADDR": ("dnsAddress", "dnsProxyAddr"),
}


def _plain(key, value):
    """One form for both programs. Durations are in milliseconds."""
    match value:
        case {"secs": seconds, "nanos": nanoseconds}:
            return seconds * 1000 + nanoseconds / 1e6
        case {"Localhost": [_, port]}:
            return f"localhost:{port}"
        case {"SocketAddr": address}:
            return address
        case str() if re.fullmatch(r"(\d+(ms|[smhd]))+", value):
            return sum(int(n) * UNIT_MS[unit] for n, unit in re.findall(r"(\d+)(\D+)", value))
    return bool(value) if key == "socks5Addr" else "auto" if value is None else value


def _read_values(config):
    is_ztunnel = "socketConfig" in config
    values = {}
    for variable, places in DUMPED.items():
        value = config
        for key in places[is_ztunnel].split("."):
            value = value[key]
        values[variable] = {_plain(key, value)}
    return values


class SettingsRig(Rig):
    KEPT = frozenset(["env"])

    @contextlib.contextmanager
    def running(self, case):
        self.publish(list(map(pod_record, PODS)))
        env = {"CONNECTION_TERMINATION_DEADLINE": None} | case["env"]
        with self.launched(**env):
            yield

    def settle(self):
        process = self.node.daemon.process
        wait_until(lambda: process.poll() is not None or readiness(self.node) == "ready", "a start")
        if process.returncode is not None:
            self.node.daemon.expected_status = 1  # A crash is no way to refuse a value.

    def _speaks_tls12(self):
        context = self.grid.ca.tls_context(self.grid.ca.issue(spiffe("peer")))
        context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_2
        db = PODS["db"].ips[0]
        probe = {"from": world_ips(1)[0], "to": db, "authority": host_port(db, 8080)}
        return not is_refusal(self.follow(probe, context)[0])

    def _access_lines(self):
        """Their forms, if the filter lets any through. The log is whole once the program ends."""
        self.newly_counted()
        self.held.close()
        self.node.daemon.stop()
        lines = self.node.daemon.log_path.read_text().splitlines()
        found = [line for line in lines if re.search(r"connection complete\b", line)]
        return {"json" if line.startswith("{") else "plain" for line in found}

    def observations(self, _probe):
        daemon = self.node.daemon
        if daemon.process.returncode is not None:
            yield {OUTCOME: {STOPS}, "_complaint": daemon.output()}
            return
        seen = _read_values(json.loads(fetch(self.node, ADMIN, "/config_dump").body)["config"])
        path, _ = self.follow({"from": "cart", "to": PODS["db"].ips[0], "port": 8080})
        seen |= {OUTCOME: {STARTS}, "traffic": {path}, "TLS12_ENABLED": {self._speaks_tls12()}}
        yield seen | {"access log": self._access_lines()}
