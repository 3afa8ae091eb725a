"""Other people's proxies, whose paths come from the environment."""

import json
import os

import pytest

from .hbone import PORT
from .netns import host_port
from .waiting import wait_until

STREAM_LIMIT = 100  # as Istio sets it
CLIENT_PORT = 10000
# With its default of 16 MiB, one stalled stream makes Envoy stop crediting the whole tunnel.
WINDOW = {"initial_stream_window_size": 1 << 20}


def peer_binary(variable):
    """Skips the test if the variable is not set."""
    return os.environ.get(variable) or pytest.skip(f"{variable} does not name a binary")


def _typed(name, kind, **config):
    return {"name": name, "typed_config": {"@type": f"type.googleapis.com/envoy.{kind}", **config}}


def _socket(ip, port):
    return {"socket_address": {"address": ip, "port_value": port}}


def _cluster(name, address, **more):
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": address}}]}]
    assignment = {"cluster_name": name, "endpoints": endpoints}
    # As Istio does, this lifts Envoy's default limits of 1,024.
    limits = dict.fromkeys(["max_connections", "max_pending_requests", "max_requests"], 2**32 - 1)
    more["circuit_breakers"] = {"thresholds": [limits]}
    return {"name": name, "connect_timeout": "20s", "load_assignment": assignment, **more}


class Envoy:
    """Envoy in an uncaptured pod, with the pod's certificate. Give it a role, and start it."""

    def __init__(self, pod):
        self.binary = peer_binary("HBONED_ENVOY")
        self.pod = pod
        self._listeners = []
        self._clusters = []

    def _tls(self, kind, peer, **more):
        credential = self.pod.credential
        common = {
            "tls_params": {
                f"tls_{end}_protocol_version": "TLSv1_3" for end in ["minimum", "maximum"]
            },
            "alpn_protocols": ["h2"],
            "tls_certificates": [
                {
                    "certificate_chain": {"filename": str(credential.chain_path)},
                    "private_key": {"filename": str(credential.key_path)},
                }
            ],
            "validation_context": {
                "trusted_ca": {"filename": str(credential.issuer.root.path)},
                "match_typed_subject_alt_names": [
                    {"san_type": "URI", "matcher": {"exact": peer.identity}}
                ],
            },
        }
        kind = f"extensions.transport_sockets.tls.v3.{kind}TlsContext"
        return _typed("tls", kind, common_tls_context=common, **more)

    def _terminate(self, client, authority, address):
        """Takes CONNECTs from `client` for `authority` only, and relays them to `address`."""
        action = {
            "cluster": "next",
            "timeout": "0s",
            "upgrade_configs": [{"upgrade_type": "CONNECT", "connect_config": {}}],
        }
        routes = [{"match": {"connect_matcher": {}}, "route": action}]
        manager = _typed(
            "manager",
            "extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
            stat_prefix="terminate",
            route_config={
                "virtual_hosts": [{"name": "all", "domains": [authority], "routes": routes}]
            },
            http_filters=[_typed("router", "extensions.filters.http.router.v3.Router")],
            http2_protocol_options={
                "allow_connect": True,
                "max_concurrent_streams": STREAM_LIMIT,
                **WINDOW,
            },
            upgrade_configs=[{"upgrade_type": "CONNECT"}],
        )
        tls = self._tls("Downstream", client, require_client_certificate=True)
        chains = [{"filters": [manager], "transport_socket": tls}]
        self._listeners.append({"address": _socket(self.pod.ip, PORT), "filter_chains": chains})
        self._clusters.append(_cluster("next", address))

    def _originate(self, server, port, **listener):
        proxy = _typed(
            "proxy",
            "extensions.filters.network.tcp_proxy.v3.TcpProxy",
            stat_prefix="originate",
            cluster="tunnel",
            tunneling_config={"hostname": host_port(server.ip, port)},
        )
        self._listeners.append({**listener, "filter_chains": [{"filters": [proxy]}]})
        kind = "extensions.upstreams.http.v3.HttpProtocolOptions"
        http2 = _typed("", kind, explicit_http_config={"http2_protocol_options": WINDOW})
        self._clusters.append(
            _cluster(
                "tunnel",
                _socket(server.ip, PORT),
                transport_socket=self._tls("Upstream", server),
                typed_extension_protocol_options={f"envoy.{kind}": http2["typed_config"]},
            )
        )

    def as_client(self, server, port):
        """Carries connections to its own 127.0.0.1:CLIENT_PORT over HBONE."""
        self._originate(server, port, address=_socket("127.0.0.1", CLIENT_PORT))
        return self._start(CLIENT_PORT)

    def as_waypoint(self, client, authority, server, port):
        self._terminate(
            client, authority, {"envoy_internal_address": {"server_listener_name": "on"}}
        )
        self._originate(server, port, name="on", internal_listener={})
        return self._start(PORT)

    def as_gateway(self, client, authority, server):
        """Passes the inner tunnel to the server's HBONE port as it is."""
        self._terminate(client, authority, _socket(server.ip, PORT))
        return self._start(PORT)

    def _start(self, port):
        internal = "extensions.bootstrap.internal_listener.v3.InternalListener"
        config = {
            "bootstrap_extensions": [_typed("envoy.bootstrap.internal_listener", internal)],
            "static_resources": {"listeners": self._listeners, "clusters": self._clusters},
        }
        path = self.pod.node.grid.folder / f"{self.pod.name}-envoy.json"
        path.write_text(json.dumps(config))
        options = ["--disable-hot-restart", "--concurrency", 1, "--log-level", "error"]
        process = self.pod.spawn(self.binary, "--config-path", path, *options)

        def is_listening():
            assert process.poll() is None, "Envoy has exited"
            return self.pod.run("ss", "-Hltn", f"sport = {port}").stdout

        wait_until(is_listening, "Envoy to listen")
        return self

    def tunnel_count(self, side):
        """Its open connections whose `side`, "sport" or "dport", is the HBONE port."""
        found = self.pod.run("ss", "-Htn", "state", "established", f"{side} = {PORT}")
        return len(found.stdout.splitlines())
