"""Programs with their expected results, and callers that know only what docs/embedding.md says."""

import json
import os
import re
import shutil
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pytest

import einc
from einc.api.lowering import Lowered
from einc.api.trees import flatten
from einc.backends import reference
from einc.ir.types import DTYPES
from tests.cuda.simt import Region, parse
from tests.cuda.simt.harness import aligned
from tests.support.graphs import copies, random_graph

OK, NO_MEMORY, OUT_OF_BOUNDS = range(3)


def needs_program(name):
    """Skip where it is missing, except in CI."""
    return pytest.mark.skipif(not shutil.which(name) and not os.environ.get("CI"), reason=f"needs {name}")


def assert_same(got, want):
    (got, tree), (want, wanted_tree) = flatten(got), flatten(want)
    assert tree == wanted_tree
    for x, y in zip(got, want):
        np.testing.assert_array_equal(x, y, strict=True)


# One function with all that a function can have

WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4).T - 5


@einc.jit
def model(batch, rows, *, scale, totals):
    hidden = (batch["x"] - batch["shift"][0]) @ WEIGHTS * scale
    totals += einc.reduce(hidden, "b d -> d", "sum")
    return {"picked": hidden[rows], "pair": (einc.reduce(hidden, "b d -> b", "max"), None)}


def model_inputs(rows=(4, -1)):
    batch = {"x": np.arange(20, dtype=np.float32).reshape(5, 4) % 7, "shift": [np.float32([1, 2, 3, 4])]}
    return (batch, np.array(rows)), {"scale": 0.5, "totals": np.ones(3, np.float32)}


def model_outputs():
    """Its results, and the new `totals`."""
    (batch, rows), _ = model_inputs()
    hidden = (batch["x"] - batch["shift"][0]) @ WEIGHTS * 0.5
    return {"picked": hidden[rows], "pair": (hidden.max(1), None)}, 1 + hidden.sum(0)


def lowered_model(target="cpu"):
    args, kwargs = model_inputs()
    return model.lower(*args, target=target, **kwargs)


def check_model(compiled):
    (args, kwargs), (results, totals) = model_inputs(), model_outputs()
    assert_same(compiled(*args, **kwargs), results)
    assert_same(kwargs["totals"], totals)


def model_arrays(rows=(4, -1)):
    """What its C function takes."""
    results = [np.zeros_like(x) for x in flatten(model_outputs()[0])[0]]
    return [*map(np.asarray, flatten(model_inputs(rows))[0]), *results]


def check_model_arrays(arrays):
    results, totals = model_outputs()
    assert_same(arrays[4:], [totals, *flatten(results)[0]])


# Random programs of every op


@dataclass
class Case:
    lowered: Lowered
    arguments: list
    results: list
    #: The first result is the new value of the first argument.
    in_place: bool

    def arrays(self):
        """What its C function takes, and those of them that must then hold the results."""
        arguments, fresh = copies(self.arguments), [np.zeros(x.shape, x.dtype) for x in self.results[self.in_place :]]
        return arguments + fresh, arguments[: self.in_place] + fresh


def random_case(seed, target="cpu"):
    """Its last inputs are constants."""
    rng = np.random.default_rng(seed)
    program, arrays = random_graph(rng)
    count = int(rng.integers(1, len(arrays) + 1))
    results = [np.array(x) for x in reference.evaluate(program, copies(arrays))]
    lowered = Lowered(program, target, results=flatten(results)[1], constants=arrays[count:])
    return Case(lowered, arrays[:count], results, program.outputs[0] in program.inputs)


# Native callers


def call_c(function, arrays):
    return function(*(x.ctypes.data for x in arrays))


def description_of(ptx):
    return json.loads("".join(re.findall(r"(?m)^//> (.*)", ptx)))


def run_ptx(ptx, arrays):
    """Launch an exported file in the interpreter. It returns the byte of each check."""
    description, given, memory, addresses, copied = description_of(ptx), iter(arrays), [], [], []
    constants = dict(re.findall(pattern := r"(?m)^\.visible \.global \.align 16 \.b8 (\w+)\[\d+\] = \{(.*)\};", ptx))
    for buffer in description["buffers"]:
        if buffer["role"] == "constant":
            x = aligned(np.array(constants[buffer["symbol"]].split(","), np.uint8))
        elif "bytes" in buffer:
            x = aligned(np.full(buffer["bytes"], 77, np.uint8))
        else:
            x = _laid_out(buffer)
            x[...] = own = next(given)
            copied += [(own, x)] * (buffer["role"] != "input")
        memory.append(Region.of(x, writable=buffer["role"] not in ("input", "constant")))
        addresses.append(x)
    entries = parse(re.sub(pattern, "", ptx))
    for launch in description["launches"]:
        values = [
            addresses[value].ctypes.data if kind == "buffer" else value
            for parameter in launch["parameters"]
            for kind, value in parameter.items()
        ]
        shape = launch["grid"], launch["block"]
        entries[launch["entry"]].launch(*shape, values, memory, shared_bytes=launch["shared_bytes"])
    for own, x in copied:
        own[...] = x
    return [int(x[0]) for x, buffer in zip(addresses, description["buffers"]) if buffer["role"] == "check"]


def _laid_out(buffer):
    shape, strides, dtype = buffer["shape"], buffer["byte_strides"], DTYPES[buffer["dtype"]].numpy
    reach = -(-sum(abs(stride) * size for stride, size in zip(strides, shape)) // 16) * 16
    return np.ndarray(shape, dtype, aligned(np.zeros(2 * reach + 16, np.uint8)), reach, strides)


#: Functions of a matrix with a result that is a new array, though the tensor level has only a view for it.
COPIES = [
    lambda x: [x.copy()],
    lambda x: [x.copy().T[1:]],
    lambda x: [x.flatten()],
    lambda x: [x.astype(x.dtype)],
    lambda x: [einc.contiguous(x.T)],
    lambda x: [einc.rearrange(x, "h w -> w h", copy_=True)],
    lambda x: [einc.repeat(x, "h w -> h w 2", copy_=True)],
    lambda x: [np.stack([x])],
    lambda x: [x.copy(), x + 1],
    lambda x: [y := x + 1, y.copy()],
]


def check_copies(compiled, function, x):
    results = compiled(x)
    assert_same(results, function(x))
    assert all(result.flags.c_contiguous and result.flags.writeable for result in results)
    assert not any(np.shares_memory(*pair) for pair in combinations([x, *results], 2))
