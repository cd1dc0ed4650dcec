"""Arrays are padded to a few lengths, so that similar models share a compiled program."""

import numpy as np


def padded_length(need: float, floor: int) -> int:
    """The least length that serves, on a geometric scale that starts at `floor`."""
    while floor < need:
        floor = 2 * floor if floor < 2**20 else floor + floor // 4
    return floor


def pad(array: np.ndarray, length: int, dtype: type = np.int32, fill: float = 0) -> np.ndarray:
    padded = np.full(length, fill, dtype)
    padded[: len(array)] = array
    return padded


def snug_length(need: int) -> int:
    """A padded length that is at most a sixteenth longer, for arrays whose padding costs arithmetic."""
    step = 2 ** max(need.bit_length() - 5, 0)
    return -(-need // step) * step


def pad_last(array: np.ndarray, length: int, fill: float = 0) -> np.ndarray:
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, length - array.shape[-1])], constant_values=fill)
