"""What Lite's two parsers make of a file's bytes, as their source has it: {section: {key: value}}.

They share no code with `transpile.lite`, so that they can judge it.
"""


class Stops(Exception):
    pass


def converter(raw):
    found, section = {}, b"DEFAULT"
    for line in raw.split(b"\n"):
        if line.startswith(b"#"):
            continue
        line = line.strip(b" ").replace(b"\r", b"").replace(b'"', b"")
        if line.startswith(b"["):
            section = line[1:-1]
        elif line:
            parts = line.removesuffix(b"=").split(b"=")
            if len(parts) != 2:
                raise Stops(line)
            found.setdefault(section, {})[parts[0].strip(b" ")] = parts[1].strip(b" ")
    return _decoded(found)


def runtime(raw):
    blocks = []
    for line in map(bytes.strip, raw.split(b"\n")):
        if len(line) <= 2 or line.startswith(b"#"):
            continue
        if line.startswith(b"[") and line.endswith(b"]"):
            blocks.append((line[1:-1], {}))
        if blocks and b"=" in line:
            key, value = line.split(b"=", 1)
            blocks[-1][1].setdefault(key.strip(), value.strip())
    return _decoded({name: entries for name, entries in reversed(blocks) if entries})


def _decoded(value):
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return {_decoded(key): _decoded(one) for key, one in value.items()}
