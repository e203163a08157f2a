"""The installed package holds every module."""

import tomllib

from tests.conftest import ROOT


def test_every_package_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [
        path.parent.relative_to(ROOT).parts[top == "transpile" :]
        for top in ("passes", "runtime", "transpile")
        for path in (ROOT / top).rglob("__init__.py")
    ]
    assert set(listed) == {".".join(("transpile", *parts)) for parts in folders}
