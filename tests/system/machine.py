"""Debian under its own systemd, in a container on a node of the grid.

systemd-nspawn shows it /sys and /proc/sys read-only, but for its own network's part. What it writes
goes to an overlay.
"""

import os
import re
import signal
import subprocess
from pathlib import Path

from testbed.waiting import wait_until

PATIENCE_S = 240
BOOT = """
mount -n -t tmpfs run /run
mkdir upper work root
mount -n -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" overlay root
echo "$2" >root/etc/hostname
name=$2
shift 2
for cgroup; do echo $$ >"$cgroup/cgroup.procs"; done
export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
exec systemd-nspawn --quiet --boot --directory=root --machine="$name" --register=no --keep-unit \
    --system-call-filter='landlock_create_ruleset landlock_restrict_self' \
    --capability=CAP_NET_ADMIN --console=pipe --link-journal=no --resolv-conf=off --timezone=off
"""


def _own_cgroups():
    """This process's folders in the hierarchies that systemd manages."""
    mounts, own = Path("/proc/mounts").read_text(), Path("/proc/self/cgroup").read_text()
    for kind, controller in [("cgroup2 ", ""), ("cgroup .*name=systemd", "name=systemd")]:
        if mount := re.search(rf"^\S+ (\S+) {kind}", mounts, re.M):
            yield Path(mount[1] + re.search(rf"^\d+:{controller}:(.*)", own, re.M)[1])


class Machine:
    def __init__(self, node, name, image):
        self.node = node
        self.leader = None
        folder = node.grid.folder / name
        folder.mkdir()
        self.cgroups = [own / f"hboned-test-{os.getpid()}-{name}" for own in _own_cgroups()]
        for cgroup in self.cgroups:
            cgroup.mkdir()
        with (folder / "console.log").open("w") as log:
            command = ["unshare", "--mount", "sh", "-ec", BOOT, "-", image, name, *self.cgroups]
            self.process = node.popen(*command, cwd=folder, stdout=log, stderr=log)
        node.own(self)

    def wait_booted(self):
        def find_leader():
            assert self.process.poll() is None, "systemd-nspawn has ended; see console.log"
            members = self.cgroups[-1] / "payload/init.scope/cgroup.procs"
            return members.exists() and members.read_text().split()

        self.leader = int(wait_until(find_leader, "systemd to start", PATIENCE_S)[0])
        wait_until(
            lambda: self.succeeds("systemctl is-active multi-user.target"), "boot", PATIENCE_S
        )

    def _enter(self, script, **options):
        environment = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root"}
        command = ["nsenter", "--all", f"--target={self.leader}", "bash", "-ec", f"cd; {script}"]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "input": "", **options}
        options = {"env": environment, "text": True, "timeout": PATIENCE_S, **options}
        return subprocess.run(command, start_new_session=True, **options)

    def succeeds(self, script):
        return self._enter(script).returncode == 0

    def run(self, script, **options):
        """Runs it in root's home folder, and returns all that it printed."""
        result = self._enter(script, **options)
        assert result.returncode == 0, "\n".join([script, result.stdout, self.journal()])
        return result.stdout.strip()

    def journal(self):
        return self._enter("journalctl --no-pager --lines=40 --unit='hboned*'").stdout

    def show(self, name):
        """A property of hboned.service."""
        return self.run(f"systemctl show --value --property={name} hboned")

    def close(self):
        if self.leader:
            os.kill(self.leader, signal.SIGKILL)
        else:
            self.process.terminate()
        self.process.wait(PATIENCE_S)
        for cgroup in self.cgroups:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)
