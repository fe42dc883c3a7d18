"""Solve the sizes of an einsum, and lower it to products, sums and matrix multiplications."""

from collections.abc import Collection, Mapping, Sequence
from math import prod

import numpy as np

from ..errors import EinopsTypeError, EinopsValueError
from ..ir import tensors
from ..ir.index import Index, Var, ravel
from ..ir.patterns import Group, Pattern, PatternProgram, Side
from ..ir.scalars import MULTIPLY, REDUCTIONS
from ..ir.tensors import Map, Value
from ..ir.types import BOOL, F32, F64, DType, Shape, dtype_of
from ..ir.verifier import MATMUL_DTYPES
from ..locks import preparing
from .sizes import misfit

Sizes = Mapping[str, int]

#: Up to this many products, one kernel over all the operands costs less than any sequence of steps.
_ONE_KERNEL_WORK = 1 << 15

#: BLAS is called once for each matrix of a batch, which pays from about this many products in each.
_MATMUL_WORK = 3 << 9

#: The same with up to so many rows or columns, which leave most of its register tile empty.
_THIN, _THIN_WORK = 3, 1 << 14

#: The same for a matrix times a vector, alone and in a batch. Only for the largest does BLAS use every core.
_VECTOR_WORK, _BATCHED_VECTOR_WORK = 1 << 18, 1 << 19

#: In float64 a kernel need not widen each product, and is ahead until the matrix comes from main memory.
_FLOAT64_VECTOR_WORK = 1 << 22

#: A matrix this small stays in registers, and memory sets the speed of a product with it.
_TINY_MATRIX = 16


def solve(pattern: Pattern, shapes: Sequence[Shape], given: Sizes) -> dict[str, int]:
    """The length of every axis. As in NumPy, a dimension of length 1 broadcasts against another input."""
    sizes = dict(given)
    dimensions = [
        (group, length, f"Dimension {dimension} of input {number}")
        for number, (side, shape) in enumerate(zip(pattern.inputs, shapes))
        for dimension, (group, length) in enumerate(zip(side, shape))
    ]

    def unknown(group: Group) -> list[str]:
        return [axis.name for axis in group.axes if axis.name not in sizes]

    while dimensions:
        # Take what is determined first, and lengths that may broadcast only when nothing else is.
        dimensions.sort(key=lambda entry: (len(unknown(entry[0])) > 1, _broadcasts(*entry[:2]), len(entry[0].axes)))
        group, length, where = dimensions.pop(0)
        names, known = unknown(group), prod(sizes.get(axis.name, 1) for axis in group.axes)
        if len(names) == 1 and known and length % known == 0:
            sizes[names[0]] = length // known
        elif names or (length != known and not _broadcasts(group, length)):
            raise EinopsValueError(*misfit(pattern, group, where, length, sizes).args)
    for side, shape in zip(pattern.inputs, shapes):
        lengths: dict[str, int] = {}
        for axis, length in zip(side.axes, split_shape(side, shape, sizes)):
            if lengths.setdefault(axis.name, length) != length:
                where_axes = [other for other in side.axes if other == axis]
                headline = f"the diagonal {axis.name} needs equal lengths, not {lengths[axis.name]} and {length}"
                raise pattern.error(headline, *where_axes, kind=EinopsValueError)
    for name, size in given.items():
        lengths_seen = [
            length
            for side, shape in zip(pattern.inputs, shapes)
            for axis, length in zip(side.axes, split_shape(side, shape, sizes))
            if axis.name == name
        ]
        if size not in lengths_seen:
            named = [axis for side in pattern.inputs for axis in side.axes if axis.name == name]
            advice = f"No input has {name}={size}."
            raise pattern.error(f"Shape mismatch, 1 != {size}", *named, advice=advice, kind=EinopsValueError)
    return sizes


def _broadcasts(group: Group, length: int) -> bool:
    return length == 1 and len(group.axes) == 1


