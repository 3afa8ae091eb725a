"""Random input goes to hboned and to ztunnel. A difference needs a row of docs/ztunnel.md."""

import pytest
from testbed.daemon import REPOSITORY
from testbed.differential import chains, known, meshes, policies, settings
from testbed.differential.chain_rig import ChainRig
from testbed.differential.compare import assert_alike, seeds, twin_rigs
from testbed.differential.settings_rig import SettingsRig
from testbed.differential.traffic_rig import TrafficRig


@pytest.fixture(scope="module")
def traffic_rigs(tmp_path_factory):
    yield from twin_rigs(TrafficRig, tmp_path_factory)


@pytest.fixture(scope="module")
def chain_rigs(tmp_path_factory):
    yield from twin_rigs(ChainRig, tmp_path_factory)


@pytest.fixture(scope="module")
def settings_rigs(tmp_path_factory):
    yield from twin_rigs(SettingsRig, tmp_path_factory)


@pytest.mark.parametrize("seed", seeds(12))
def test_meshes(traffic_rigs, seed):
    assert_alike(traffic_rigs, known.TRAFFIC, seed, meshes.generate(seed))


@pytest.mark.parametrize("seed", seeds(12))
def test_policies(traffic_rigs, seed):
    assert_alike(traffic_rigs, known.TRAFFIC, seed, policies.generate(seed))


@pytest.mark.parametrize("seed", seeds(12))
def test_chains(chain_rigs, seed):
    assert_alike(chain_rigs, known.CHAINS, seed, chains.generate(seed))


@pytest.mark.parametrize("seed", seeds(30))
def test_settings(settings_rigs, seed):
    assert_alike(settings_rigs, known.SETTINGS, seed, settings.generate(seed))


def test_each_accepted_difference_is_a_row_of_the_page():
    lines = (REPOSITORY / "docs/ztunnel.md").read_text().splitlines()
    rows = {line.split("|")[1].strip() for line in lines if line.startswith("|")}
    for kind in (known.TRAFFIC, known.CHAINS, known.SETTINGS):
        assert kind.rows - rows == set()
