"""Patterns as PyTorch modules.

The names of the classes and of their attributes are einops'. Pickles and state dicts hold them, so they stay.
"""

import warnings
from typing import Any

import torch
from torch import Tensor

from ..api.ops import checked_ahead
from ..api.patterns import Reduction, run
from ..errors import EinopsTypeError
from .mixing import plan_mixing
from .scripting import Chain, chains_by_rank, follow

__all__ = ["EinMix", "Rearrange", "Reduce", "Repeat"]


def _arguments(texts: list[Any], sizes: dict[str, int]) -> str:
    return ", ".join([*map(repr, texts), *(f"{name}={size}" for name, size in sizes.items())])


class _Pattern(torch.nn.Module):  # type: ignore[misc]
    _chains: dict[int, Chain]

    def __init__(self, pattern: str, reduction: Reduction, axes_lengths: dict[str, Any]) -> None:
        super().__init__()
        self.pattern, self.axes_lengths = pattern, checked_ahead(pattern, reduction, axes_lengths)
        self.reduction: Any = reduction

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return run(input, self.pattern, self.reduction, self.axes_lengths)
        return follow(input, self._chains, self.pattern, self.reduction)

    def __prepare_scriptable__(self) -> "_Pattern":
        if callable(self.reduction):
            raise EinopsTypeError("a layer whose reduction is a Python function cannot be scripted")
        self._chains = chains_by_rank(self.pattern, self.reduction, self.axes_lengths)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_chains"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """einops stores only the arguments, and a later PyTorch may have more attributes than the one that saved."""
        _Pattern.__init__(self, state["pattern"], state.get("reduction", "rearrange"), state["axes_lengths"])
        super().__setstate__(state)

    def extra_repr(self) -> str:
        return _arguments([self.pattern], self.axes_lengths)


class Rearrange(_Pattern):
    """`einc.rearrange` as a layer: `Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=16, q=16)`."""

    def __init__(self, pattern: str, **axes_lengths: Any) -> None:
        super().__init__(pattern, "rearrange", axes_lengths)


class Repeat(_Pattern):
    """`einc.repeat` as a layer: `Repeat("b c h w -> b c (h 2) (w 2)")`."""

    def __init__(self, pattern: str, **axes_lengths: Any) -> None:
        super().__init__(pattern, "repeat", axes_lengths)


class Reduce(_Pattern):
    """`einc.reduce` as a layer: `Reduce("b c (h 2) (w 2) -> b c h w", "max")`."""

    def __init__(self, pattern: str, reduction: Reduction, **axes_lengths: Any) -> None:
        super().__init__(pattern, reduction, axes_lengths)

    def extra_repr(self) -> str:
        return _arguments([self.pattern, self.reduction], self.axes_lengths)


class EinMix(torch.nn.Module):  # type: ignore[misc]
    """An einsum of the input with a learnt weight, plus a bias. One seed gives the parameters that einops draws.

    A linear layer for each head is `EinMix("b (h i) -> b (h o)", "h i o", "h o", h=8, i=64, o=32)`.

    Args:
        weight_shape: The axes of the weight.
        bias_shape: The axes of the bias, or None for no bias.
        **axes_lengths: The length of each axis of either.
    """

    def __init__(self, pattern: str, weight_shape: str, bias_shape: str | None = None, **axes_lengths: Any) -> None:
        super().__init__()
        mixing = plan_mixing(pattern, weight_shape, bias_shape, axes_lengths)
        if not mixing.weight_shape:
            warnings.warn("EinMix: the weight has no dimensions, so it is one number", stacklevel=2)
        self.pattern, self.weight_shape, self.bias_shape = pattern, weight_shape, bias_shape
        self.axes_lengths, self.einsum_pattern = axes_lengths, mixing.equation
        self.pre_rearrange = None if mixing.split is None else Rearrange(mixing.split, **mixing.split_sizes)
        self.post_rearrange = None if mixing.merge is None else Rearrange(mixing.merge)
        self.weight = _uniform(mixing.weight_shape, 3 / max(mixing.fan_in, 1))
        self.bias = None if mixing.bias_shape is None else _uniform(mixing.bias_shape, 1 / max(mixing.fan_in, 1))

    def forward(self, input: Tensor) -> Tensor:
        if self.pre_rearrange is not None:
            input = self.pre_rearrange(input)
        result = torch.einsum(self.einsum_pattern, input, self.weight)
        if self.bias is not None:
            result += self.bias  # in place, so that autocast's dtype stays
        if self.post_rearrange is not None:
            result = self.post_rearrange(result)
        return result

    def __repr__(self) -> str:
        texts = [self.pattern, self.weight_shape, *filter(None, [self.bias_shape])]
        return f"{type(self).__name__}({_arguments(texts, self.axes_lengths)})"


def _uniform(shape: list[int], squared_bound: float) -> Any:
    return torch.nn.Parameter(torch.empty(shape).uniform_(-(squared_bound**0.5), squared_bound**0.5))
