"""Expected results, from einops and NumPy in wider types. Nothing here uses einc."""

import warnings

import einops
import numpy as np

from .cases import BF16, raw


def _on_last_axes(function):
    return lambda x, axes: np.asarray(function(x.reshape(*x.shape[: x.ndim - len(axes)], -1), axis=-1))


def expected_dtype(operation, dtype):
    dtype = dtype.newbyteorder("=") if dtype != BF16 else dtype
    if operation in ("any", "all"):
        return np.dtype(bool)
    if operation.startswith("arg"):
        return np.dtype("i8")
    if operation.endswith(("min", "max")):
        return dtype
    if dtype.kind in "biu":
        return np.dtype("f8" if not operation.endswith(("sum", "prod")) else "u8" if dtype.kind == "u" else "i8")
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" and operation in ("var", "std") else dtype


def exact_reduction(case, x):
    """In long double where the reduction rounds."""
    inexact = expected_dtype(case.operation, x.dtype).kind not in "biu" or x.dtype == BF16
    wide = x.astype("f4") if x.dtype == BF16 else x
    if inexact:
        wide = wide.astype("clongdouble" if x.dtype.kind == "c" else "longdouble")
    function = np.logaddexp.reduce if case.operation == "logsumexp" else getattr(np, case.operation)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.asarray(einops.reduce(wide, case.pattern, _on_last_axes(function), **case.sizes))


def assert_reduced(case, x, got):
    exact, dtype = exact_reduction(case, x), expected_dtype(case.operation, x.dtype)
    got = np.asarray(got)
    assert (got.shape, got.dtype) == (exact.shape, dtype), case
    if dtype.kind in "biu":
        np.testing.assert_array_equal(got, exact, err_msg=str(case))
        return
    size = dtype.itemsize // (2 if dtype.kind == "c" else 1)
    tolerance = 2.0**-7 if dtype == BF16 else {2: 2.0**-10, 4: 2.0**-23, 8: 1e-14}[size]
    if case.operation.endswith(("min", "max")):
        tolerance = 0
    elif case.operation in ("prod", "var", "std", "logsumexp"):
        tolerance = max(tolerance, 1e-12)
    # Integers of both signs cancel, so their mean is good to the size of the terms and not of the result.
    slack = tolerance * float(np.abs(x.astype("f8")).max()) if x.dtype.kind == "i" and "mean" in case.operation else 0
    with np.errstate(all="ignore"):
        exact = np.where(
            np.isfinite(exact.astype("c16" if dtype.kind == "c" else "f8").astype(dtype)), exact, exact * np.inf
        )
    got = (got.astype("f4") if dtype == BF16 else got).astype(exact.dtype)
    if dtype.kind == "c":  # which part of a non-finite complex number is NaN depends on the order
        got, exact = (np.where(np.isfinite(z), z, np.nan) for z in (got, exact))
    np.testing.assert_allclose(got, exact, rtol=tolerance, atol=slack + 2.0**-24 * (size == 2), err_msg=str(case))


def assert_moved(case, x, got):
    expected = case.run(x.view(f"V{x.itemsize}"), einops)
    assert (got.shape, got.dtype) == (expected.shape, x.dtype), case
    assert raw(got) == raw(expected), case
