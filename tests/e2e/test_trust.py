"""What becomes of open tunnels when roots, certificates and revocation lists change."""

import re

import pytest
from h2.errors import ErrorCodes
from testbed import apps, hbone, upgrades
from testbed.meeting import Meeting
from testbed.peers import peer_binary
from testbed.pki import Authority, pem, replace

pytestmark = pytest.mark.settings(workers=1)  # each worker has a pool of its own


class Partner:
    """A pod with a tunnel each way to a peer, whose root is in a file of its own."""

    def __init__(self, grid):
        (self.node,) = grid.add_nodes(1)
        self.pod, self.peer = self.node.add_pod("pod"), self.node.add_peer("peer")
        self.app = self.pod.serve(8080)
        self.root = Authority(grid.folder, "partner")
        grid.trust_roots.append(self.root.path)
        self.peer.credential = self.root.issue(self.peer.identity)
        self.server = hbone.HboneServer(self.peer)

    def open_flows(self):
        self.tunnel = hbone.dial(self.peer, self.pod)
        self.flows = [self.tunnel.open(f"{self.pod.ip}:8080"), self.pod.connect(self.peer.ip, 8080)]
        for flow in self.flows:
            apps.assert_echoes(flow)

    def assert_only_old_flows_pass(self):
        apps.assert_turned_away(self.pod, self.peer.ip, 8080)
        assert len(self.server.requests) == 1
        self.tunnel.wait(lambda: self.tunnel.goaways[-1:] == [(1, ErrorCodes.NO_ERROR)], "GOAWAY")
        heedless = self.tunnel.connect(f"{self.pod.ip}:8080")
        for flow in self.flows:
            apps.assert_echoes(flow)
        self.tunnel.sync()
        assert not heedless.response and len(self.app.peers) == 1


@pytest.fixture
def partner(grid):
    return Partner(grid)


def by_a_reload(grid, partner):
    grid.trust_roots.pop()
    grid.reload()


def by_rewriting_its_file(grid, partner):
    replace(partner.root.path, Authority(grid.folder, "partner").path.read_bytes())
    partner.node.daemon.wait_for("certificate updated")


def by_deleting_its_file(grid, partner):
    partner.root.path.unlink()
    partner.node.daemon.wait_for("certificate updated")


def while_our_certificate_is_unreadable(grid, partner):
    partner.pod.credential.chain_path.write_text("half written")
    replace(partner.root.path, grid.ca.path.read_bytes())
    partner.node.daemon.wait_for("roots updated")


@pytest.mark.parametrize(
    "withdraw",
    [by_a_reload, by_rewriting_its_file, by_deleting_its_file, while_our_certificate_is_unreadable],
)
def test_a_withdrawn_root_s_tunnels_take_no_new_flow(grid, partner, withdraw):
    grid.start()
    partner.open_flows()
    withdraw(grid, partner)
    partner.assert_only_old_flows_pass()
    partner.node.daemon.wait_for(re.compile("no longer trusted"), identity=partner.peer.identity)


@pytest.mark.parametrize("released", [False, True])
def test_nor_do_they_after_an_upgrade(grid, partner, released):
    upgrades.enable(grid)
    partner.node.start(**({"binary": peer_binary("HBONED_RELEASED")} if released else {}))
    partner.open_flows()
    grid.trust_roots.pop()
    assert upgrades.upgrade(partner.node) == [2]
    partner.assert_only_old_flows_pass()


def test_nor_does_one_whose_handshake_began_before(grid, partner):
    grid.start()
    connection = partner.peer.connect(partner.pod.ip, hbone.PORT)

    class Interrupted:
        """Has the root withdrawn once the daemon has answered the ClientHello."""

        sendall, shutdown = connection.sendall, connection.shutdown

        def recv(self, count):
            data = connection.recv(count)
            if partner.root.path in grid.trust_roots:
                by_a_reload(grid, partner)
            return data

    context = grid.ca.tls_context(partner.peer.credential)
    tunnel = hbone.Tunnel(Interrupted(), context, early=[(f"{partner.pod.ip}:8080",)])
    tunnel.wait_closed()
    assert not partner.app.peers