def split_shape(side: Side, shape: Sequence[int], sizes: Sizes) -> list[int]:
    """The shape of one input with its groups split."""
    return [length if len(g.axes) == 1 else sizes[axis.name] for g, length in zip(side, shape) for axis in g.axes]


def merged_shape(pattern: Pattern, sizes: Sizes) -> list[int]:
    return [prod(sizes[axis.name] for axis in group.axes) for group in pattern.output]


def sums(pattern: Pattern) -> bool:
    return any(axis not in pattern.output.axes for side in pattern.inputs for axis in side.axes)


def lower(program: PatternProgram) -> Value:
    """Every value on the way is a term: a tensor whose dimensions are named by distinct axes."""
    pattern, sizes = program.pattern, program.sizes
    terms = [_term(tensors.read(buffer), side, sizes) for buffer, side in zip(program.inputs, pattern.inputs)]
    output = [axis.name for axis in pattern.output.axes]
    if len(terms) > 1 or sums(pattern):
        dtype = _common_dtype(pattern, [term.type.dtype for term in terms])
        working = F32 if dtype.kind == "float" and dtype.itemsize == 2 and len(terms) > 1 else dtype
        terms = [tensors.cast(_contract([tensors.cast(term, working) for term in terms], output, sizes), dtype)]
    return tensors.reshape(_arrange(terms[0], output, sizes), merged_shape(pattern, sizes))


def _common_dtype(pattern: Pattern, dtypes: Sequence[DType]) -> DType:
    try:
        if all(dtype.kind != "bits" for dtype in dtypes):
            return dtype_of(np.result_type(*(dtype.numpy for dtype in dtypes)))
    except TypeError:
        pass
    headline = f"einsum has no common dtype for {', '.join(map(str, dtypes))}"
    raise pattern.error(headline, advice="Convert the inputs to one numeric dtype.", kind=EinopsTypeError)


def _term(x: Value, side: Side, sizes: Sizes) -> Value:
    """An input with its groups split, its diagonals taken and its dimensions of length 1 dropped."""
    shape = split_shape(side, x.type.shape, sizes)
    variables = [Var(axis.name, length) for axis, length in zip(side.axes, shape)]
    position = ravel([Index() if v.extent == 1 else Index.of(v) for v in variables], shape)
    return tensors.view(x, list(dict.fromkeys(v for v in variables if v.extent != 1)), position)


def _axes(terms: Sequence[Value]) -> list[str]:
    return list(dict.fromkeys(name for term in terms for name in term.type.labels))


def _arrange(term: Value, names: Sequence[str], sizes: Sizes) -> Value:
    """The term transposed and broadcast to have the given axes."""
    if list(names) == list(term.type.labels):
        return term
    coordinates = [Index.of(Var(name, sizes[name])) for name in term.type.labels]
    return tensors.view(term, [Var(name, sizes[name]) for name in names], ravel(coordinates, term.type.shape))


def contract(terms: list[Value], output: Sequence[str], sizes: Sizes) -> Value:
    """The einsum of terms of one dtype, with its dimensions in the order of `output`."""
    return _arrange(_contract(terms, output, sizes), output, sizes)


def _contract(terms: list[Value], output: Sequence[str], sizes: Sizes) -> Value:
    """Multiply the terms and sum over every axis that `output` lacks, two at a time in a cheap order."""
    if len(terms) == 1 or (prod(sizes[name] for name in _axes(terms)) <= _ONE_KERNEL_WORK and len(terms) <= 8):
        return _sum_of_products(terms, output, sizes)
    for pair in _order(terms, output, sizes):
        chosen = [terms[number] for number in sorted(pair)]
        terms = [term for number, term in enumerate(terms) if number not in pair]
        needed = list(dict.fromkeys([*output, *_axes(terms)]))
        terms.append(_pairwise(chosen, needed, sizes) if len(chosen) == 2 else _sum_of_products(chosen, needed, sizes))
    return terms[0]


