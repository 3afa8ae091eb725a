"""Turns the benchmark's JSON into the table and the chart of docs/performance.md."""

import argparse
import json
from html import escape
from pathlib import Path

from bench import median_cell
from ratios import ratio_cell

LEFT, ROW, TOP, SCALE, WIDTH = 250, 20, 44, 40, 760
MOST_RATIO = 11.5


def table(figures, columns):
    compared = [column for column in columns if column != "hboned"]
    rows = [["Figure", *columns, *(f"Times better than {column}" for column in compared)]]
    rows.append(["---"] + ["--:"] * (len(rows[0]) - 1))
    for figure in figures:
        results = [figure["columns"].get(column, {}) for column in columns]
        ratios = [figure["columns"].get(column, {}).get("ratio") for column in compared]
        name = f"{figure['name']} ({figure['unit']})"
        rows.append([name, *map(median_cell, results), *map(ratio_cell, ratios)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def position(ratio):
    return round(LEFT + SCALE * min(ratio, MOST_RATIO))


def chart(figures):
    height = TOP + ROW * len(figures) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        'font-family="sans-serif" font-size="11">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(LEFT, 16, "Times better than ztunnel, with the 95% interval"),
    ]
    for row, figure in enumerate(figures):
        ratio, y = figure["columns"]["ztunnel"]["ratio"], TOP + ROW * row
        low, high = map(position, ratio["interval"])
        width = position(ratio["median"]) - LEFT
        parts += [
            text(LEFT - 8, y + 11, figure["name"], "end"),
            f'<rect x="{LEFT}" y="{y}" width="{width}" height="14" fill="#63b3ed"/>',
            f'<path d="M{low} {y + 7}H{high}" stroke="#1a365d" stroke-width="2"/>',
            text(high + 5, y + 11, f"{ratio['median']:.2f}"),
        ]
    parts.append(text(LEFT + SCALE, TOP - 10, "ztunnel", "middle"))
    parts.append(f'<path d="M{LEFT + SCALE} {TOP - 6}V{height - 10}" stroke="#c53030"/>')
    return "\n".join([*parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="from 6 rounds or more, with a ztunnel column")
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    report = json.loads(options.json.read_text())
    print(table(report["figures"], report["options"]["columns"]))
    options.svg.write_text(chart(report["figures"]))


if __name__ == "__main__":
    main()
