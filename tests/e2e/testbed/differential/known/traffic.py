"""Known differences in routing, authorization and labels."""

import functools
import ipaddress
import itertools
import json

from ...netns import family_of
from ..compare import OUTCOME, Known
from ..meshes import key_of
from ..policies import PEER_AUTHENTICATION, PLAINTEXT, UNREADABLE
from ..policies import key_of as policy_key
from ..rig import PODS, REFUSED, is_refusal
from ..traffic_rig import IS_CUT, LIVES, holders_of, identity_of

TRAFFIC = Known()


def _label(found):
    """The label's name and its reporter, if the aspect is a label."""
    kind, *words = found.aspect.split()
    return (words[0], words[-1]) if kind == "label" else ("", "")


def _values(side, name, reporter):
    return side.get(f"label {name} of the {reporter}", set())


def _records(case):
    """The workloads as the case has them, so that they can be changed."""
    return [*case.get("pods", {}).values(), *case.get("workloads", [])]


def _passes_through(service):
    return service.get("loadBalancer", {}).get("mode") == "Passthrough"


@TRAFFIC.predicate("Region and zone labels")
def locality_is_unknown(found):
    is_locality = _label(found)[0].endswith(("_region", "_zone"))
    return is_locality and found.ours == found.theirs | {"unknown"}


@TRAFFIC.predicate("The `app` of a peer that is known by its baggage")
def app_is_the_canonical_service(found):
    name, reporter = _label(found)
    end = name.removesuffix("_app")
    services = _values(found.all_theirs, f"{end}_canonical_service", reporter)
    workloads = _values(found.all_theirs, f"{end}_workload", reporter)
    return end != name and found.ours == services and found.theirs - services <= workloads


@TRAFFIC.predicate("`response_flags` at the source")
def source_names_the_cause(found):
    if _label(found) != ("response_flags", "source") or "CONNECT" not in found.theirs:
        return False
    causes = _values(found.all_theirs, "response_flags", "destination") & {"DENY"}
    causes |= {"TLS_FAILURE"}
    return {"CONNECT" if flag in causes else flag for flag in found.ours} == found.theirs


@TRAFFIC.predicate("Several of a pod's services have the port")
def either_service_is_guessed(found):
    name, reporter = _label(found)
    if not name.startswith("destination_service") or reporter != "destination":
        return False
    ours, theirs = (
        _values(side, "destination_service", reporter)
        for side in (found.all_ours, found.all_theirs)
    )
    named = found.probe.get("headers", {}).get("forwarded", "").partition("host=")[2]
    memberships = [pod.get("services", {}) for pod in found.case["pods"].values()]
    hostnames = [[key.split("/")[1] for key in services] for services in memberships]
    return any(
        len(own) > 1 and (ours ^ theirs) <= set(own) and (named not in own or own.count(named) > 1)
        for own in hostnames
    )


@TRAFFIC.predicate("`destination_service` behind an application tunnel, or in `Passthrough` mode")
def the_service_is_named(found):
    name, reporter = _label(found)
    if not name.startswith("destination_service") or "unknown" not in found.theirs:
        return False
    added = _values(found.all_ours, "destination_service", reporter)
    added = added - _values(found.all_theirs, "destination_service", reporter)
    services = [s for s in found.case.get("services", []) if s["hostname"] in added]
    if reporter == "source":
        fitting = [service["hostname"] for service in services if _passes_through(service)]
        return added <= set(fitting) and all(
            path.startswith(("TCP", REFUSED)) for path in found.all_ours[OUTCOME]
        )
    return "port" in found.case["pods"].get("bank", {}).get("applicationTunnel", {}) and any(
        "/sa/bank" in principal
        for principal in _values(found.all_ours, "destination_principal", reporter)
    )


@TRAFFIC.predicate("`destination_principal` at the source")
def the_proven_identity_is_named(found):
    aliased = [record for record in found.case.get("workloads", []) if "presents" in record]
    proven = {identity_of(record, record["presents"]) for record in aliased}
    ips = [ip for record in aliased for ip in record["workloadIps"]]
    listed = {identity_of(record) for ip in ips for record in holders_of(found.case, ip)}
    is_principal = _label(found) == ("destination_principal", "source")
    return (
        is_principal and found.ours - found.theirs <= proven and found.theirs - found.ours <= listed
    )


