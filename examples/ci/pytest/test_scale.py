"""Calls HIP code from Python. SCALE_LIBRARY names the library built from scale.hip."""

import ctypes
import os

import pytest

library = ctypes.CDLL(os.environ["SCALE_LIBRARY"])


@pytest.mark.parametrize("size", [1, 256, 1000])
def test_scale(size):
    values = (ctypes.c_float * size)(*range(size))
    assert library.scale(values, ctypes.c_float(2), size) == 0
    assert list(values) == [2 * i for i in range(size)]
