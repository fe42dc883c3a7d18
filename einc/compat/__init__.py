"""einops' public names with einops' behaviour, and `install` to put them in its place.

They differ from einc's own in two ways. `repeat` gives a NumPy array that can be written to, and einc's further
notation, reductions and options are refused, so that code which runs here can go back to einops.
"""

from ..api.packing import pack, unpack
from ..api.shapes import asnumpy, parse_shape
from ..errors import EinopsError
from .aliases import install
from .functions import einsum, rearrange, reduce, repeat

__all__ = [
    "EinopsError",
    "asnumpy",
    "einsum",
    "install",
    "pack",
    "parse_shape",
    "rearrange",
    "reduce",
    "repeat",
    "unpack",
]
