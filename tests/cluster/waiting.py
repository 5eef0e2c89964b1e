import time


def wait_until(condition, process=None, timeout_seconds=400):
    """Return the first true value of `condition`. `process` must still be running until then."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert process is None or process.poll() is None, "The run exited before the condition held."
        assert time.monotonic() < deadline, f"The condition did not hold within {timeout_seconds} s."
        time.sleep(0.2)
    return value
