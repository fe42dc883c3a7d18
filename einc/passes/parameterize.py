"""The pass `parameterize`, and the key under which a kernel's machine code is cached."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

from ..ir.index import Index, Param, Var
from ..ir.kernels import Access, Apply, Constant, Expression, Fold, Gather, Iota, Kernel, Load, Schedule, operands_of

#: A tile may read across gaps of up to this many elements and bytes, and drop what it does not need.
_GAP_ELEMENTS, _GAP_BYTES = 4, 16

#: Compile time grows quickly with the number of run-time loops, so in a deep nest the short ones stay constants.
_DEEP_NEST, _SHORT_LOOP = 8, 4

#: Addresses and numbers of 8 bytes each. A CUDA launch takes 4 KiB of them, and a target may add an address.
_MOST_ARGUMENTS = 511


def parameterize(kernel: Kernel) -> Kernel:
    """Turn every number that does not shape the machine code into an argument, so that new sizes reuse it.

    Before: for i < 100, c < 3: out[i + 100*c] = x[3*i + c]     tile(i=4, c=3)
    After:  for i < $n0, c < 3: out[i + $s0*c] = x[3*i + c]     where $n0=100, $s0=100

    What stays is a stride of 0, the extent of a loop that a tile holds whole, and the strides that make a tile's
    elements neighbours. So do the unit strides of a dense table and of a position, which spare a multiplication.
    A kernel with real division, or with too many numbers, keeps them all.
    """
    schedule = kernel.schedule
    if schedule is None or kernel.parameters or not all(index.is_linear for index in kernel.indices):
        return kernel
    counts = dict.fromkeys("nsoba", 0)

    def param(prefix: str, value: int) -> Param:
        counts[prefix] += 1
        return Param(value, f"{prefix}{counts[prefix] - 1}")

    tile = {loop: schedule.tile[loop.name] for loop in kernel.all_loops if loop.name in schedule.tile}
    deep = len(kernel.all_loops) > _DEEP_NEST
    baked = {v.name for v in kernel.all_loops if tile.get(v) == v.extent or (deep and v.extent <= _SHORT_LOOP)}
    loops = {v: v if v.name in baked else Var(v.name, param("n", v.extent)) for v in kernel.variables}

    def index(old: Index, fixed: set[Var]) -> Index:
        present = (loop for loop in loops if loop in old.terms)
        terms = [(loops[v], old.terms[v] if v in fixed else param("s", old.terms[v])) for v in present]
        return Index(terms, old.offset and param("o", old.offset))

    def position(old: Index) -> Index:
        return index(old, {loop for loop in loops if abs(old.coefficient(loop)) == 1})

    def access(old: Access) -> Access:
        if old == kernel.store:  # a kernel that works in place reads through the very same access
            return store
        piece = None if old.piece is None else index(old.piece, set(tile))
        dense = {variable for variable in kernel.picked if old.stride(variable) == old.dtype.itemsize}
        return replace(old, index=index(old.index, _neighbouring(old, tile, gaps=True) | dense), piece=piece)

    store = replace(kernel.store, index=index(kernel.store.index, _neighbouring(kernel.store, tile, gaps=False)))
    block = {name: size if name in baked else param("b", size) for name, size in schedule.block.items()}
    arguments = {name: param("a", size) for name, size in schedule.arguments.items()}
    general = _with_variables(kernel, loops, position, access)
    if len(kernel.buffers) + sum(counts.values()) > _MOST_ARGUMENTS:
        return kernel
    return replace(general, schedule=replace(schedule, block=block, arguments=arguments))


def _with_variables(
    kernel: Kernel,
    new: Mapping[Var, Var],
    change: Callable[[Index], Index],
    change_access: Callable[[Access], Access] | None = None,
) -> Kernel:
    loops, inner = (tuple(new[loop] for loop in group) for group in (kernel.loops, kernel.inner_loops))
    return kernel.with_loops(loops, inner, change, change_access=change_access, picked=new)


def concrete(kernel: Kernel) -> Kernel:
    """The inverse: plain numbers and no schedule, ready to be scheduled afresh."""
    if not kernel.schedule and not kernel.parameters:
        return kernel
    plain = {variable: Var(variable.name, int(variable.extent)) for variable in kernel.variables}
    values = {old: Index.of(new) for old, new in plain.items()}
    return replace(_with_variables(kernel, plain, lambda index: index.substitute(values) * 1), schedule=None)


def reach_of_run(access: Access, gaps: bool) -> int:
    """The largest stride, in bytes, at which consecutive elements still count as neighbours."""
    itemsize = access.dtype.itemsize
    return max(itemsize, min(_GAP_ELEMENTS * itemsize, _GAP_BYTES)) if gaps else itemsize


def _neighbouring(access: Access, tile: Mapping[Var, int], gaps: bool) -> set[Var]:
    """The loops of a tile along which its elements form one run of memory."""
    found, run = set(), reach_of_run(access, gaps)
    covered = access.dtype.itemsize
    for loop in sorted(tile, key=lambda loop: abs(access.stride(loop) or 0)):
        stride = abs(access.stride(loop) or 0)
        if 0 < stride <= max(run, covered) and stride % access.dtype.itemsize == 0:
            found.add(loop)
            covered = max(covered + stride * (tile[loop] - 1), stride * tile[loop])
    return found


def code_key(kernel: Kernel) -> Hashable:
    """Everything in a parameterized kernel but its names and the values of its arguments."""
    loops, buffers, scatter = kernel.variables, kernel.buffers, kernel.scatter
    numbers = {node: number for number, node in enumerate(kernel.nodes)}
    place = {loop.name: number for number, loop in enumerate(loops)}

    def size(number: int) -> int | str:
        return number.name if isinstance(number, Param) else number

    def index(at: Index | None) -> Hashable:
        if at is None or not at.is_linear:
            return at and (at, loops)
        return (*(size(at.coefficient(loop)) for loop in loops), size(at.offset))

    def access(at: Access) -> Hashable:
        return buffers.index(at.buffer), at.dtype.name, at.unit, at.swapped, index(at.index), index(at.piece)

    def node(at: Expression) -> Hashable:
        operands = tuple(numbers[operand] for operand in operands_of(at))
        match at:
            case Load():
                return access(at.access)
            case Constant():
                return at.dtype.name, at.bits
            case Iota():
                return "iota", index(at.index)
            case Gather():
                return "gather", access(at.access), place[at.variable.name], operands
            case Apply():
                return at.op.name, at.dtype.name, operands
            case Fold():
                return "fold", at.reduction.name, operands, index(at.position)
        return "scan", at.reduction.name, operands

    plan = kernel.schedule or Schedule("", "")
    by_loop = (tuple((place[name], size(n)) for name, n in part.items()) for part in (plan.tile, plan.block))
    by_name = (tuple((name, size(n)) for name, n in part.items()) for part in (plan.options, plan.arguments))
    extents = tuple(size(loop.extent) for loop in loops)
    return (
        extents,
        len(kernel.loops),
        access(kernel.store),
        scatter and (place[scatter.variable.name], numbers[scatter.position], scatter.adds),
        tuple(map(node, kernel.nodes)),
        numbers[kernel.value],
        plan.target,
        plan.kind,
        *by_loop,
        *by_name,
    )