def test_tunnels_under_the_other_roots_stay_in_use(grid, partner):
    spare = Authority(grid.folder, "spare")
    grid.trust_roots.append(spare.path)
    upgrades.enable(grid)
    grid.start()
    partner.open_flows()
    by_a_reload(grid, partner)
    upgrades.upgrade(partner.node)
    apps.assert_echoes(partner.pod.connect(partner.peer.ip, 8080))
    apps.assert_echoes(partner.tunnel.open(f"{partner.pod.ip}:8080"))
    assert len(partner.server.tunnels) == 1 and not partner.tunnel.goaways


def test_istio_s_root_file_withdraws_a_root_without_waiting_for_a_renewal(grid, istio, partner):
    istiod, own = istio.istiod, pem(grid.ca.certificate)
    istio.roots_path.write_bytes(own + pem(partner.root.certificate))
    istiod.on_csr = lambda request: [*istiod.sign(request)[:-1], istio.roots_path.read_bytes()]
    istio.start()
    partner.open_flows()
    replace(istio.roots_path, own)
    partner.node.daemon.wait_for("certificate in use", count=4)  # of the pod and the peer
    partner.assert_only_old_flows_pass()


@pytest.mark.parametrize("who", ["client", "server"])
@pytest.mark.parametrize("how", ["reload", "upgrade"])
def test_revoking_a_replaced_certificate_spares_the_flows_opened_since(grid, who, how):
    n1, n2 = grid.add_nodes(2)
    pods = {"client": n1.add_pod("client"), "server": n2.add_pod("server")}
    pods["server"].serve(8080)
    path = grid.folder / "crl.pem"
    path.touch()
    upgrades.enable(grid)
    grid.start(crlPath=str(path))

    def open_flow():
        return apps.assert_echoes(pods["client"].connect(pods["server"].ip, 8080))

    before, old = open_flow(), pods[who].credential
    pods[who].credential = grid.ca.issue(pods[who].identity)
    grid.reload() if how == "reload" else upgrades.upgrade(pods[who].node)
    apps.assert_echoes(before)  # so a GOAWAY has had the time to arrive
    since = open_flow()
    replace(path, grid.ca.crl(old))
    apps.assert_reset(before)
    for node in (n1, n2):
        node.daemon.wait_for("revocation lists loaded")
    apps.assert_echoes(since)


def load_lists(daemon, path, content):
    since = len(daemon.log)
    replace(path, content)
    daemon.wait_for("revocation lists loaded", since=since)


def test_a_list_counts_only_with_its_ca_s_signature(grid, meeting):
    path, namesake = grid.folder / "crl.pem", Authority(grid.folder, "root")
    revoked, slandered = (grid.ca.issue(meeting.peer.identity) for _ in range(2))
    path.write_bytes(grid.ca.crl(revoked))
    grid.start(crlPath=str(path))
    daemon, flow = meeting.node.daemon, meeting.accepts(meeting.context(slandered))

    for _ in range(2):
        load_lists(daemon, path, namesake.crl(slandered))
        meeting.accepts(meeting.context(slandered))
        meeting.refuses(meeting.context(revoked), "is revoked")
    apps.assert_echoes(flow)
    daemon.wait_for(re.compile("name of a CA but not its signature"), issuer="/O=root")

    load_lists(daemon, path, grid.ca.crl())
    meeting.accepts(meeting.context(revoked))


def test_istio_s_optional_list_may_come_late_and_outlasts_its_file_and_an_upgrade(grid, istio):
    meeting = Meeting(grid, "server")
    node, path = meeting.node, grid.folder / "mount" / "ca-crl.pem"
    revoked = meeting.context(meeting.peer.credential)
    upgrades.enable(grid)
    launch = upgrades.under(istio)
    istio.env.update(CRL_PATH=path, HBONED_HANDOVER_SOCKET=node.settings["handoverSocket"])
    istio.push()
    launch(node)
    node.daemon.wait_for(re.compile("nothing is revoked until it appears"))
    node.daemon.wait_ready()
    meeting.accepts(revoked).tunnel.close()

    path.parent.mkdir()
    load_lists(node.daemon, path, grid.ca.crl(meeting.peer.credential))
    path.unlink()
    for _ in range(2):
        upgrades.upgrade(node, launch=launch)
        meeting.refuses(revoked, "is revoked")
    node.daemon.wait_for(re.compile("is missing; the old lists stay in force"))

    path.touch()
    node.daemon.wait_for(re.compile("file is empty"))
    meeting.accepts(revoked)
