"""Build HTML in which text stays text. Only what is marked as `Html` goes in unescaped."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias


class Html(str):
    """Markup. Joining it with `+` gives a plain string, which will be escaped."""


Content: TypeAlias = "str | None | Iterable[Content]"


def join(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(html.escape(content))
    return Html("".join(map(join, content or ())))


def tag(element: str, /, *content: Content, **attributes: object) -> Html:
    """Return an HTML element. `element` is a name with any classes, as in "div.line.odd"."""
    name, *classes = element.split(".")
    given = {"class": " ".join(classes) or None, **attributes}
    spelt = "".join(
        f' {key.replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in given.items()
        if value is not None
    )
    return Html(f"<{name}{spelt}>{join(content)}</{name}>")


def prose(text: str) -> Html:
    """A message, with what stands between backticks set as code."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return join(text)
    return join(tag("code", part) if k % 2 else part for k, part in enumerate(parts))
