"""Find what is wrong in a configuration."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from transpile.export.lite import keys, side_files, values
from transpile.export.lite.keys import BUCKETS, BUILD, CONTEXT, CONVERTER, OLDER, RUNTIME, Kind
from transpile.export.lite.reading import Block, Entry, Fault, Reading
from transpile.export.lite.values import Wrong

Opener = Callable[[str], bytes | None]
"""Gives the contents of a side file, or None if there is no such file."""
_Section = dict[str, Entry]

LIKE_A_SECTION = 0.8
"""How alike a name must be to count as a slip of the pen."""


def check(reading: Reading, opener: Opener) -> list[Fault]:
    found = reading.faults()
    sound: dict[str, _Section] = {name: {} for name in keys.SECTIONS}
    named: set[str] = set()
    for block in reading.blocks:
        section = _section(block, found)
        if section is None or section in keys.OPEN:
            continue
        for entry in block.entries:
            named.add(entry.key)
            if fault := _of_key(section, entry) or _of_value(section, entry, opener):
                found.append(fault)
            elif entry.value:
                sound[section][entry.key] = entry
    found += _repeats(reading)
    online = sound[keys.GLOBAL] | sound[keys.SESSION] | sound[keys.GRAPH]
    found += _offline_shapes(sound, named)
    found += _online_shapes(online, named)
    found += _context_shapes(sound[CONTEXT], named)
    found += _conflicts(sound, online, named)
    return sorted(dict.fromkeys(found), key=lambda one: (one.place.line, one.place.start, one.code))


def _section(block: Block, found: list[Fault]) -> str | None:
    """The section that was meant, so that one slip in a header doesn't hide the rest."""
    if block.name in keys.SECTIONS:
        return block.name
    if not block.place.line:
        for entry in (one for one in block.entries if one.key not in keys.SECTIONLESS):
            homes = _listed(keys.HOMES.get(entry.key, [])) or "its section's header"
            cause = f"`{entry.key}` is in no section, so Lite ignores it"
            found.append(Fault(entry.at_key, "M504", cause, f"put it under {homes}"))
        return None
    close = values.nearest(block.name, keys.SECTIONS, LIKE_A_SECTION)
    fix = f"did you mean [{close}]?" if close else "remove it, or see docs/lite.md for the sections"
    found.append(
        Fault(block.place, "M503", f"Lite ignores the unknown section [{block.name}]", fix)
    )
    return close


def _listed(sections: list[str]) -> str:
    return " or ".join(f"[{one}]" for one in sections[:2])


def _of_key(section: str, entry: Entry) -> Fault | None:
    key, known = entry.key, keys.SECTIONS[section]
    if key in known or key in keys.SECTIONLESS:
        return None
    if key not in keys.HOMES:
        tries = ((known, 0.9), (keys.HOMES, 0.9), (known, 0.7), (keys.HOMES, 0.8))
        close = next(filter(None, (values.nearest(key, *one) for one in tries)), None)
        fix = "remove it, or ignore M503 if your version of Lite has it"
        if close:
            elsewhere = "" if close in known else f", in {_listed(keys.HOMES[close])}"
            fix = f"did you mean `{close}`{elsewhere}?"
        return Fault(entry.at_key, "M503", f"unknown key `{key}` in [{section}]", fix)
    homes = [one for one in keys.HOMES[key] if keys.reader(one) == keys.reader(section)]
    twin = values.nearest(key, known, 0.95)
    fix = (
        f"here it is called `{twin}`" if twin else f"move it to {_listed(homes or keys.HOMES[key])}"
    )
    return Fault(entry.at_key, "M504", f"`{key}` doesn't belong in [{section}]", fix)


def _of_value(section: str, entry: Entry, opener: Opener) -> Fault | None:
    if not entry.value or entry.key in keys.SECTIONLESS:
        return None
    try:
        values.check(section, entry.key, entry.value)
    except Wrong as wrong:
        return Fault(entry.at_value, "M505", wrong.cause, wrong.fix)
    kind = keys.SECTIONS[section][entry.key]
    if not isinstance(kind, Kind) or kind not in keys.FILES:
        return None
    if (raw := opener(entry.value)) is None:
        fix = "give its path from the folder in which Lite runs"
        fix += ", with no `~` or variable" * bool(re.search(r"^~|\$", entry.value))
        return Fault(entry.at_value, "M508", f"there is no readable file `{entry.value}`", fix)
    try:
        side_files.check(kind, raw)
    except Wrong as wrong:
        return Fault(entry.at_value, "M508", f"`{entry.value}`: {wrong.cause}", wrong.fix)
    return None


