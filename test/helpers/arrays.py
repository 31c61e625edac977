"""Reads a `StoredArray`, or some of its rows, into a new array."""

import numpy as np


def read_array(stored, rows=None):
    array = np.empty(stored.shape_of(rows), stored.dtype)
    stored.read_into(array, rows.start if rows else 0)
    return array
