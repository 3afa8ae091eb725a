"""Waiting by polling, with a deadline that holds on a loaded machine under sanitizers."""

import time

PATIENCE_S = 20.0


def wait_until(condition, what="the condition", timeout=PATIENCE_S):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s in vain for {what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.02)
    return value
