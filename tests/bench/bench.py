"""Compares hboned with a direct connection and other proxies, in paired, alternating rounds."""

import argparse
import collections
import contextlib
import json
import os
import resource
import statistics
import sys
import tempfile
from pathlib import Path

from applications import APPLICATIONS
from columns import COLUMNS, ECHO_PORT
from measures import LOADS, running, settle
from ratios import ratio_cell, times_better
from testbed.grid import Grid

MEASURES = LOADS | APPLICATIONS  # in running order
SUBJECT = "hboned"
RIVALS = ("relays", "haproxy", "ztunnel", "other")  # the JSON has the ratio to every column


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--load", type=lambda path: Path(path).resolve(), required=True, help="the load generator")
    add("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    add("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    add("--rounds", type=int, default=12, help="an interval needs 6")
    add("--seconds", type=float, default=1.5, help="of each load")
    add("--workers", type=int, default=2, help="threads of each proxy")
    add("--idle-flows", type=int, default=5000)
    add("--env", type=json.loads, default={}, help="more variables for the mesh proxies, as JSON")
    add("--json", type=Path, help="where to write every sample")
    return parser.parse_args()


@contextlib.contextmanager
def column(name, options):
    """Its route, in fresh namespaces and through fresh processes."""
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Grid(folder)) as grid:
        route = COLUMNS[name](grid, options)
        with running(route.server, options.load, "serve", "0.0.0.0", ECHO_PORT):
            yield route


def run_round(order, options):
    """All columns stand ready, and take each measure in turn, so that rivals run seconds apart."""
    with contextlib.ExitStack() as stack:
        routes = {name: stack.enter_context(column(name, options)) for name in order}
        for key in filter(options.measures.__contains__, MEASURES):
            for name, route in routes.items():
                settle(route)
                yield from (
                    (key, figure, name, value) for figure, value in MEASURES[key](route, options)
                )
                settle(route)


def collect(options):
    """Returns each figure with its samples by column, in the order of the measures."""
    samples = {key: collections.defaultdict(dict) for key in MEASURES}
    for number in range(options.rounds):
        print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
        order = options.columns[:: -1 if number % 2 else 1]
        for key, figure, name, value in run_round(order, options):
            samples[key][figure].setdefault(name, []).append(value)
    return [item for figures in samples.values() for item in figures.items()]


def summarise(figure, by_column):
    columns = {
        name: {"median": statistics.median(values), "samples": values}
        for name, values in by_column.items()
    }
    for name in by_column.keys() - {SUBJECT} if SUBJECT in by_column else ():
        ratio = times_better(by_column[SUBJECT], by_column[name], figure.more_is_better)
        columns[name]["ratio"] = ratio
    return {**figure._asdict(), "columns": columns}


def median_cell(result):
    if not result:
        return "-"
    return f"{result['median']:,.0f}" if result["median"] >= 100 else f"{result['median']:.3g}"


def print_table(figures, columns):
    rivals = [name for name in columns if name in RIVALS and SUBJECT in columns]
    rows = [["", "", *columns, *(f"vs {name}" for name in rivals)]]
    for figure in figures:
        results = collections.defaultdict(dict, figure["columns"])
        medians = [median_cell(results[name]) for name in columns]
        ratios = [ratio_cell(results[name].get("ratio")) for name in rivals]
        rows.append([figure["name"], figure["unit"], *medians, *ratios])
    widths = [max(map(len, cells)) for cells in zip(*rows)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
    print(f"\nMedians, with 95% intervals. Above 1, {SUBJECT} is the better of the two.")


def main():
    options = parse_options()
    if os.geteuid() != 0:
        sys.exit("the benchmark makes network namespaces, so it needs root")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    figures = [summarise(*item) for item in collect(options)]
    print_table(figures, options.columns)
    if options.json:
        report = {"options": vars(options), "cpus": os.cpu_count(), "figures": figures}
        options.json.write_text(json.dumps(report, indent=1, default=str) + "\n")


if __name__ == "__main__":
    main()