def _repeats(reading: Reading) -> Iterator[Fault]:
    first: dict[str, Block] = {}
    seen: dict[tuple[str, str], Entry] = {}
    for block in (one for one in reading.blocks if one.entries and one.name in keys.SECTIONS):
        readers, earlier = reading.readers_of(block.name), first.setdefault(block.name, block)
        if block.name == "model_param":  # there is one for each model
            seen = {pair: one for pair, one in seen.items() if pair[0] != block.name}
        if earlier is not block and RUNTIME in readers:
            cause = f"{RUNTIME} ignores a second [{block.name}], with all that is in it"
            yield Fault(block.place, "M502", cause, f"merge it with line {earlier.place.line}'s")
            continue
        for entry in block.entries:
            other = seen.setdefault((block.name, entry.key), entry)
            if other.value == entry.value:
                continue
            kept = ", while ".join(
                f"{one} keeps only the {'last' if one == CONVERTER else 'first'}" for one in readers
            )
            kind = keys.SECTIONS[block.name].get(entry.key)
            sign = ";" if kind is Kind.TRIPLES else "," if kind is Kind.PLUGINS else None
            fix = f"join the values on one line, with `{sign}`" if sign else "remove one of them"
            cause = f"`{entry.key}` is also set on line {other.at_key.line}, and {kept}"
            yield Fault(entry.at_key, "M502", cause, fix)


def _offline_shapes(sound: dict[str, _Section], named: set[str]) -> Iterator[Fault]:
    holder = next((one for one in (CONTEXT, OLDER, BUILD) if "input_shape" in sound[one]), None)
    for sizes in filter(None, (sound[BUILD].get(BUCKETS), sound[OLDER].get("dynamic_dims"))):
        if holder:
            yield from _buckets(values.inputs(holder, sound[holder]["input_shape"].value), sizes)
        elif "input_shape" not in named:
            yield _lacking(sizes, "input_shape", "add it, with -1 for each size in a bucket")
    if buckets := sound[BUILD].get(BUCKETS):
        layout = (sound[BUILD] | sound[OLDER] | sound[CONTEXT]).get("input_format")
        if layout.value != "ND" if layout else "input_format" not in named:
            yield _lacking(buckets, "input_format=ND", f"set it in [{BUILD}]")


def _online_shapes(online: _Section, named: set[str]) -> Iterator[Fault]:
    shapes, sizes = online.get("ge.inputShape"), online.get(BUCKETS)
    listed = values.inputs(keys.GRAPH, shapes.value) if shapes else []
    mismatches = list(_buckets(listed, sizes)) if shapes and sizes else []
    yield from mismatches
    if sizes and "ge.inputShape" not in named:
        yield _lacking(sizes, "ge.inputShape", "add it, with -1 for each size in a bucket")
    node = online.get("ge.dynamicNodeType")
    if sizes and (node.value != "1" if node else "ge.dynamicNodeType" not in named):
        yield _lacking(sizes, "ge.dynamicNodeType=1", f"set it in [{keys.GRAPH}]")
    if shapes and listed != sorted(listed) and any("-1" in shape for _, shape in listed):
        given = values.buckets(sizes.value) if sizes and not mismatches else []
        inputs, buckets = values.by_name(listed, given)
        fix = f"write `ge.inputShape={values.spell_inputs(inputs)}`"
        fix += f" and `{BUCKETS}={values.spell_buckets(buckets)}`" * (buckets != given)
        cause = "the inputs aren't sorted by name, which is how GE matches them with buckets"
        yield Fault(shapes.at_value, "M506", cause, fix)


def _lacking(sizes: Entry, what: str, fix: str) -> Fault:
    return Fault(sizes.at_key, "M507", f"`{sizes.key}` needs `{what}`", fix)


def _buckets(listed: list[values.Input], entry: Entry) -> Iterator[Fault]:
    buckets = [tuple(map(int, one)) for one in values.buckets(entry.value)]
    wanted = sum(shape.count("-1") for _, shape in listed)
    odd = next((k for k, one in enumerate(buckets) if len(one) != wanted), None)
    if any("~" in size for _, shape in listed for size in shape):
        cause, fix = "buckets can't go with a range in a shape", "write -1 in place of the range"
    elif odd is not None:
        cause = (
            f"bucket {odd + 1} needs a size for each -1, and has {len(buckets[odd])} for {wanted}"
        )
        fix = "give each bucket one size for each -1, in order, and put `;` between buckets"
    elif len(buckets) == 1:
        cause, fix = "there must be at least two buckets", "write its sizes in place of the -1s"
    elif len(buckets) > keys.MOST_BUCKETS:
        cause = f"there are {len(buckets)} buckets"
        fix = f"keep to {keys.MOST_BUCKETS}, which is the most that Lite documents"
    elif len(set(buckets)) < len(buckets):
        twice = next(one for one in buckets if buckets.count(one) > 1)
        cause, fix = f"the bucket {','.join(map(str, twice))} is listed twice", "remove one"
    else:
        return
    yield Fault(entry.at_value, "M507", cause, fix)


