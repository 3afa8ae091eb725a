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
        ("tls/internal.h", '#include "tunnel/pool.h"', "internal.h:2: tls/ includes tunnel/pool.h"),
        ("base/deep/log.c", " # include <io/worker.h>", "base/ includes io/worker.h"),
        ("mesh/route/route.c", '#include "base/../proxy/flow.h"', "as LAYER/FILE"),
        ("mesh/route/route.c", '#include "route.h"', "as LAYER/FILE"),
        ("misc/util.c", "", "misc/ is not in the list of layers"),
        ("h2/data.c", '#include "io/worker.h"', "h2/ must not use io/worker.h"),
        ("tls/record.c", "#include <ev.h>", "tls/ must not use ev.h"),
        (
            "mesh/mesh.c",
            '#include "mesh/leaky.h"',
            "mesh.c: mesh/ must not use settings/settings.h",
        ),
        ("h2/data.c", "    send(fd, bytes, length, 0);", "h2/ must not use send()"),
        ("h2/data.c", 'credit_send(s); x->send(s); /* send(2) */ f("send(");', None),
        ("tunnel/wire.c", '#include "io/worker.h"\nsend(fd);', None),
    ],
)
def test_includes_may_point_down_only(tmp_path, file, line, complaint):
    (tmp_path / "mesh").mkdir()
    (tmp_path / "mesh/leaky.h").write_text("#include <settings/settings.h>\n" * ("leaky" in line))
    path = tmp_path / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"/* first line */\n{line}\n")
    result = subprocess.run([sys.executable, CHECKER, tmp_path], capture_output=True, text=True)
    assert result.returncode == (1 if complaint else 0)
    assert complaint in result.stderr if complaint else not result.stderr