@TRAFFIC.predicate("A workload's record changes")
def live_flow_is_judged_like_a_new_one(found):
    verdict = IS_CUT if is_refusal(found.all_theirs.get("_fresh", "")) else LIVES
    is_live = found.probe.get("held") and found.ours | found.theirs == {LIVES, IS_CUT}
    return is_live and "pods" in found.case["earlier"] and found.ours == {verdict}


@TRAFFIC.amendment("A listed policy has not arrived")
def missing_policies_deny(case, _found):
    listed = {key for pod in _records(case) for key in pod.get("authorizationPolicies", [])}
    policies = case.get("policies", [])
    for key in sorted(listed - set(map(policy_key, policies))):
        namespace, name = key.split("/")
        rule = [[PLAINTEXT]] if name.startswith(PEER_AUTHENTICATION) else []
        policy = {"name": name, "namespace": namespace, "scope": "WorkloadSelector"}
        case["policies"] = policies = [*policies, policy | {"action": "Deny", "rules": [rule]}]
        case["hasStandInPolicy"] = True


@TRAFFIC.predicate("A listed policy has not arrived")
def another_proxy_may_have_it(found):
    """So the refusal is not given as a denial, which is final."""
    softened = {"refused with 401": "refused with 503", "DENY": "CONNECT"}
    as_ours = {softened.get(value, value) for value in found.theirs}
    return found.case.get("hasStandInPolicy") and found.ours == as_ours


@TRAFFIC.amendment("`NETWORK` is unset, and records have a network")
def the_pods_network_counts(case, _found):
    if network := case.get("pods", {}).get("cart", {}).get("network"):
        case.setdefault("env", {}).setdefault("NETWORK", network)


def _asked(found):
    """The address that is looked up: the one in the CONNECT, if there is one."""
    host = found.probe.get("authority", "").rpartition(":")[0].strip("[]")
    return host if host and not host.endswith("example") else found.probe["to"]


def _services_at(case, ip):
    return [s for s in case.get("services", []) if ip in (vip.split("/")[1] for vip in s["vips"])]


def _claimants(case, ip):
    return _services_at(case, ip) + [s for s in case.get("services", []) if _covers(s, ip)]


def _cut_out(service, ip):
    for vip in list(service.get("cidrVips", [])):
        if ipaddress.ip_address(ip) in (whole := ipaddress.ip_network(vip["cidr"])):
            rest = whole.address_exclude(ipaddress.ip_network(ip))
            service["cidrVips"].remove(vip)
            service["cidrVips"] += [vip | {"cidr": str(part)} for part in rest]


def _take_vip(service, ip):
    service["vips"] = [vip for vip in service["vips"] if vip.split("/")[1] != ip]


@TRAFFIC.amendment("Services of one namespace claim one address")
def the_first_claim_wins(case, found):
    ranks = set()
    for service in _services_at(case, found.probe["to"]):
        if (rank := (service["namespace"], service.get("canonical"))) in ranks:
            _take_vip(service, found.probe["to"])
        ranks.add(rank)


@TRAFFIC.amendment("A sandwiched waypoint is asked for an address that several services claim")
def the_clients_namespace_decides(case, found):
    client, ip = PODS.get(found.probe["from"]), _asked(found)
    namespace = client.namespace if client else found.probe.get("identity", "////").split("/")[4]
    services = _claimants(case, ip)
    others = [service for service in services if service["namespace"] != namespace]
    for service in others if len(others) < len(services) else []:
        _take_vip(service, ip)
        _cut_out(service, ip)


def _sharers(case, found):
    """The services and the workloads that have the probe's address, if there are both."""
    ip = _asked(found)
    services = _claimants(case, ip)
    workloads = [record for record in case.get("workloads", []) if ip in record["workloadIps"]]
    return (services, workloads) if services and holders_of(case, ip) else ([], [])


