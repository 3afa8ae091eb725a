"""SIGHUP and watched files, under live connections."""

import codecs
import os
import re
import shutil

import pytest
from testbed import apps, hbone
from testbed.pki import Authority
from testbed.waiting import wait_until

DENY_ALL = [[[{"destinationPorts": [8080]}]]]


def echoing(client, server):
    return apps.assert_echoes(client.connect(server.ip, 8080))


def test_pods_come_and_go_while_others_keep_their_flows(grid, pair):
    kept = echoing(pair.client, pair.server)
    extra = pair.n2.add_pod("extra")
    extra.serve(8080)
    grid.reload()
    doomed = echoing(pair.client, extra)
    apps.assert_echoes(kept)

    extra.enrolled = False
    grid.reload()
    apps.assert_ended(doomed)
    apps.assert_turned_away(pair.client, extra.ip, 8080)
    apps.assert_echoes(kept)
    assert len(pair.n2.daemon.find("pod added", name="server")) == 1


def test_a_pod_can_take_another_identity_in_the_same_namespace(grid, pair):
    before = echoing(pair.client, pair.server)
    pair.client.service_account = pair.client.record["serviceAccount"] = "renamed"
    identity = pair.client.identity.replace("client", "renamed")
    pair.client.credential = grid.ca.issue(identity)
    grid.reload()
    apps.assert_ended(before)
    echoing(pair.client, pair.server).close()
    pair.n2.daemon.wait_for("connection complete", {"src.identity": identity})


def with_a_wrong_policy(config, _last):
    config["policies"].append({**config["policies"][0], "name": "wrong", "action": "Forbid"})
    return "policies[1].action"


def with_a_wrong_key(config, _last):
    config["localWorkloads"][-1]["key"] = config["localWorkloads"][0]["key"]
    return "does not match"


def with_a_missing_namespace(config, _last):
    config["localWorkloads"][-1]["networkNamespace"] = "missing"
    return "missing: No such file"


def with_a_taken_port(_config, last):
    last.listen(15006)
    return "15006"


def with_a_setting_that_needs_a_restart(config, _last):
    config["settings"]["workers"] += 1
    return "settings.workers: changing this takes a restart"


@pytest.mark.parametrize(
    "spoil",
    [
        with_a_wrong_policy,
        with_a_wrong_key,
        with_a_missing_namespace,
        with_a_taken_port,
        with_a_setting_that_needs_a_restart,
    ],
)
def test_one_fault_keeps_the_whole_reload_out(grid, pair, spoil):
    daemon = pair.n2.daemon
    flow = echoing(pair.client, pair.server)
    descriptors = daemon.descriptor_count()
    sound, last = pair.n2.add_pod("sound"), pair.n2.add_pod("last")
    grid.add_policy("closed", "Deny", DENY_ALL)
    config = pair.n2.config()
    config["settings"]["logLevel"] = "error"
    cause = spoil(config, last)

    outcome = daemon.reload(config)
    assert outcome["level"] == "error"
    assert outcome["error"].startswith(f"{daemon.config_path}: ")
    assert cause in outcome["error"]
    wait_until(lambda: daemon.descriptor_count() == descriptors, "the descriptors to be closed")
    with pytest.raises(ConnectionRefusedError):
        pair.peer.connect(sound.ip, 15008)
    apps.assert_echoes(flow)
    echoing(pair.client, pair.server).close()
    daemon.wait_for("connection complete", level="info")


