"""What the debug and trace logs show of tunnels."""

import pytest
from testbed import apps, hbone

TYPE_NAMES = {
    hbone.DATA: "DATA",
    hbone.OPEN_WINDOW: "OPEN_WINDOW",
    hbone.HEADERS: "HEADERS",
    hbone.RST_STREAM: "RST_STREAM",
    hbone.SETTINGS: "SETTINGS",
    hbone.PING: "PING",
    hbone.WINDOW_UPDATE: "WINDOW_UPDATE",
}


@pytest.mark.settings(poolIdleTimeout="1s")
def test_a_tunnels_life_is_logged_under_one_id(pair):
    flows = [apps.assert_echoes(pair.client.connect(pair.server.ip, 8080)) for _ in range(2)]
    for flow in flows:
        flow.close()
    pair.n1.daemon.wait_for("tunnel closed")
    lines = pair.n1.daemon.find(scope="tunnel")
    events = [line["message"].removeprefix("tunnel ") for line in lines]
    assert events == ["dialing", "established", "reused", "evicted", "closed"]
    assert len({line["tunnel"] for line in lines}) == 1
    assert {(line["role"], line["peer"]) for line in lines} == {
        ("client", f"{pair.server.ip}:15008")
    }
    assert lines[1]["identity"] == pair.server.identity
    assert "AES" in lines[1]["cipher"]
    assert lines[-1]["cause"]
    pair.n2.daemon.wait_for("tunnel established", role="server", identity=pair.client.identity)
    pair.n2.daemon.wait_for("tunnel closed", role="server")
    assert pair.n1.daemon.find(scope="frame") == []


@pytest.mark.settings(logLevel="trace")
def test_trace_has_one_line_for_each_frame_and_no_payload(inbound):
    tunnel, daemon = inbound.tunnel, inbound.daemon
    stream = tunnel.open(inbound.authority)
    apps.assert_echoes(stream, b"swordfish")
    stream.sendall(b"swordfish", padding=5)
    assert apps.exchange(stream, b"") == b"swordfish"
    tunnel.sync()
    daemon.wait_for("frame", direction="out", type="PING")

    def logged(direction, **fields):
        lines = daemon.find("frame", direction=direction, **fields)
        return [(line["type"], line["stream"], line["length"]) for line in lines]

    assert logged("out") == [(TYPE_NAMES[f.type], f.stream, f.length) for f in tunnel.frames]
    assert logged("in", type="DATA") == [("DATA", 1, 9), ("DATA", 1, 15), ("DATA", 1, 0)]
    flags = [line["flags"] for line in daemon.find("frame", direction="in", type="DATA")]
    assert len(set(flags)) == 3
    assert len(logged("in", type="HEADERS")) == 1
    assert "swordfish" not in daemon.log_path.read_text()