def _context_shapes(context: _Section, named: set[str]) -> Iterator[Fault]:
    """Here the buckets are listed for each input in turn, as in `[1],[2];[1],[2]`."""
    shapes, entry = context.get("input_shape"), context.get("dynamic_dims")
    if entry and "input_shape" not in named:
        yield _lacking(entry, "input_shape", "add it, with -1 for each size in a bucket")
    others = {"dynamic_dims", BUCKETS, "ge.dynamicBatchSize", "ge.dynamicImageSize"}
    if shapes and "-1" in shapes.value and not named & others:
        yield _lacking(shapes, "dynamic_dims", "list the sizes for its -1s, as in `[1],[2]`")
    if not (shapes and entry):
        return
    listed, groups = values.inputs(CONTEXT, context["input_shape"].value), entry.value.split(";")
    fix = "list each input's buckets as `[64,64],[96,128]`, and put `;` between inputs"
    if len(listed) not in (len(groups), len(groups) - (not groups[-1])):
        cause = (
            f"`dynamic_dims` needs one list for each input, and has {len(groups)} for {len(listed)}"
        )
        yield Fault(entry.at_value, "M507", cause, fix)
        return
    for (name, shape), group in zip(listed, groups):
        counts = {one.count(",") + 1 for one in re.findall(r"\[([^\[\]]+)\]", group)}
        if "-1" in shape and counts != {shape.count("-1")}:
            cause = f"the buckets of `{name}` don't each have one size for each of its -1s"
            yield Fault(entry.at_value, "M507", cause, fix)
            return
    first, elsewhere = [size == "-1" for size in listed[0][1]], f"use `{BUCKETS}` in [{BUILD}]"
    if len(set(filter(None, groups))) > 1:
        cause = f"{CONVERTER} takes only the same list of buckets for every input"
        yield Fault(entry.at_value, "M507", cause, f"make the lists equal, or {elsewhere}")
    elif len(first) != 4 or (first[0], sum(first[1:])) not in ((True, 0), (False, 2)):
        cause = "with `dynamic_dims`, the first input must have 4 axes, and -1 either for its batch"
        yield Fault(shapes.at_value, "M507", f"{cause} or for two of the others", elsewhere)


_EXCLUSIVE = [
    (keys.PRECISION, keys.PRECISION_V2),
    (keys.OP_MODES, "ge.opSelectImplmode"),
    (keys.OP_MODES, "ge.optypelistForImplmode"),
    (BUCKETS, "ge.dynamicBatchSize"),
    (BUCKETS, "ge.dynamicImageSize"),
    (BUCKETS, "input_shape_range"),
    (BUCKETS, "ge.insertOpFile"),
    ("ge.dynamicBatchSize", "ge.dynamicImageSize"),
]


def _conflicts(sound: dict[str, _Section], online: _Section, named: set[str]) -> Iterator[Fault]:
    for options in (sound[keys.INIT] | sound[BUILD], online):
        for one, other in _EXCLUSIVE:
            if one in options and other in options:
                cause = f"`{other}` can't be used together with `{one}`"
                yield Fault(options[other].at_key, "M509", cause, "remove one of them")
    if keys.PRECISION in named and not any(keys.PRECISION in one for one in sound.values()):
        return  # the mode has a finding of its own
    # Offline, each section is checked alone. [ascend_context] sets the mode of the build options.
    scopes = [(sound[keys.INIT], False), (sound[BUILD], True), (online, True)]
    for options, inherits in scopes:
        if keys.MIXLIST not in options or inherits and "precision_mode" in named:
            continue
        modes = [
            options[key].value for key in (keys.PRECISION, keys.PRECISION_V2) if key in options
        ]
        if not set(modes) & {*keys.MIXED, *keys.MIXED_V2}:
            cause = f"`{keys.MIXLIST}` needs a mixed precision mode beside it"
            fix = f"set `{keys.PRECISION}={keys.MIXED[0]}` in the same section"
            yield Fault(options[keys.MIXLIST].at_key, "M509", cause, fix)