@TRAFFIC.amendment("A service at a workload's address cannot serve the port")
def the_workload_has_the_address(case, found):
    for service in _sharers(case, found)[0]:
        _take_vip(service, _asked(found))
        service.pop("cidrVips", None)
        case["hasLostItsService"] = True


@TRAFFIC.predicate("A service at a workload's address cannot serve the port")
def the_service_is_still_named(found):
    names_it = found.aspect == "header forwarded" or "destination_service" in found.aspect
    return names_it and found.case.get("hasLostItsService")


@TRAFFIC.amendment("A service at a workload's address has a waypoint")
def the_service_has_the_address(case, found):
    services, workloads = _sharers(case, found)
    for record in workloads if any(map(_waypoints, services)) else []:
        record["workloadIps"].remove(_asked(found))


@TRAFFIC.amendment("An entry that cannot be read")
def unreadable_entries_let_least_in(case, _found):
    for policy in case.get("policies", []):
        for match in (match for rule in policy["rules"] for clause in rule for match in clause):
            for name, entries in list(match.items()):
                readable = [entry for entry in entries if entry not in UNREADABLE.values()]
                is_negated = name.startswith("not")
                fits = (policy["action"] == "Deny") != is_negated
                if readable == entries:
                    continue
                match[name] = [] if fits else readable
                if not match[name]:
                    # The field now always passes or never does, as do these.
                    passes = policy["action"] == "Deny"
                    match["sourceIps" if passes else "notSourceIps"] = ["0.0.0.0/0", "::/0"]


@TRAFFIC.amendment("A range such as `::ffff:10.0.0.0/104`")
def mapped_ranges_are_ipv4(case, _found):
    text = json.dumps(case.get("policies"))
    if "::ffff:" in text:
        case["policies"] = json.loads(text.replace("::ffff:10.0.0.0/104", "10.0.0.0/8"))


@TRAFFIC.amendment("Endpoints")
def only_the_last_push_counts(case, _found):
    if "workloads" in case.get("earlier", {}):
        earlier = case.pop("earlier")
        for kind in ("workloads", "services"):
            case.get(kind, []).sort(key=lambda record, k=kind: record not in earlier.get(k, []))


@TRAFFIC.amendment("Two workloads hold one address")
def healthy_records_arrive_last(case, _found):
    def is_stale(record):
        is_shared = any(len(holders_of(case, ip)) > 1 for ip in record["workloadIps"])
        return is_shared and record.get("status") == "Unhealthy"

    if "earlier" not in case and any(map(is_stale, case.get("workloads", []))):
        case["workloads"] = sorted(case["workloads"], key=lambda record: not is_stale(record))


@TRAFFIC.amendment("Endpoints")
def ranges_arrive_after_their_endpoints(case, found):
    if "earlier" not in case and any(
        _covers(s, found.probe["to"]) for s in case.get("services", [])
    ):
        case["earlier"] = {"services": [service | {"cidrVips": []} for service in case["services"]]}


def _covers(service, ip):
    ranges = (ipaddress.ip_network(vip["cidr"]) for vip in service.get("cidrVips", []))
    return any(ipaddress.ip_address(ip) in network for network in ranges)


@TRAFFIC.amendment("A `Passthrough` range that covers a mesh pod")
def ranges_leave_workloads_alone(case, found):
    for service in case.get("services", []):
        if _passes_through(service) and holders_of(case, found.probe["to"]):
            if _covers(service, found.probe["to"]):
                del service["cidrVips"]
            _take_vip(service, found.probe["to"])


def _waypoints(record):
    weighted = [entry["destination"] for entry in record.get("weightedWaypoints", [])]
    return [*weighted, record["waypoint"]] if "waypoint" in record else weighted


def _gateways(case):
    records = [*_records(case), *case.get("services", [])]
    gateways = [record["networkGateway"] for record in records if "networkGateway" in record]
    return [waypoint for record in records for waypoint in _waypoints(record)], gateways


