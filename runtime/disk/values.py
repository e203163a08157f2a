"""The Python values around a graph, as JSON. Reading them runs no code, as a pickle would."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

from transpile.runtime.backends import Input
from transpile.runtime.disk.code import Uncacheable
from transpile.runtime.disk.key import Key
from transpile.runtime.objects import signature


def encode(value: Any, key: Key) -> Any:
    cls = type(value)
    if value is None or cls in (bool, int, float, str):
        return value
    if cls is Input:
        return ["output", value.position]
    if cls in (list, tuple):
        return [cls.__name__, *(encode(item, key) for item in value)]
    if cls is dict:
        return ["dict", *(encode(pair, key) for pair in value.items())]
    if signature.kind_of(value) == signature.RECORD and id(cls.__mro__) in key.numbers:
        fields = {name: getattr(value, name) for name in signature.fields(value)}
        return ["record", key.numbers[id(cls.__mro__)], encode(fields, key)]
    if id(value) in key.numbers:
        return ["object", key.numbers[id(value)]]
    if (cls is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc":
        data = base64.b64encode(value.tobytes()).decode()
        return ["array" if cls is np.ndarray else "scalar", value.dtype.str, value.shape, data]
    raise Uncacheable(f"its graph holds a `{cls.__name__}`, which can't be written down")


def decode(data: Any, key: Key) -> Any:
    if not isinstance(data, list):
        return data
    kind, *rest = data
    if kind == "output":
        return Input(*rest)
    if kind == "object":
        return key.objects[rest[0]]
    if kind == "record":
        return signature.make_record(key.objects[rest[0]][0], decode(rest[1], key))
    if kind in ("array", "scalar"):
        array = np.frombuffer(base64.b64decode(rest[2]), rest[0]).reshape(rest[1]).copy()
        return array if kind == "array" else array[()]
    return {"list": list, "tuple": tuple, "dict": dict}[kind](decode(one, key) for one in rest)
