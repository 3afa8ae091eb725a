"""Two clones of the last commit, built in different places, at different times."""

import os
import shutil
from types import SimpleNamespace

import pytest
from commands import assert_carries_traffic, run, sha256
from testbed.daemon import REPOSITORY

pytestmark = [
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="there is no history to clone"),
]

PLAIN = "umask 022; export LC_ALL=C TZ=UTC"
# Nothing is inherited, such as the variables of the make that runs these tests.
ENVIRONMENT = {"PATH": os.environ["PATH"]}
# Estonian sorts z before t. A setgid folder hands its bit down to all that are made in it.
ODD = """
umask 077; chmod g+s .
localedef --inputfile=et_EE --charmap=UTF-8 "$PWD/et_EE.UTF-8"
export LOCPATH="$PWD" LC_ALL=et_EE.UTF-8 TZ=JST-9 USER=another HOME="$PWD"
export LD_PRELOAD='/usr/$LIB/faketime/libfaketime.so.1' FAKETIME=+400d
"""
BUILD = """
date +%Y >year; printf 't\\nz\\n' | sort >order
git clone --quiet "$0" "$1"; cd "$1"
make deb
packaging/image-root.sh build/hboned build/image
"""


def build(folder, setup, name):
    run("sh", "-ec", setup + BUILD, REPOSITORY.as_uri(), name, cwd=folder, env=ENVIRONMENT)
    year, order = ((folder / probe).read_text() for probe in ["year", "order"])
    return SimpleNamespace(
        clone=folder / name, output=folder / name / "build", year=year, order=order
    )


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    plain = build(tmp_path_factory.mktemp("plain"), PLAIN, "one")
    odd = build(tmp_path_factory.mktemp("odd"), ODD, "another/deeper one")
    # A missing library or locale would be passed over with a mere warning.
    assert plain.year != odd.year
    assert plain.order != odd.order
    return plain, odd


@pytest.mark.parametrize("pattern", ["hboned", "hboned_*.deb"])
def test_the_bytes_are_the_same(builds, pattern):
    (first,), (second,) = (made.output.glob(pattern) for made in builds)
    assert sha256(first) == sha256(second)


def test_the_image_has_the_same_files(builds):
    def tree(root):
        return {
            str(path.relative_to(root)): (oct(path.stat().st_mode), path.is_file() and sha256(path))
            for path in root.rglob("*")
        }

    first, second = (tree(made.output / "image") for made in builds)
    assert "usr/local/bin/hboned" in first
    assert first == second


def test_what_a_clone_installs_runs_without_it(builds, tmp_path):
    clone = builds[0].clone
    places = ["PREFIX=/opt/hboned", f"DESTDIR={tmp_path}/staged"]
    run("make", "install", *places, cwd=clone, env=ENVIRONMENT)
    away = shutil.move(clone, tmp_path / "away")
    try:
        assert_carries_traffic(tmp_path / "staged/opt/hboned/bin/hboned")
    finally:
        shutil.move(away, clone)
