"""Arrays nested in tuples, lists and dicts, taken apart into leaves and a shape, and put together again."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Branch(NamedTuple):
    """A container. `kind` is its class: tuple, list, dict, one of their subclasses, or that of None."""

    kind: type
    keys: tuple[Any, ...]
    children: tuple["Tree", ...]


#: None is a leaf. A tree is hashable, so that it can be a part of a cache's key.
Tree = Branch | None

_NOTHING = Branch(type(None), (), ())


def flatten(nested: Any, containers: tuple[type, ...] = (tuple, list, dict)) -> tuple[list[Any], Tree]:
    """The leaves in order, and the tree. None is a container with nothing in it, and any mapping comes back a dict."""
    leaves: list[Any] = []
    return leaves, _visit(nested, containers, leaves)


def _visit(x: Any, containers: tuple[type[Any], ...], leaves: list[Any]) -> Tree:
    """As a closure this would be in a cycle with itself, and keep the leaves alive until the next collection."""
    if x is None:
        return _NOTHING
    if not isinstance(x, containers):
        leaves.append(x)
        return None
    if isinstance(x, (tuple, list)):
        return Branch(type(x), (), tuple([_visit(item, containers, leaves) for item in x]))
    kind = type(x) if isinstance(x, dict) and not hasattr(x, "default_factory") else dict
    return Branch(kind, tuple(x), tuple([_visit(item, containers, leaves) for item in x.values()]))


def unflatten(tree: Tree, leaves: Sequence[Any] | Iterator[Any]) -> Any:
    """The inverse. Leaves that the tree has no place for are left over."""
    remaining = iter(leaves)
    if tree is None:
        return next(remaining)
    kind, keys, children = tree
    items = [next(remaining) if child is None else unflatten(child, remaining) for child in children]
    if kind is tuple:
        return tuple(items)
    make: Any = kind
    if issubclass(kind, dict):
        return make(dict(zip(keys, items)))  # a Counter would count pairs
    if tree == _NOTHING:
        return None
    try:
        return make(*items) if hasattr(kind, "_fields") else make(items)
    except TypeError:  # it cannot hold these leaves, as a torch.Size holds only integers
        return tuple(items) if issubclass(kind, tuple) else items


def paths(tree: Tree, root: str = "") -> list[str]:
    """How Python would reach each leaf, such as `root['weights'][0]`."""
    if tree is None:
        return [root]
    keys = tree.keys or range(len(tree.children))
    return [path for key, child in zip(keys, tree.children) for path in paths(child, f"{root}[{key!r}]")]
