"""The nested containers that jit, datasets and checkpoints take apart."""

from collections import Counter, OrderedDict, namedtuple

import pytest

from einc.api.trees import flatten, unflatten

Pair = namedtuple("Pair", "a b")


class Integers(tuple):
    """Like torch.Size."""

    def __new__(cls, items):
        return super().__new__(cls, map(range(9).__getitem__, items))


@pytest.mark.parametrize("nested", [Counter(a=5), OrderedDict(b=1, a=2), Pair(1, [2, None]), Integers([1, 2])])
def test_a_container_comes_back_as_it_was(nested):
    leaves, tree = flatten(nested)
    assert (again := unflatten(tree, leaves)) == nested and type(again) is type(nested)


def test_a_container_that_cannot_hold_the_new_leaves_comes_back_as_its_base():
    assert unflatten(flatten(Integers([1, 2]))[1], ["a", "b"]) == ("a", "b")
