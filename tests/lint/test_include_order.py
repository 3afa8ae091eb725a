import subprocess
import sys
from pathlib import Path

import pytest

CHECKER = Path(__file__).with_name("include_order.py")


@pytest.mark.parametrize(
    ("file", "line", "complaint"),
    [
        ("tunnel/pool.c", '#include "tls/internal.h"', None),
        ("tunnel/pool.c", '#include "tunnel/pool.h"', None),
        ("log/log.c", "#include <sys/socket.h>", None),
        ("main.c", '#include "cli/check.h"', None),
        ("tls/internal.h", '#include "tunnel/pool.h"', "session.h:2: tls/ includes tunnel/pool.h"),
        ("base/deep/log.c", " # include <io/worker.h>", "base/ includes io/worker.h"),
        ("mesh/route/route.c", '#include "base/../proxy/flow.h"', "as LAYER/FILE"),
        ("mesh/route/route.c", '#include "route.h"', "as LAYER/FILE"),
        ("misc/util.c", "", "misc/ is not in the list of layers"),
    ],
)
def test_includes_may_point_down_only(tmp_path, file, line, complaint):
    path = tmp_path / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"/* first line */\n{line}\n")
    result = subprocess.run([sys.executable, CHECKER, tmp_path], capture_output=True, text=True)
    assert result.returncode == (1 if complaint else 0)
    assert complaint in result.stderr if complaint else not result.stderr
