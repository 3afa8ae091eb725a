"""The fuzzers' seeds, as code. `seeds.py FOLDER` writes each to FOLDER/TARGET/NUMBER.

They are the same bytes each time. An input that once found a fault belongs here too.
"""

import base64
import json
import random
import struct
import sys
from pathlib import Path

import dns.message
import dns.rrset
import hpack
import yaml
from testbed import flow_logs, policy_table, protobuf, xds_records

EXAMPLES = Path(__file__).parents[2] / "config" / "examples"
SAMPLES = Path(__file__).parents[1] / "samples"
RECORDED = json.loads((SAMPLES / "seeds.json").read_text())
DATA, HEADERS, PRIORITY, RESET, SETTINGS, PUSH, PING, GOAWAY, WINDOW, CONTINUATION = range(10)
END_STREAM, ACK, END_HEADERS, PADDED = 1, 1, 4, 8
BAGGAGE = "k8s.cluster.name=c,k8s.namespace.name=n,k8s.job.name=j,service.name=s;p=1,other"
FORWARDED = 'for="[fd00::1]:1";host="web.shop", for=b'


def frame(kind, flags, stream, body=b""):
    return len(body).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + body


def block(headers):
    fields = [hpack.NeverIndexedHeaderTuple(*field) for field in headers.items()]
    return b"\x20" + hpack.Encoder().encode(fields, huffman=False)


