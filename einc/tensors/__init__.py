"""`einc.Tensor`, from the bottom up.

`storage` says where elements lie, and `views` only rewrites that. All else is a `primitive`, which `engines` sends to
a device or to a tracer. `elementwise`, `reductions`, `movement`, `joins`, `products` and `indexing` wrap the
primitives, and leave their gradients in the `graph`. Gradients are written in those same operations, so they can be
differentiated and traced in turn, and `walk` follows the graph backwards. `tensor` binds all of it as methods.
A call that has become hot skips all this: see `replay`.

Operations and their gradients refer to each other, so those modules import each other as modules, not by name.
"""

from .tensor import Tensor  # isort: skip  # first: the modules that it imports find the class through it when called

from ..api.patterns import appliers
from ..interop import register
from . import patterns
from .adapter import TensorAdapter

register(__name__, "Tensor", TensorAdapter())
appliers[Tensor] = patterns.apply

__all__ = ["Tensor"]
