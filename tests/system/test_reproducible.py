"""Two clones of the last commit, built in different places, at different times."""

import shutil

import pytest
from commands import assert_carries_traffic, run
from testbed.daemon import REPOSITORY


@pytest.mark.timeout(1800)
def test_two_clones_build_the_same_bytes_and_what_one_installs_runs_without_it(tmp_path):
    builds = []
    for name, setup in [("one", "umask 022"), ("another/deeper", "umask 077; export TZ=JST-9")]:
        clone = tmp_path / name
        script = f'{setup}; git clone "$0" "$1"; cd "$1"; make deb'
        run("sh", "-ec", script, REPOSITORY.as_uri(), clone)
        (package,) = clone.glob("build/*.deb")
        builds.append(run("sha256sum", "hboned", package.name, cwd=clone / "build"))
    assert builds[0] == builds[1]

    run("make", "install", "PREFIX=/opt/hboned", f"DESTDIR={tmp_path}/staged", cwd=clone)
    shutil.rmtree(clone)
    assert_carries_traffic(tmp_path / "staged/opt/hboned/bin/hboned")
