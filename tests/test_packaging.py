"""The installed package holds every module, and the manual lists every rule."""

import tomllib

from tests.conftest import ROOT
from transpile.passes.sites import RULES


def test_every_package_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [
        path.parent.relative_to(ROOT).parts
        for top in ("passes", "runtime")
        for path in (ROOT / top).rglob("__init__.py")
    ]
    assert set(listed) == {"transpile", *(".".join(("transpile", *parts)) for parts in folders)}


def test_every_rule_is_documented():
    page = (ROOT / "docs" / "rules.md").read_text().lower()
    assert [
        code for code, title in RULES.items() if f"| {code} | {title} |".lower() not in page
    ] == []