def test_a_file_that_is_gone_or_cut_short_changes_nothing(pair):
    daemon = pair.n1.daemon
    whole = daemon.config_path.read_text()
    daemon.config_path.write_text(whole[: len(whole) // 2])
    assert "line " in daemon.reload()["error"]
    daemon.config_path.unlink()
    assert "No such file" in daemon.reload()["error"]
    echoing(pair.client, pair.server)
    daemon.config_path.write_text(whole)
    assert daemon.reload()["level"] == "info"


def test_a_reload_applies_the_log_level(grid, pair):
    assert not pair.n1.daemon.find(scope="frame")
    grid.settings["logLevel"] = "info,frame=trace"
    grid.reload()
    echoing(pair.client, pair.server)
    pair.n1.daemon.wait_for(scope="frame")


class Mounted:
    """A served pod whose files the test replaces, and a peer that looks at what it presents."""

    def __init__(self, grid):
        (self.node,) = grid.add_nodes(1)
        self.grid = grid
        self.pod, self.peer = self.node.add_pod("pod"), self.node.add_peer("peer")
        self.folder = grid.folder / "mount"
        self.credential = self.pod.credential

    def fill(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "tls.crt").write_bytes(self.credential.chain_pem)
        (folder / "tls.key").write_bytes(self.credential.key_pem)
        shutil.copy(self.grid.ca.path, folder / "ca.crt")

    def start(self):
        config = self.node.config() | {"trustRoots": ["mount/ca.crt"]}
        config["localWorkloads"][0] |= {"certificate": "mount/tls.crt", "key": "mount/tls.key"}
        self.daemon = self.node.launch(config).wait_ready()

    def renew(self):
        self.credential = self.grid.ca.issue(self.pod.identity)

    def presents(self, credential):
        context = self.grid.ca.tls_context(self.peer.credential)
        with context.wrap_socket(self.peer.connect(self.pod.ip, 15008)) as connection:
            presented = connection.getpeercert()["serialNumber"]
        return int(presented, 16) == credential.certificate.serial_number


@pytest.fixture
def mounted(grid):
    return Mounted(grid)


def in_place(mounted, _turn):
    mounted.fill(mounted.folder)


def by_renaming(mounted, _turn):
    mounted.folder.mkdir(exist_ok=True)
    mounted.fill(mounted.grid.folder / "fresh")
    for path in (mounted.grid.folder / "fresh").iterdir():
        path.rename(mounted.folder / path.name)


def with_the_folder(mounted, turn):
    if turn > 0:
        shutil.rmtree(mounted.folder)
        mounted.daemon.wait_for(re.compile("keeping the old roots"), count=turn)
    mounted.fill(mounted.folder)


def as_kubernetes_does(mounted, turn):
    mounted.fill(mounted.folder / f"..{turn}")
    os.symlink(f"..{turn}", mounted.folder / "..new")
    os.rename(mounted.folder / "..new", mounted.folder / "..data")
    for name in ["tls.crt", "tls.key", "ca.crt"] if turn == 0 else []:
        os.symlink(f"..data/{name}", mounted.folder / name)


def behind_an_absolute_link(mounted, turn):
    mounted.fill(mounted.grid.folder / "elsewhere")
    if turn == 0:
        mounted.folder.symlink_to(mounted.grid.folder / "elsewhere")


@pytest.mark.parametrize(
    "write", [in_place, by_renaming, with_the_folder, as_kubernetes_does, behind_an_absolute_link]
)
def test_replaced_certificates_are_picked_up_each_time(mounted, write):
    write(mounted, 0)
    mounted.start()
    for turn in [1, 2]:
        mounted.renew()
        write(mounted, turn)
        mounted.daemon.wait_for("certificate updated", count=turn)
        assert mounted.presents(mounted.credential)


def test_a_half_written_pair_keeps_the_old_one_also_after_a_reload(mounted):
    mounted.fill(mounted.folder)
    mounted.start()
    assert mounted.daemon.reload()["level"] == "info"
    old = mounted.credential
    mounted.renew()
    (mounted.folder / "tls.crt").write_bytes(mounted.credential.chain_pem)
    mounted.daemon.wait_for("keeping the old certificate", error=re.compile("does not match"))
    assert mounted.presents(old)
    (mounted.folder / "tls.key").write_bytes(mounted.credential.key_pem)
    mounted.daemon.wait_for("certificate updated")
    assert mounted.presents(mounted.credential)


def test_a_root_in_a_second_file_is_trusted_and_followed(grid):
    (node,) = grid.add_nodes(1)
    pod, peer = node.add_pod("pod"), node.add_peer("peer")
    pod.serve(8080)
    first, second = Authority(grid.folder, "first"), Authority(grid.folder, "second")
    path = grid.folder / "more.pem"
    path.write_bytes(codecs.BOM_UTF8 + first.path.read_bytes())
    grid.trust_roots.append(path)
    grid.start()

    def connect_under(authority):
        peer.credential = authority.issue(peer.identity)
        return hbone.dial(peer, pod).connect(f"{pod.ip}:8080").status

    assert connect_under(first) == 200
    path.write_bytes(second.path.read_bytes())
    node.daemon.wait_for("certificate updated")
    assert connect_under(second) == 200
    with pytest.raises(OSError):
        connect_under(first)
