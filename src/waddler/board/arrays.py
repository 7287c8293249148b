"""Array helpers that work on both numpy arrays and torch tensors."""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A numpy array or a torch tensor whose leading axis indexes environments."""


def library(array: Array) -> Any:
    """The namespace of `array`: `numpy` or `torch`. Never imports torch, which the board lacks."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def constant(values: Any, like: Array) -> Array:
    """`values` with the namespace, dtype and device of `like`."""
    return library(like).asarray(values, dtype=like.dtype, device=like.device)


def zeros(like: Array, *shape: int, dtype: Any = None) -> Array:
    """Zeros of `shape` for each row of `like`."""
    return library(like).zeros((len(like), *shape), dtype=dtype or like.dtype, device=like.device)


def zero_non_finite(array: Array) -> Array:
    if isinstance(array, np.ndarray):  # Several times faster than np.nan_to_num on short arrays.
        return np.where(np.isfinite(array), array, 0.0)
    return array.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)


def put(array: Array, env_mask: Array, value: Array | float) -> None:
    """Assign `value` to the rows of `array` that the boolean `env_mask` selects, with static shapes."""
    mask = env_mask.reshape(-1, *[1] * (array.ndim - 1))
    array[...] = library(array).where(mask, value, array)
