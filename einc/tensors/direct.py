"""Small work on the CPU that a builtin does in one step, since a replay's launches would take longer than the work.

Each gives the very result of the general way.
"""

import sys
from collections.abc import Callable
from math import prod

from ..ir.memory import Array
from ..runtime import dispatch, settings
from .primitives import Draw

#: A longer draw should release the GIL, as NumPy's does.
_MOST_DRAWN = 1024

_early_calls = 0


def _early(*arrays: Array) -> None:
    """Stands for `equal` and `coordinates` until they have been called often enough for the builtins to be loaded."""
    global equal, coordinates, _early_calls
    _early_calls += 1
    if native := dispatch.replayer(_early_calls):
        equal, coordinates = native.equal(), native.coordinates()


#: These take the arrays of tensors on any device, and give None where they do not apply.
#: They read elements, so no tracer or tape may be running.
equal: Callable[[Array, Array], bool | None] = _early
coordinates: Callable[[Array], Array | None] = _early


def _forget() -> None:
    global equal, coordinates, _early_calls
    equal, coordinates, _early_calls = _early, _early, 0


settings.on_change(_forget)


def drawing(primitive: Draw, general: Callable[[], Array]) -> Callable[[], Array]:
    """The step of a replay, for a draw that has just run on a tape and so is hot."""
    ((shape, dtype),) = primitive.results
    native = dispatch.replayer(sys.maxsize) if prod(shape) <= _MOST_DRAWN else None
    return native.draw(primitive.function, shape, dtype, general) if native else general
