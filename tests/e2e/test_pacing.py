"""A tunnel keeps the machine's congestion control, but for BBR where there is no link."""

import re
from pathlib import Path

import pytest
from testbed import apps, hbone, links

ALLOWED = Path("/proc/sys/net/ipv4/tcp_allowed_congestion_control")
CLEARLY_SHORT_MS = 0.035

pytestmark = [
    pytest.mark.skipif("bbr" not in ALLOWED.read_text().split(), reason="pods may not choose BBR"),
    pytest.mark.settings(workers=1),
]


def after_bulk(pair):
    """The congestion control of the client's end of the tunnel, and its least round trip."""
    pair.client.sysctl({"net.ipv4.tcp_congestion_control": "bbr"})
    apps.assert_echoes(pair.client.connect(pair.server.ip, 8080), bytes(2 << 20))
    said = pair.client.run("ss", "-Htin", f"dport = :{hbone.PORT}").stdout
    return re.search(r"\s(bbr|reno)\s", said)[1], float(re.search(r"minrtt:(\S+)", said)[1])


def test_a_tunnel_within_one_machine_is_not_paced(pair):
    control, round_trip_ms = after_bulk(pair)
    if round_trip_ms > CLEARLY_SHORT_MS:
        pytest.skip(f"this machine takes {round_trip_ms} ms between two namespaces")
    assert control == "reno"


def test_a_tunnel_over_a_link_keeps_bbr(grid, pair):
    links.Delay(grid, 0.0005)
    control, _ = after_bulk(pair)
    assert control == "bbr"