def _order(terms: Sequence[Value], output: Sequence[str], sizes: Sizes) -> Sequence[Collection[int]]:
    if len(terms) == 2:
        return [(0, 1)]
    with preparing:
        from opt_einsum import get_symbol, paths

    symbol = {name: get_symbol(number) for number, name in enumerate(_axes(terms))}
    inputs = [frozenset(symbol[name] for name in term.type.labels) for term in terms]
    kept = frozenset(symbol[name] for name in output if name in symbol)
    return list(paths.auto(inputs, kept, {letter: max(sizes[name], 1) for name, letter in symbol.items()}))


def _sum_of_products(terms: Sequence[Value], needed: Sequence[str], sizes: Sizes) -> Value:
    """One kernel's worth of work. Like NumPy's einsum, and unlike `reduce`, the sum keeps the dtype."""
    present, dtype = _axes(terms), terms[0].type.dtype
    kept = [name for name in needed if name in present]
    names = kept + [name for name in present if name not in kept]
    product = _arrange(terms[0], names, sizes)
    for term in terms[1:]:
        product = Value(Map(MULTIPLY), (product, _arrange(term, names, sizes)), product.type)
    if len(names) == len(kept):
        return product
    total = tensors.reduce(product, REDUCTIONS["any" if dtype == BOOL else "sum"], range(len(kept), len(names)))
    return tensors.cast(total, dtype)


def _pairwise(pair: Sequence[Value], needed: Sequence[str], sizes: Sizes) -> Value:
    def reduced_alone(term: Value, other: Value) -> Value:
        wanted = [name for name in term.type.labels if name in needed or name in other.type.labels]
        return term if len(wanted) == len(term.type.labels) else _sum_of_products([term], wanted, sizes)

    left, right = pair = reduced_alone(pair[0], pair[1]), reduced_alone(pair[1], pair[0])
    free = [name for name in needed if (name in left.type.labels) != (name in right.type.labels)]
    if free and free[-1] in left.type.labels:  # the result's fastest axis should index the columns
        left, right = right, left
    batch = [name for name in needed if name in left.type.labels and name in right.type.labels]
    rows, columns = ([name for name in free if name in term.type.labels] for term in (left, right))
    larger = max(left, right, key=lambda term: term.type.size)
    inner = [name for name in larger.type.labels if name not in needed]
    m, n, k = (prod(sizes[name] for name in names) for names in (rows, columns, inner))
    as_it_lies = list(larger.type.labels) in ([*batch, *free, *inner], [*batch, *inner, *free])
    if not _suits_blas(left.type.dtype, m, n, k, batched=bool(batch), as_it_lies=as_it_lies):
        return _sum_of_products(pair, needed, sizes)

    def matrices(term: Value, first: list[str], second: list[str], shape: Shape) -> Value:
        return tensors.reshape(_arrange(term, batch + first + second, sizes), (*leading, *shape))

    leading = [sizes[name] for name in batch]
    operands = matrices(left, rows, inner, (m, k)), matrices(right, inner, columns, (k, n))
    names = batch + rows + columns
    return tensors.reshape(tensors.matmul(*operands), [sizes[name] for name in names], names)


def _suits_blas(dtype: DType, rows: int, columns: int, inner: int, *, batched: bool, as_it_lies: bool) -> bool:
    """A thin contraction reuses its operands so little that memory, not arithmetic, sets its speed."""
    work, narrow = rows * columns * inner, min(rows, columns)
    if dtype not in MATMUL_DTYPES or inner == 1 or max(rows, columns) == 1 or narrow * inner <= _TINY_MATRIX:
        return False
    if narrow == 1:
        least = _FLOAT64_VECTOR_WORK if dtype == F64 else _BATCHED_VECTOR_WORK if batched else _VECTOR_WORK
        return as_it_lies and work >= least  # no copy of the matrix would pay
    return work >= (_THIN_WORK if narrow <= _THIN else _MATMUL_WORK)
