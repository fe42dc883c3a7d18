"""What a call adds to `einc.stats()`."""

import einc


def launches_of(call):
    """Its result, and the kernels that it launched."""
    before = einc.stats().launches
    return call(), einc.stats().launches - before
