"""Compares hboned with a direct connection and other proxies, in paired, alternating rounds."""

import argparse
import collections
import contextlib
import dataclasses
import json
import math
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
# The longest that a load runs at a stretch. Workers take a moment to share many flows out.
TURN_S = {"latency": 0.1, "bulk1": 0.25, "connections": 0.25, "bulk8": 0.5, "echoes": 0.5}
TUNNEL_TURNS = 10
SUBJECT = "hboned"
RIVALS = ("relays", "haproxy", "ztunnel", "other")  # the JSON has the ratio to every column


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--load", type=lambda path: Path(path).resolve(), required=True, help="the load generator")
    add("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    add("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    add("--rounds", type=int, default=12, help="an interval needs 6")
    add("--seconds", type=float, default=1.5, help="of each load in a round")
    add("--workers", type=int, default=2, help="threads of each proxy")
    add("--idle-flows", type=int, default=5000)
    add("--env", type=json.loads, default={}, help="more variables for the mesh proxies, as JSON")
    add("--congestion", help="the pods' congestion control, in place of the machine's")
    add("--json", type=Path, help="where to write every sample")
    return parser.parse_args()


@contextlib.contextmanager
def column(name, options):
    """Its route, in fresh namespaces and through fresh processes."""
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Grid(folder)) as grid:
        route = COLUMNS[name](grid, options)
        for pod in (route.client, route.server) if options.congestion else ():
            pod.sysctl({"net.ipv4.tcp_congestion_control": options.congestion})
        with running(route.server, options.load, "serve", "0.0.0.0", ECHO_PORT):
            yield route


def turns_of(key, routes, options):
    """The routes and the options for each of a measure's turns."""
    if key == "tunnels":
        for turn in range(TUNNEL_TURNS):
            yield (
                {
                    name: dataclasses.replace(route, fresh_ips=route.fresh_ips[turn::TUNNEL_TURNS])
                    for name, route in routes.items()
                },
                options,
            )
        return
    count = math.ceil(options.seconds / TURN_S.get(key, options.seconds))
    each = argparse.Namespace(**vars(options) | {"seconds": options.seconds / count})
    yield from [(routes, each)] * count


def measure(key, routes, options):
    """The machine's speed drifts within a second, so the columns alternate faster than that. In
    the ratio of two geometric means, what both met in a turn cancels."""
    values = collections.defaultdict(list)
    for turn, (taking, each) in enumerate(turns_of(key, routes, options)):
        for name, route in list(taking.items())[:: -1 if turn % 2 else 1]:
            for figure, value in MEASURES[key](route, each):
                values[figure, name].append(value)
            settle(route)
    for (figure, name), turns in values.items():
        yield figure, name, statistics.geometric_mean(turns) if len(turns) > 1 else turns[0]


def run_round(order, options):
    with contextlib.ExitStack() as stack:
        routes = {name: stack.enter_context(column(name, options)) for name in order}
        for route in routes.values():
            settle(route)
        for key in filter(options.measures.__contains__, MEASURES):
            yield from ((key, *sample) for sample in measure(key, routes, options))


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
