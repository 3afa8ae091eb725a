"""No signal but those that mean an end, and no harmless system call, takes the traffic down."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from testbed import apps, endpoints
from testbed.daemon import family
from testbed.name_server import NameServer, resolv_conf
from testbed.waiting import wait_until

pytestmark = pytest.mark.settings(**endpoints.SETTINGS)


def signals(names):
    return {signal.Signals[f"SIG{name}"] for name in names.split()}


ENDING = signals("INT TERM QUIT KILL")
FAULTS = signals("ILL TRAP ABRT BUS FPE SEGV SYS")
STOPPING = signals("STOP TSTP TTIN TTOU")


@pytest.fixture
def site(grid):
    """One node, not yet started, whose `connect_pods` goes through a tunnel to an echo."""
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("client"), node.add_pod("server")
    server.serve(8080)
    node.connect_pods = lambda: client.connect(server.ip, 8080)
    return node


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def children(pid):
    """Even those that have ended, but not the daemon's own."""
    listed = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [int(word) for word in listed if int(word) not in family(pid)]


def test_every_other_signal_spares_the_traffic(site):
    daemon = site.start()
    lasting = apps.assert_echoes(site.connect_pods())
    for number in sorted(signal.valid_signals() - ENDING - FAULTS - STOPPING):
        daemon.signal(number)
        assert endpoints.fetch(site, endpoints.READINESS, "/healthz/ready").status == 200, number
        apps.assert_echoes(lasting)
    apps.assert_echoes(site.connect_pods())


@pytest.mark.parametrize("number", sorted(STOPPING), ids=lambda number: number.name)
def test_every_thread_goes_on_after_a_stop(site, number):
    """The kernel restarts the calls that they slept in, some through restart_syscall."""
    daemon = site.start(process_group=0)  # an orphaned group would ignore a terminal's signals
    lasting = apps.assert_echoes(site.connect_pods())
    daemon.signal(number)
    wait_until(lambda: state(daemon.pid) == "T", "the daemon to stop")
    daemon.signal(signal.SIGCONT)
    apps.assert_echoes(lasting)
    assert daemon.reload()["level"] == "info"


def test_as_process_1_it_reaps_orphans(site, istio):
    # One child ends before the daemon begins, as that of an entry point's script may.
    entry_point = "import os, sys; os.fork() or os._exit(0); os.waitid(os.P_ALL, 0, os.WEXITED"
    entry_point += " | os.WNOWAIT); os.execv(sys.argv[1], sys.argv[1:])"
    container = ("unshare", "--pid", "--kill-child", "--mount-proc", "python3", "-c", entry_point)
    istio.start(wrapper=container)
    daemon = site.daemon
    (pid,) = children(daemon.pid)
    lasting = apps.assert_echoes(site.connect_pods())
    wait_until(lambda: children(pid) == [], "the first child to be reaped")

    command = ["nsenter", "--pid", f"--target={pid}", "sh", "-c", "exec 3<&0; cat <&3 & cat <&3 &"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as shell:
        shell.wait()
        assert len(children(pid)) == 2
    wait_until(lambda: children(pid) == [], "the orphans to be reaped")
    apps.assert_echoes(lasting).close()
    os.kill(pid, signal.SIGTERM)
    daemon.wait_exit()


@pytest.mark.parametrize("scope", ["1", "lo"])
def test_a_name_server_with_a_scope_ends_nothing(grid, site, scope):
    outsider = site.add_outsider("outsider")
    outsider.serve(8080)
    NameServer(grid.hub, "10.255.0.53").add("db.test", "A", outsider.ipv4)
    resolv_conf(grid, "10.255.0.53", f"fe80::1%{scope}")
    service = grid.add_hostname_service("db.test")
    grid.start(dnsEnabled=True)
    apps.assert_echoes(site.pods[0].connect(service.ip, 80))


# Stands for a new release of a library, which makes a call that the filter does not list.
NEWER_LIBRARY = """
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int accept4(int fd, void *address, void *length, int flags)
{
    int accepted = syscall(SYS_accept4, fd, address, length, flags);
    if (accepted >= 0 && (syscall(SYS_getpriority, 0, 0) != -1 || errno != ENOSYS))
        abort();
    return accepted;
}
"""


def test_an_unforeseen_call_fails_and_is_counted_and_logged_sparingly(grid, site):
    if os.environ.get("HBONED_SYSTEM_CALL_FILTER") == "false":
        pytest.skip("the system call filter is off for this run")
    library = grid.folder / "newer.so"
    site.run("cc", "-shared", "-fPIC", "-xc", "-o", library, "-", input=NEWER_LIBRARY)
    daemon = site.start(env={"LD_PRELOAD": library, "ASAN_OPTIONS": "verify_asan_link_order=0"})
    daemon.expects_refused_calls = True
    for _ in range(20):
        apps.assert_echoes(site.connect_pods())
    # The flows, their tunnel, and this scrape.
    assert endpoints.Metrics(site).total("hboned_refused_system_calls_total") >= 22
    lines = daemon.find("system call refused", level="warn", call="getpriority")
    assert 1 <= len(lines) <= 2
