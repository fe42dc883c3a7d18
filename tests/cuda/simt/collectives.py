"""Barriers, shuffles and votes.

`flow` orders the basic blocks so that threads wait for each other wherever paths join. So nothing waits here: a thread
that is not running when its fellows reach one of these instructions has exited or gone another way.
"""

import numpy as np

from .datatypes import PREDICATE, U32
from .definedness import Value, every_bit
from .errors import Divergence, Unsupported
from .operands import counted
from .state import WARP_SIZE
from .syntax import Immediate, Name, Pair


def _ballot(threads, flags):
    """For each running thread, a bit for every running lane of its warp whose flag is set."""
    spread = np.zeros(threads.batch.size, bool)
    spread[threads.lanes] = flags
    return np.packbits(spread, bitorder="little").view(np.uint32)[threads.lanes // WARP_SIZE]


def _existing(threads):
    """For each running thread, a bit for every lane of its warp that the block has a thread for."""
    return np.packbits(threads.batch.exists, bitorder="little").view(np.uint32)[threads.lanes // WARP_SIZE]


def _members(threads, mask):
    """Check that each thread is in its own member mask, with everyone else that it names, and return the masks."""
    members = mask.require("a member mask") & _existing(threads)
    outside = members >> (threads.lanes & WARP_SIZE - 1) & 1 == 0
    if outside.any():
        raise Divergence("a thread is not in its own member mask", outside.argmax())
    absent = members & ~_ballot(threads, True)
    if absent.any():
        culprit = np.flatnonzero(absent)[0]
        raise Divergence(f"lanes {absent[culprit]:#010x} of the member mask have exited or are elsewhere", culprit)
    if len(mask.bits) > 1:
        for lane in range(WARP_SIZE):
            theirs = _from_lanes(threads, members, threads.lanes // WARP_SIZE * WARP_SIZE + lane, 0)
            disagrees = (members >> lane & 1 == 1) & (theirs != members)
            if disagrees.any():
                raise Divergence(f"lane {lane} is in the member mask but passes a different one", disagrees.argmax())
    return members


def _from_lanes(threads, array, lanes, absent):
    """Look up other threads' elements by lane."""
    spread = np.full(threads.batch.size, absent, array.dtype)
    spread[threads.lanes] = array
    return spread[lanes]


def _block_barrier(threads):
    batch = threads.batch
    arrived = np.bincount(threads.blocks, minlength=len(batch.block_indices))
    short = (arrived != batch.threads_per_block)[threads.blocks]
    if short.any():
        count = arrived[threads.blocks[short.argmax()]]
        raise Divergence(f"only {count} of {batch.threads_per_block} threads reach this barrier", short.argmax())
    threads.pass_barrier(batch.block_barriers, arrived > 0)


def _barrier(arguments, modifiers, operands):
    modifiers.require("sync")
    if not modifiers.take("warp"):
        modifiers.take("cta")
        modifiers.take("aligned")
        if len(arguments) != 1 or not isinstance(arguments[0], Immediate):
            raise Unsupported("a barrier must have a constant number and wait for the whole block")
        return _block_barrier
    read_mask = operands.reader(*counted(arguments, 1), U32)

    def run(threads):
        is_whole = _members(threads, read_mask(threads)) == _existing(threads)
        threads.pass_barrier(threads.batch.warp_barriers, threads.lanes[is_whole] // WARP_SIZE)

    return run


def _shuffle_source(mode, lane, operand, control):
    """The lane that each thread reads from, and whether that is within its segment of the warp."""
    operand, clamp, segment_mask = operand & 31, control & 31, control >> 8 & 31
    first = lane & segment_mask
    bound = first | (clamp & ~segment_mask)
    match mode:
        case "up":
            source = lane - operand
        case "down":
            source = lane + operand
        case "bfly":
            source = lane ^ operand
        case "idx":
            source = first | (operand & ~segment_mask)
    in_range = source >= bound if mode == "up" else source <= bound
    return np.where(in_range, source, lane), in_range


def _shuffle(arguments, modifiers, operands):
    modifiers.require("sync")
    modifiers.require("b32")
    mode = modifiers.require("up", "down", "bfly", "idx")
    target, *sources = counted(arguments, 5)
    readers = [operands.reader(source, U32) for source in sources]
    target = target if isinstance(target, Pair) else Pair(target, Name("_"))
    write, write_in_range = operands.writer(target.first, U32), operands.writer(target.second, PREDICATE)

    def run(threads):
        value, operand, control, mask = (read(threads) for read in readers)
        members, lane = _members(threads, mask), threads.lanes & WARP_SIZE - 1
        source, in_range = _shuffle_source(mode, lane, operand.require("a lane"), control.require("a lane bound"))
        lanes = threads.lanes - lane + source
        undefined = _from_lanes(threads, value.mask, lanes, 0) | every_bit(members >> source & 1 == 0, np.uint32)
        write(threads, Value.masked(_from_lanes(threads, value.bits, lanes, 0), undefined))
        write_in_range(threads, Value(in_range))

    return run


def _vote(arguments, modifiers, operands):
    for word in ("sync", "ballot", "b32"):
        modifiers.require(word)
    target, source, mask = counted(arguments, 3)
    read, read_mask = operands.reader(source, PREDICATE), operands.reader(mask, U32)
    write = operands.writer(target, U32)

    def run(threads):
        members, vote = _members(threads, read_mask(threads)), read(threads)
        write(threads, Value.masked(_ballot(threads, vote.bits) & members, _ballot(threads, vote.mask) & members))

    return run


OPCODES = {"bar": _barrier, "barrier": _barrier, "shfl": _shuffle, "vote": _vote}
