"""Compares the client's results."""

import dataclasses

import numpy as np


def assert_same(ours, theirs):
    """Every public field is equal, with the same shape and dtype."""
    np.testing.assert_equal(type(ours), type(theirs))
    for name in (field.name for field in dataclasses.fields(ours) if field.name[0] != "_"):
        a, b = getattr(ours, name), getattr(theirs, name)
        if dataclasses.is_dataclass(a):
            assert_same(a, b)
        elif isinstance(a, np.ndarray) or (name == "index" and a is not None):
            np.testing.assert_array_equal(a, b, name, strict=True)
        else:
            assert a == b, f"{name}: {a} != {b}"
