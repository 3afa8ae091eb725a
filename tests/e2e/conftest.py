"""The fixtures that every end-to-end test shares. See docs/testing.md."""

import os
import resource
from types import SimpleNamespace

import pytest

pytest.register_assert_rewrite("testbed")

from testbed import hbone  # noqa: E402
from testbed.grid import Grid  # noqa: E402
from testbed.hosts import Hosts  # noqa: E402
from testbed.istio import Istio  # noqa: E402
from testbed.meeting import Meeting  # noqa: E402


def pytest_collection_modifyitems(items):
    """One job gets all of a file, and the others would wait minutes for this one at the end."""
    items.sort(key=lambda item: item.path.name != "test_upgrade_faults.py")


@pytest.fixture
def grid(request, tmp_path):
    """An empty Grid. Its daemons take the settings of the test's `settings` marks."""
    if os.geteuid() != 0:
        pytest.fail("the end-to-end tests make network namespaces, so they need root", False)
    made = request.node.grid = Grid(tmp_path)
    for mark in reversed(list(request.node.iter_markers("settings"))):
        made.settings.update(mark.kwargs)
    yield made
    made.close()


@pytest.fixture
def pair(grid):
    """Two running nodes: `client` on n1, and `server` on n2 with an echo `app` on port 8080.

    n1 also has `peer`, a workload with no daemon, from which a test can speak HBONE itself.
    """
    n1, n2 = grid.add_nodes(2)
    client, server, peer = n1.add_pod("client"), n2.add_pod("server"), n1.add_peer("peer")
    app = server.serve(8080)
    grid.start()
    return SimpleNamespace(n1=n1, n2=n2, client=client, server=server, peer=peer, app=app)


@pytest.fixture
def hosts(grid):
    """Not yet started: the machines `app` and `db`, each its own workload, and an `outsider`."""
    return Hosts(grid)


@pytest.fixture
def istio(grid):
    """A stand-in istiod for the grid. Its `start` takes the place of the grid's."""
    return Istio(grid)


@pytest.fixture
def inbound(grid):
    """One daemon, whose `server` pod echoes at `authority`, and a Python `tunnel` from `peer`."""
    (node,) = grid.add_nodes(1)
    server, peer = node.add_pod("server"), node.add_peer("peer")
    app = server.serve(8080)
    grid.start()
    return SimpleNamespace(
        daemon=node.daemon,
        server=server,
        peer=peer,
        app=app,
        authority=f"{server.ip}:8080",
        tunnel=hbone.dial(peer, server),
    )


@pytest.fixture
def outbound(grid):
    """One daemon, whose `client` pod can `connect()` to `peer`, where a Python `server` echoes."""
    (node,) = grid.add_nodes(1)
    client, peer = node.add_pod("client"), node.add_peer("peer")
    server = hbone.HboneServer(peer)
    grid.start()
    return SimpleNamespace(
        daemon=node.daemon,
        client=client,
        peer=peer,
        server=server,
        connect=lambda port=8080: client.connect(peer.ip, port),
    )


@pytest.fixture(params=["server", "client"])
def meeting(request, grid):
    """Not yet started: a daemon in each role in turn, and a Python peer."""
    return Meeting(grid, request.param)


@pytest.fixture
def ambient(grid, istio):
    """Not yet started: one node with `client`, and `server` with an echo `app` on port 8080."""
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("client"), node.add_pod("server")
    return SimpleNamespace(node=node, client=client, server=server, app=server.serve(8080))


@pytest.fixture
def many_descriptors():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Shows the end of each daemon's log beside a failure."""
    report = (yield).get_result()
    if report.failed and hasattr(item, "grid"):
        report.sections += [(daemon.name, daemon.output()) for daemon in item.grid.daemons]
