"""Which arguments may share memory. An optimizer has thousands of them, so not every pair is compared."""

from collections.abc import Iterable

from ..ir.memory import Array, address_of, describe


def crowded(ranges: Iterable[tuple[int, int]]) -> set[int]:
    """The numbers of the ranges of addresses that meet another."""
    found, end, furthest = set[int](), 0, 0
    for (low, high), number in sorted((bounds, n) for n, bounds in enumerate(ranges) if bounds[0] < bounds[1]):
        if low < end:
            found.update((number, furthest))
        if high > end:
            end, furthest = high, number
    return found


def range_of(x: Array) -> tuple[int, int]:
    """The address of an array's lowest byte, and one past that of its highest."""
    low, high = (0, x.nbytes) if x.flags.forc else describe("", x.shape, x.strides, x.dtype, opaque=True).span
    address = address_of(x)
    return address + low, address + high
