"""Runs one program directly and then captured, to compare what it observes."""


def directly_and_captured(grid, pod, observe, *capture_options, **settings):
    """`pod` is from add_peer, and so not yet captured. Returns both results of observe()."""
    direct = observe()
    pod.capture("install", *capture_options)
    pod.enrolled = True
    grid.start(**settings)
    return direct, observe()
