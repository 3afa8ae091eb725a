"""The grid's records, which are shaped like the JSON file's, as istiod would send them.

Each function gives fields for protobuf.encode, so a test can spoil one first. An enum's value may
be a number.
"""

import ipaddress

SCOPES = ["", "Region", "Zone", "Subzone", "Node", "Cluster", "Network"]
STRING_MATCHES = {"Exact": 1, "Prefix": 2, "Suffix": 3, "Presence": 4}


def _enum(value, *names):
    return names.index(value) if isinstance(value, str) else value


def _optional(convert, value):
    return None if value is None else convert(value)


def _ip(text):
    return ipaddress.ip_address(text).packed


def _network_address(text):
    network, ip = text.split("/")
    return {1: network, 2: _ip(ip)}


def _cidr(text):
    network = ipaddress.ip_network(text, strict=False)
    return {1: network.network_address.packed, 2: network.prefixlen}


def _cidr_vip(vip):
    cidr = _cidr(vip["cidr"])
    return {1: vip["network"], 2: cidr[1], 3: cidr[2]}


def _gateway(gateway):
    try:
        destination = {2: _network_address(gateway["destination"])}
    except ValueError:
        destination = {1: dict(enumerate(gateway["destination"].split("/"), 1))}
    return {**destination, 3: gateway["hboneMtlsPort"]}


def _ports(ports):
    return [{1: int(port), 2: target} for port, target in ports.items()]


def _application_tunnel(tunnel):
    return {1: _enum(tunnel["protocol"], "NONE", "PROXY"), 2: tunnel.get("port")}


def _balancing(balancer):
    return {
        1: [_enum(scope, *SCOPES) for scope in balancer["routingPreferences"]],
        2: _enum(balancer["mode"], "Standard", "Strict", "Failover", "Passthrough"),
        3: _enum(balancer["healthPolicy"], "OnlyHealthy", "AllowAll"),
    }


def workload(record):
    get = record.get
    fields = {
        1: get("name"),
        2: record["namespace"],
        3: [_ip(ip) for ip in record["workloadIps"]],
        4: get("network"),
        5: _enum(get("protocol"), "TCP", "HBONE"),
        6: get("trustDomain"),
        7: get("serviceAccount"),
        8: _optional(_gateway, get("waypoint")),
        9: get("node"),
        10: get("canonicalName"),
        11: get("canonicalRevision"),
        12: _enum(get("workloadType"), "deployment", "cronjob", "pod", "job"),
        13: get("workloadName"),
        14: get("nativeTunnel"),
        16: get("authorizationPolicies"),
        17: _enum(get("status"), "Healthy", "Unhealthy"),
        18: get("clusterId"),
        19: _optional(_gateway, get("networkGateway")),
        20: record["uid"],
        21: get("hostname"),
        22: [{1: key, 2: {1: _ports(ports)}} for key, ports in record["services"].items()],
        23: _optional(_application_tunnel, get("applicationTunnel")),
        24: _optional(
            lambda at: {1: at["region"], 2: at["zone"], 3: at["subzone"]}, get("locality")
        ),
        25: _enum(get("networkMode"), "Standard", "HostNetwork"),
        27: _optional(lambda capacity: {1: capacity}, get("capacity")),
    }
    return {1: fields}


def service(record):
    get = record.get
    fields = {
        1: record["name"],
        2: record["namespace"],
        3: record["hostname"],
        4: [*map(_network_address, record["vips"]), *map(_cidr_vip, get("cidrVips", []))],
        5: _ports(record["ports"]),
        6: get("subjectAltNames"),
        7: _optional(_gateway, get("waypoint")),
        8: _optional(_balancing, get("loadBalancer")),
        9: _enum(get("ipFamilies"), "", "IPv4", "IPv6", "Dual"),
        11: get("canonical"),
        13: [{1: _gateway(w["destination"]), 2: w["weight"]} for w in get("weightedWaypoints", [])],
        14: _enum(get("visibility"), "Public", "Namespace"),
    }
    return {2: fields}


def _string_match(match):
    return {STRING_MATCHES[kind]: text if text != [] else {} for kind, text in match.items()}


MATCH_LISTS = {
    "namespaces": _string_match,
    "principals": _string_match,
    "sourceIps": _cidr,
    "destinationIps": _cidr,
    "destinationPorts": int,
    "serviceAccounts": lambda account: {1: account["namespace"], 2: account["serviceAccount"]},
}


def _match(match):
    """An entry that is bytes goes as it is."""
    fields = {}
    for index, (name, convert) in enumerate(MATCH_LISTS.items()):
        for number, key in enumerate([name, f"not{name[0].upper()}{name[1:]}"], 2 * index + 1):
            fields[number] = [e if isinstance(e, bytes) else convert(e) for e in match.get(key, [])]
    return fields


def policy(record):
    return {
        1: record["name"],
        2: record["namespace"],
        3: _enum(record["scope"], "Global", "Namespace", "WorkloadSelector"),
        4: _enum(record["action"], "Allow", "Deny"),
        5: [{1: [{2: list(map(_match, clause))} for clause in rule]} for rule in record["rules"]],
        6: record["dryRun"],
    }
