"""Ratios from paired samples, with an interval that assumes nothing of their distribution."""

import itertools
import math
import statistics

CONFIDENCE = 0.95


def median_interval(values):
    """The sign test's, which holds the true median with that confidence. None for too few."""
    count, ordered = len(values), sorted(values)
    tails = itertools.accumulate(math.comb(count, below) / 2**count for below in range(count))
    usable = sum(2 * tail <= 1 - CONFIDENCE for tail in tails)
    return (ordered[usable - 1], ordered[-usable]) if usable else None


def times_better(ours, theirs, more_is_better):
    """Each round gives one ratio, so what drifts between rounds cancels. None if a sample is 0."""
    if min(*ours, *theirs) <= 0:
        return None
    ratios = [a / b if more_is_better else b / a for a, b in zip(ours, theirs, strict=True)]
    return {"median": statistics.median(ratios), "interval": median_interval(ratios)}


def ratio_cell(ratio):
    if not ratio:
        return "-"
    interval = " ({:.2f} to {:.2f})".format(*ratio["interval"]) if ratio["interval"] else ""
    return f"{ratio['median']:.2f}{interval}"
