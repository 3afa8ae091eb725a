"""Who may stop the daemon, or change its log filter, through the admin port."""

import os
import signal
import socket

import pytest
from testbed import apps, endpoints
from testbed.endpoints import ADMIN, READINESS, fetch

pytestmark = pytest.mark.settings(**endpoints.SETTINGS, logLevel="info")
NOBODY, OWN_USER = 65534, 4321
CHANGES = ["/quitquitquit", "/logging?level=off", "/logging?reset"]


@pytest.fixture
def node(grid):
    (made,) = grid.add_nodes(1)
    return made


def post(place, path, *options, user=0, host="127.0.0.1"):
    """The status and the body."""
    command = ["curl", "-q", "-sS", "--noproxy", "", "-X", "POST", "-w", "%{http_code}", *options]
    url = f"http://{host}:{ADMIN}{path}"
    printed = place.run(*command, url, user=user, env={"PATH": "/usr/bin"}).stdout
    return int(printed[-3:]), printed[:-3]


def assert_refused(place, cause, *options, **more):
    for path in CHANGES:
        status, text = post(place, path, *options, **more)
        assert (status, cause in text) == (403, True), (path, text)


def assert_unchanged(node):
    assert fetch(node, READINESS, "/healthz/ready").status == 200
    assert post(node, "/logging", user=NOBODY) == (200, "current log level is info\n")


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"])
def test_another_user_may_read_and_root_may_change(node, host):
    daemon = node.start()
    assert_refused(node, f"user {NOBODY}", user=NOBODY, host=host)
    daemon.wait_for("change refused", level="warn", cause=f"the client is user {NOBODY}")
    assert_unchanged(node)
    assert post(node, "/config_dump", "-X", "GET", user=NOBODY, host=host)[0] == 200
    assert post(node, "/logging?level=warn", host=host) == (200, "current log level is warn\n")
    assert post(node, "/quitquitquit", host=host)[0] == 200
    daemon.wait_exit()


def test_the_daemons_own_user_may_change_it(node):
    """As under the systemd unit. It keeps the right to read the test's files."""
    kept = "-all,+net_admin,+dac_read_search"
    wrapper = ["setpriv", f"--reuid={OWN_USER}", f"--inh-caps={kept}", f"--ambient-caps={kept}"]
    daemon = node.start(wrapper=[*wrapper, "--pdeathsig=KILL"])
    assert_refused(node, f"user {NOBODY}", user=NOBODY)
    assert post(node, "/logging?reset")[0] == 200
    assert post(node, "/logging?level=warn", user=OWN_USER)[0] == 200
    daemon.kill()  # a sanitizer's last check needs root


def test_a_client_that_has_hung_up_does_not_pass_for_root(node):
    daemon = node.start()
    daemon.signal(signal.SIGSTOP)
    with node.entered():
        os.seteuid(NOBODY)
        try:
            connection = socket.create_connection(("127.0.0.1", ADMIN))
        finally:
            os.seteuid(0)
    with connection:
        connection.sendall(b"POST /quitquitquit HTTP/1.1\r\n\r\n")
    daemon.signal(signal.SIGCONT)
    assert "hung up" in daemon.wait_for("change refused")["cause"]
    assert_unchanged(node)


@pytest.mark.settings(adminAddress=f"[::]:{ADMIN}")
def test_another_host_may_only_read(grid, node):
    node.start()
    assert_refused(grid.hub, "no process of this network namespace", host=node.ip)
    # The kernel would answer with root's listener on the client's port.
    assert post(grid.hub, "/quitquitquit", "--local-port", READINESS, host=node.ip)[0] == 403
    assert_unchanged(node)
    assert fetch(grid.hub, ADMIN, "/config_dump", ip=node.ip).status == 200
    assert post(node, "/logging?reset", host=node.ip)[0] == 200


def test_a_socket_with_the_proxys_mark_is_refused(node):
    """So a predecessor's would be, while the two share the port."""
    node.start()
    connection = node.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, 1337)
    connection.connect(("127.0.0.1", ADMIN))
    connection.sendall(b"POST /quitquitquit HTTP/1.1\r\n\r\n")
    assert b"through the proxy" in apps.read_to_end(connection)


@pytest.mark.parametrize("mark", [1337, None], ids=["marked", "unmarked"])
def test_a_user_cannot_have_the_proxy_ask_for_them(node, istio, mark):
    pod = node.add_peer("app")
    variables = {"PROXY_MODE": "dedicated", "PROXY_WORKLOAD_INFO": "default/app/app"}
    istio.push()
    istio.launch(node, pod, UNSTABLE_ENABLE_SOCKS5="true", PACKET_MARK=mark, **variables)
    node.daemon.wait_ready()
    assert_refused(pod, "through the proxy", "--socks5", "127.0.0.1:15080", user=NOBODY)
    assert post(pod, "/quitquitquit")[0] == 200
    node.daemon.wait_exit()
