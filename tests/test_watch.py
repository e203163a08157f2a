"""The guards of a large model read CPython's own records, and still see every kind of change."""

import collections

import pytest

from transpile.runtime.objects import words
from transpile.runtime.objects.guards import Guards


class Part:
    gain = 2

    def __init__(self):
        self.scale, self.extra, self.table = 1, [], {"a": 1}
        self.ordered, self.items = collections.OrderedDict(a=1, b=2), [1, 2]


class Slotted:
    __slots__ = ("scale",)

    def __init__(self):
        self.scale = 1


def set_scale(part, value):
    part.scale = value


def set_when_specialised(part):
    for _ in range(200):
        set_scale(part, 1)
    yield
    set_scale(part, 2)


CHANGES = {
    "an attribute": "part.scale = 2",
    "an equal value of another type": "part.scale = 1.0",
    "through object": "object.__setattr__(part, 'scale', 2)",
    "through vars": "vars(part).update(scale=2)",
    "a deletion": "del part.scale",
    "a new dict of attributes": "part.__dict__ = vars(part) | {'scale': 2}",
    "a new class": "part.__class__ = type('Other', (type(part),), {})",
    "an attribute of the class": "type(part).gain = 3",
    "one that hides the class's": "part.gain = 3",
    "a property that hides one": "type(part).scale = property(lambda _: 5)",
    "an empty list": "part.extra.append(1)",
    "an item of a list": "part.items[0] = 5",
    "an item of a dict": "part.table['a'] = 2",
    "an order": "part.ordered.move_to_end('a')",
    "a slot": "slotted.scale = 2",
    "a specialised store": "next(warm, None)",
}


def guarded():
    cls = type("Fresh", (Part,), {"gain": 2})
    parts, slotted = [cls() for _ in range(60)], Slotted()

    def read():
        own = [(p.scale, p.gain, p.extra, p.table, p.ordered, p.items) for p in parts]
        return own, slotted.scale

    guards = Guards()
    guards.add([read], baked=True)
    return guards, parts[31], slotted


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen_on_every_later_call(change):
    guards, part, slotted = guarded()
    next(warm := set_when_specialised(part))
    assert guards.holds() and guards.holds()
    assert bool(guards._watch._behind) == words.AVAILABLE
    exec(CHANGES[change], {"part": part, "slotted": slotted, "warm": warm})
    assert not guards.holds() and not guards.holds()


def test_a_change_that_no_code_reads_or_that_is_undone_keeps_the_graph():
    guards, part, _ = guarded()
    assert guards.holds()
    part.unread, part.scale = 1, 2
    assert not guards.holds()
    part.scale = 1
    assert guards.holds()
    part.scale = 3
    assert not guards.holds()
