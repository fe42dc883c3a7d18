"""What a launch did to memory: sectors moved, bank conflicts met and bytes written."""

import numpy as np

from .errors import OutOfBounds, UnwrittenOutput
from .state import WARP_SIZE

SECTOR_BYTES = 32
_BANKS, _BANK_BYTES = 32, 4
# A sector or word number fits below this bit, which leaves room above it for the number of a warp.
_GROUP_SHIFT = 48


class Report:
    """The counters of a launch. A request is one warp's execution of one load or store.

    load_requests, store_requests: requests to global memory.
    load_sectors, store_sectors: the 32-byte sectors that each request touches, summed, as if there were no cache.
    shared_requests: requests to shared memory.
    bank_conflicts: the extra passes that those need because threads want different words of one bank.
    """

    def __init__(self, global_log):
        self.load_requests = self.store_requests = self.load_sectors = self.store_sectors = 0
        self.shared_requests = self.bank_conflicts = 0
        self._global_log = global_log

    def __repr__(self):
        return f"Report({', '.join(f'{name}={count}' for name, count in vars(self).items() if name[0] != '_')})"

    def wrote(self, region):
        """Whether any store fell in a region."""
        offsets = (access.addresses - region.address for access in self._global_log if access.is_store)
        return any(((at >= 0) & (at < region.size)).any() for at in offsets)

    def count_global(self, lanes, addresses, is_store):
        _, sectors = _distinct_in_groups(lanes // WARP_SIZE, addresses // SECTOR_BYTES)
        if is_store:
            self.store_requests += _count_warps(lanes)
            self.store_sectors += len(sectors)
        else:
            self.load_requests += _count_warps(lanes)
            self.load_sectors += len(sectors)

    def count_shared(self, lanes, addresses, size):
        """The banks serve 128 bytes a pass, to a warp, half a warp (8-byte accesses) or a quarter (16-byte ones).

        Only threads of one such phase can conflict, and those that want the same word share it.
        """
        word_bytes = max(size, _BANK_BYTES)
        slots = _BANKS * _BANK_BYTES // word_bytes
        phases, words = _distinct_in_groups(lanes // slots, addresses // word_bytes)
        demand = np.bincount(phases * slots + (words & slots - 1), minlength=(phases[-1] + 1) * slots)
        self.shared_requests += _count_warps(lanes)
        if demand.max() > 1:
            passes = demand.reshape(-1, slots).max(axis=1)
            self.bank_conflicts += int(passes.sum() - np.count_nonzero(passes))

    def _written(self, grain):
        stores = (access for access in self._global_log if access.is_store)
        return _union([(store.addresses[:, None] + np.arange(0, store.size, grain)).ravel() for store in stores])

    def check_outputs(self, *arrays):
        """Raise unless the launch wrote every byte of these arrays, and none between their elements."""
        arrays = [array for array in arrays if array.size]
        layouts = [number for array in arrays for number in (array.ctypes.data, array.itemsize, *array.strides)]
        grain = int(np.gcd.reduce([*layouts, *(access.size for access in self._global_log), SECTOR_BYTES]))
        written, wanted = self._written(grain), [_addresses(array, grain) for array in arrays]
        for addresses in wanted:
            missing = ~_contains(written, addresses)
            if missing.any():
                first = tuple(np.argwhere(missing)[0, :-1].tolist())
                raise UnwrittenOutput(
                    f"{missing.sum() * grain} of {missing.size * grain} output bytes were never written, "
                    f"starting in element {first}"
                )
        strays = written[~_contains(_union([addresses.ravel() for addresses in wanted]), written)]
        for addresses in wanted:
            between = strays[(strays > addresses.min()) & (strays < addresses.max())]
            if len(between):
                raise OutOfBounds(f"a store at {between[0]:#x} landed between the elements of an output")


def _addresses(array, grain):
    """An address for every `grain` bytes of an array, in its shape with one more axis."""
    addresses = np.int64(array.ctypes.data)
    for length, stride in [*zip(array.shape, array.strides), (array.itemsize // grain, grain)]:
        addresses = np.add.outer(addresses, np.arange(length) * stride)
    return addresses


def _contains(sorted_numbers, numbers):
    return np.append(sorted_numbers, -1)[sorted_numbers.searchsorted(numbers)] == numbers


def _distinct(numbers):
    if (numbers[1:] < numbers[:-1]).any():
        numbers = np.sort(numbers)
    is_new = np.ones(len(numbers), bool)
    is_new[1:] = numbers[1:] != numbers[:-1]
    return numbers[is_new]


def _union(arrays):
    return _distinct(np.concatenate([np.zeros(0, np.int64), *arrays]))


def _distinct_in_groups(groups, numbers):
    pairs = _distinct(groups << _GROUP_SHIFT | numbers)
    return pairs >> _GROUP_SHIFT, pairs & (1 << _GROUP_SHIFT) - 1


def _count_warps(lanes):
    warps = lanes // WARP_SIZE
    return 1 + int(np.count_nonzero(warps[1:] != warps[:-1]))
