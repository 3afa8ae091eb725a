"""Lines of an access log, in the forms that hboned and ztunnel write."""

import json

BARE = ("src.addr", "dst.addr", "dst.hbone_addr", "bytes_sent", "bytes_recv")
DENIED = "connection closed due to policy rejection: allow policies exist, but none allowed"


def identity(account, namespace="shop"):
    return f"spiffe://cluster.local/ns/{namespace}/sa/{account}"


def principal(account, namespace="shop"):
    return identity(account, namespace).removeprefix("spiffe://")


def flow(source, target, port, second=0, **changes):
    """A tunnelled flow as its server logs it. In the keys of `changes`, "__" stands for a dot."""
    fields = {
        "time": f"2026-01-01T00:00:{second:02}.000000Z",
        "src.addr": "10.1.0.2:40000",
        "src.workload": f"{source}-5b9d7c8f6-x2x4z",
        "src.namespace": "shop",
        "src.identity": identity(source),
        "dst.addr": "10.2.0.2:15008",
        "dst.hbone_addr": f"10.2.0.2:{port}",
        "dst.service": None,
        "dst.workload": f"{target}-6c7d8f9b4-k7m2q",
        "dst.namespace": "shop",
        "dst.identity": identity(target),
        "direction": "inbound",
        "bytes_sent": 10,
        "bytes_recv": 20,
        "duration": "3ms",
    }
    fields |= {key.replace("__", "."): value for key, value in changes.items()}
    return {key: value for key, value in fields.items() if value is not None}


def plaintext(address, target, port, **changes):
    absent = [
        "src__workload",
        "src__namespace",
        "src__identity",
        "dst__identity",
        "dst__hbone_addr",
    ]
    addresses = {"src__addr": f"{address}:40000", "dst__addr": f"10.2.0.2:{port}"}
    return flow("", target, port, **(dict.fromkeys(absent) | addresses | changes))


def as_plain(fields):
    pairs = [
        f"{key}={value if key in BARE else json.dumps(value)}"
        for key, value in fields.items()
        if key != "time"
    ]
    level = "error" if "error" in fields else "info"
    return "\t".join([fields["time"], level, "access", "connection complete", " ".join(pairs)])


def as_json(fields, **options):
    head = {"level": "info", "scope": "access", "message": "connection complete"}
    return json.dumps(head | fields, **({"separators": (",", ":")} | options))


def log(*flows, form=as_plain):
    return "".join(form(each) + "\n" for each in flows)