def conversations():
    """Frames for a client (0) and for a server (1), each under several runs of the dice."""
    greeting = frame(SETTINGS, 0, 0, struct.pack("!HIHIHI", 3, 100, 4, 70, 5, 20000))
    greeting += frame(SETTINGS, ACK, 0) + frame(PING, 0, 0, bytes(8)) * 6
    request = {":method": "CONNECT", ":authority": "10.0.0.2:80"}
    described = {"baggage": BAGGAGE, "forwarded": FORWARDED, "x-forwarded-network": "n"}
    traffic = [
        frame(DATA, 0, 1, b"payload"),
        frame(DATA, PADDED, 3, b"\x02pad\0\0"),
        frame(WINDOW, 0, 0, struct.pack("!I", 1000)),
        frame(WINDOW, 0, 1, struct.pack("!I", 1000)),
        frame(PRIORITY, 0, 1, bytes(5)),
        frame(0x42, 0, 0, b"unknown"),
        frame(0xF4, 0, 0, b"hbnd\0\0\4\0"),
        frame(SETTINGS, 0, 0, struct.pack("!HI", 4, 1)),
        frame(DATA, END_STREAM, 1),
        frame(RESET, 0, 3, struct.pack("!I", 10)),
        frame(PING, ACK, 0, bytes(8)),
        frame(GOAWAY, 0, 0, struct.pack("!II", 5, 0)),
    ]
    for role, preface, good, bad in [
        (0, b"", {":status": "200", "baggage": BAGGAGE}, {":status": "503"}),
        (0, b"", {":status": "200"}, {":status": "006"}),
        (1, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", request | described, {":method": "GET"}),
    ]:
        opening = [
            frame(HEADERS, END_HEADERS, 1, block(good)),
            frame(HEADERS, 0, 3, block(good)[:5]),
            frame(CONTINUATION, END_HEADERS, 3, block(good)[5:]),
            frame(HEADERS, END_HEADERS | END_STREAM, 5, block(bad)),
        ]
        for dice in range(3):
            yield b"".join([bytes([role, dice]), preface, greeting, *opening, *traffic])


def dns_exchanges():
    for kind, address, edns in [("A", "10.0.0.1", -1), ("AAAA", "fd00::1", 0), ("TXT", "x", 0)]:
        query = dns.message.make_query("Web.shop.svc.cluster.local", kind, use_edns=edns, id=7)
        reply = dns.message.make_response(query)
        reply.answer.append(dns.rrset.from_text(query.question[0].name, 30, "IN", kind, address))
        yield len(query.to_wire()).to_bytes(2) + query.to_wire() + reply.to_wire()


def mesh():
    gateway = {"destination": "/10.0.0.2", "hboneMtlsPort": 15008}
    names = {"name": "web", "namespace": "shop"}
    workload = names | {
        "uid": "web",
        "serviceAccount": "web",
        "workloadIps": ["10.0.0.2", "fd00::2"],
        "protocol": "HBONE",
        "services": {"shop/web.shop": {"80": 8080}},
        "authorizationPolicies": ["shop/web"],
        "locality": {"region": "r", "zone": "z", "subzone": "s"},
        "capacity": 2,
    }
    remote = workload | {
        "uid": "remote",
        "workloadIps": [],
        "network": "far",
        "hostname": "remote.shop",
        "waypoint": {"destination": "shop/web.shop", "hboneMtlsPort": 15008},
        "networkGateway": gateway,
        "applicationTunnel": {"protocol": "PROXY", "port": 15088},
    }
    service = names | {
        "hostname": "web.shop",
        "vips": ["/10.96.0.1"],
        "ports": {"80": 8080},
        "subjectAltNames": ["spiffe://td/ns/shop/sa/web"],
        "loadBalancer": {
            "routingPreferences": ["Region", "Zone"],
            "mode": "Failover",
            "healthPolicy": "AllowAll",
        },
    }
    match = {
        "principals": [{"Suffix": "/sa/web"}],
        "notNamespaces": [{"Exact": "a"}],
        "sourceIps": ["10.0.0.0/8"],
        "destinationPorts": [80],
        "serviceAccounts": [{"namespace": "shop", "serviceAccount": "web"}],
    }
    policy = names | {"scope": "Global", "action": "Deny", "rules": [[[match]]], "dryRun": False}
    return {"workloads": [workload, remote], "services": [service], "policies": [policy]}


def xds_responses():
    def response(records):
        message = protobuf.encode({2: list(records), 4: "type", 5: "nonce", 6: ["gone"]})
        return b"\0" + len(message).to_bytes(4) + message

    workloads, services, policies = mesh().values()
    yield response([*map(xds_records.workload, workloads), *map(xds_records.service, services)])
    yield response(map(xds_records.policy, policies)) + response([])


def carriers_packets():
    def packets(*parts):
        return b"".join(len(part).to_bytes(2) + part for part in parts)

    def request(kind, number=1, choice=0, count=1, tail=b""):
        address = bytes(10) + b"\xff\xff\x7f\0\0\1\x50\0"
        return struct.pack("4I", kind, number, choice, count) + 2 * address + tail

    tls13 = b" " * 64 + b"TLS 1.3, server CertificateVerify\0" + bytes(32)
    key_exchange = b"\x30\x62\2\1\0\x30\0\4\x5b" + bytes(55) + b"\3\0\x1d\x20" + bytes(32)
    transcript = b"\1\0\0\1a\x10\0\0\1b"
    yield packets(*(request(0, choice=kind, count=2) for kind in range(8)))
    yield packets(*(request(kind) for kind in range(1, 16)))
    yield packets(
        *(request(5, choice=0x403, tail=tail) for tail in [tls13, key_exchange, transcript])
    )
    yield packets(
        request(6, tail=b"key"), request(7, tail=b"/10.0.0.1"), request(10, tail=bytes(14))
    )
    yield packets(request(9, tail=bytes(16)))
    yield packets(request(9, count=0, tail=b"no such name" * 20))
    yield packets(struct.pack("IIQ32x", 2, 1, 4), b"\0text")


def parcels():
    """The committed samples, each discarded, and then run with frames for its streams."""
    data = frame(DATA, 0, 1, b"data") + frame(WINDOW, 0, 5, (1 << 16).to_bytes(4))
    ends = frame(DATA, END_STREAM, 3) + frame(RESET, 0, 1, bytes(4)) + frame(GOAWAY, 0, 0, bytes(8))
    for path in sorted(SAMPLES.glob("state-*.json")):
        for lines in json.loads(path.read_text()).values():
            for frames in (b"", data, data + ends):
                yield bytes([len(frames)]) + frames + base64.b64decode("".join(lines))


def recorded(target):
    return [base64.b64decode("".join(lines)) for lines in RECORDED[target]]


def fleets():
    yield (EXAMPLES / "fleet.yaml").read_bytes()
    hosts = {
        "db": {
            "address": ["10.0.0.1", "fd00::1"],
            "labels": {"tier": "data"},
            "inboundPorts": [80],
        },
        "cart": {"address": "10.0.0.2", "state": "plain"},
        "ads": {"address": "10.0.0.3", "state": "locked"},
    }
    tests = [{"to": "db:80", "deny": ["ads", "10.0.0.9"]}, {"to": "ads:80", "only": []}]
    own = {"settings": {"hostName": "db"}, "namespace": "shop", "hosts": hosts, "tests": tests}
    for case in list(policy_table.TABLE["cases"])[3::3]:
        yield yaml.safe_dump_all([own, *policy_table.objects(case)])


def flow_lines():
    flows = [
        flow_logs.flow("cart", "db", 5432, error=flow_logs.DENIED, event="deny"),
        flow_logs.flow("cart", "gate", 80, direction="outbound", dst__addr="[fd00::9]:15008"),
        flow_logs.plaintext("10.9.0.1", "db", 80, dst__service="db.shop", dry_run_policy="\u00e9"),
    ]
    yield flow_logs.log(*flows)
    yield flow_logs.log(*flows, form=flow_logs.as_json)
    yield json.dumps({"a": [{"b": "]"}], "MESSAGE": flow_logs.as_plain(flows[0])})


def seeds():
    settings = {"workers": 2, "logLevel": "info,access=off", "poolMaxStreams": 5}
    return {
        "chain": recorded("chain"),
        "config": [
            *(path.read_bytes() for path in sorted(EXAMPLES.glob("*.json"))),
            json.dumps(mesh() | {"settings": settings, "meshRanges": ["10.0.0.0/8"]}),
            *fleets(),
        ],
        "dns": dns_exchanges(),
        "flows": flow_lines(),
        "framer": conversations(),
        "headers": [
            BAGGAGE,
            FORWARDED,
            "10.0.0.1:80",
            "[fd00::1]:80",
            "web:1",
            "::ffff:1.0.0.0/99",
        ],
        "http": [
            "GET /metrics HTTP/1.1\r\nAccept: text/plain;q=0.5\r\nAccept-Encoding: gzip\r\n\r\n",
            "POST http://a/logging?reset&level=a%3Db+c#d HTTP/1.0\r\nContent-Length: 1\r\n\r\nx",
            "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n",
        ],
        "identity": ["spiffe://cluster.local/ns/shop/sa/web", "spiffe://a/ns/b/sa/c/d"],
        "keeper": carriers_packets(),
        "parcel": parcels(),
        "record": [random.Random(number).randbytes(40) for number in range(4)],
        "socks5": [
            b"\5\2\2\0\5\1\0" + target + b"\0\x50"
            for target in [b"\1\12\0\0\1", b"\4" + bytes(16), b"\3\3web", b"\3\3::1"]
        ],
        "spiffe": recorded("spiffe"),
        "h2": conversations(),
        "xds": xds_responses(),
        "yaml": [
            (EXAMPLES / "local-xds.yaml").read_bytes(),
            json.dumps(mesh()),
            "policies: &none []\nservices: *none\nworkloads:\n- ? a\n  : !Tag |\n    text\n",
        ],
    }


if __name__ == "__main__":
    for target, inputs in seeds().items():
        folder = Path(sys.argv[1]) / target
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(inputs):
            (folder / str(number)).write_bytes(seed.encode() if isinstance(seed, str) else seed)