@TRAFFIC.amendment("A waypoint or gateway at the address of a `Passthrough` service")
def passthrough_gateways_are_found(case, _found):
    for service in filter(_passes_through, case.get("services", [])):
        if any(gateway["destination"] in service["vips"] for gateway in sum(_gateways(case), [])):
            service["loadBalancer"]["mode"] = "Failover"


@TRAFFIC.amendment("A waypoint that is named by an address of the other IP family")
def waypoints_keep_the_family(case, found):
    family = family_of(found.probe["to"])
    for waypoint in _gateways(case)[0] if _was_routed(found) else []:
        network, ip = waypoint["destination"].split("/")
        if ip.endswith("example") or family_of(ip) == family:
            continue
        services = [key_of(s) for s in case["services"] if waypoint["destination"] in s["vips"]]
        ips = [other for record in holders_of(case, ip) for other in record["workloadIps"]]
        places = services + [f"{network}/{other}" for other in ips if family_of(other) == family]
        waypoint["destination"] = [*places, waypoint["destination"]][0]


@TRAFFIC.amendment("A service's range holds a waypoint's address")
def ranges_leave_waypoints_alone(case, _found):
    places = [gateway["destination"].split("/")[1] for gateway in sum(_gateways(case), [])]
    for service, ip in itertools.product(case.get("services", []), places):
        if holders_of(case, ip):
            _cut_out(service, ip)


@TRAFFIC.amendment("A pod that is among a service's `weightedWaypoints`")
def weighted_waypoints_are_served(case, found):
    """Only the receiving side reads `waypoint` where there are weights."""
    bank = case.get("pods", {}).get("bank", {})
    places = [f"{bank.get('network', '')}/{ip}" for ip in PODS["bank"].ips]
    places += bank.get("services", {})
    services = case.get("services", [])
    places += [vip for service in services if key_of(service) in places for vip in service["vips"]]
    for service in services:
        for entry in service.get("weightedWaypoints", []):
            if entry["weight"] and entry["destination"]["destination"] in places:
                service["waypoint"] = entry["destination"]


def _leave_services(case, record, is_left):
    services = [service for service in case.get("services", []) if is_left(service)]
    for key in map(key_of, services):
        record.get("services", {}).pop(key, None)


@TRAFFIC.predicate("An endpoint cannot be reached")
def another_endpoint_is_taken(found):
    """Even with no retries, hboned shuns an endpoint that has no route or has just failed."""
    is_balanced = found.aspect == OUTCOME and _claimants(found.case, found.probe["to"])
    return is_balanced and found.ours and found.theirs - {REFUSED} == found.ours


@TRAFFIC.amendment("An unhealthy pod's named ports")
def health_does_not_matter_on_arrival(case, found):
    for name, pod in case.get("pods", {}).items():
        if found.probe["to"] in PODS[name].ips:
            pod.pop("status", None)


@TRAFFIC.amendment("An unhealthy instance of a waypoint")
def a_waypoint_stays_one(case, found):
    case.get("pods", {}).get(found.probe["from"], {}).pop("status", None)


@TRAFFIC.amendment("Endpoints of capacity 0")
def endpoints_without_capacity_leave(case, found):
    for record in _records(case):
        if record.get("capacity") == 0 and found.probe["from"] in PODS:
            _leave_services(case, record, lambda service: "loadBalancer" in service)


def _was_routed(found):
    has_peer = _values(found.all_ours, "destination_principal", "source") - {"unknown"}
    return has_peer or not all(map(is_refusal, found.all_ours[OUTCOME]))


@TRAFFIC.amendment("Endpoints that lack the client's IP family")
def endpoints_of_the_other_family_leave(case, found):
    """Only if hboned found a route: it must use those endpoints when there are no others."""
    dialled = "IPv6" if ":" in found.probe["to"] else "IPv4"

    def is_out_of_reach(record, service):
        wanted = service.get("ipFamilies", "Dual").replace("Dual", dialled)
        return all((":" in ip) != (wanted == "IPv6") for ip in record["workloadIps"])

    for record in case.get("workloads", []) if _was_routed(found) else []:
        if record["network"] != "west":
            _leave_services(case, record, functools.partial(is_out_of_reach, record))
