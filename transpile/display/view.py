"""The user's source beside the generated code, as HTML for a notebook or a profile's page.

It has no script. Its colours come from the page around it, so it suits light and dark themes.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import linecache
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from pygments import token  # type: ignore[import-untyped, unused-ignore]
from pygments.lexers.python import PythonLexer  # type: ignore[import-untyped, unused-ignore]

from transpile.display.markup import Content, Html, join, prose, tag
from transpile.passes.sites import QUIET, Site

Read = Callable[[str], str]
"""Gives the text of a file, or nothing."""
Line = tuple[str, int]

_KINDS = {
    token.Keyword: "tk",
    token.Operator.Word: "tk",
    token.String: "ts",
    token.Number: "tn",
    token.Comment: "tc",
    token.Name.Function: "tf",
    token.Name.Decorator: "tf",
}

STYLE = """
.tp{--edge:#8884;--good:#2f9e6e;--warn:#d08a1d;font-size:13px;line-height:1.5;text-align:left}
.tp p{margin:0 0 8px}
.tp .panes{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(380px,100%),1fr));gap:10px}
.tp .pane{border:1px solid var(--edge);border-radius:6px;min-width:0;overflow:hidden}
.tp .head{padding:4px 10px;background:#8881;border-bottom:1px solid var(--edge);font-size:12px;
  overflow-wrap:anywhere}
.tp .code+.head{border-top:1px solid var(--edge)}
.tp .code{padding:6px 0;font:12px/1.6 ui-monospace,SFMono-Regular,Menlo,Consolas,monospace}
.tp .line{display:flex;border-left:3px solid transparent;padding-right:8px}
.tp .line>b{flex:none;width:4ch;margin-right:1.5ch;text-align:right;font-weight:400;opacity:.5;
  user-select:none}
.tp .line>span{white-space:pre-wrap;overflow-wrap:anywhere;min-width:0;tab-size:4;
  padding-left:8ch;text-indent:-8ch}
.tp .done{border-color:var(--good);background:#2f9e6e1c}
.tp .kept{border-color:var(--warn);background:#d08a1d1c}
.tp .site{padding:0 8px 3px calc(5.5ch + 14px);font:12px/1.5 system-ui,sans-serif;
  border-left-width:3px;border-left-style:solid}
.tp .site>b{color:var(--good)}
.tp .site.kept>b{color:var(--warn)}
.tp .note{white-space:pre-wrap;overflow-wrap:anywhere;margin-top:8px}
.tp .tk{color:var(--jp-mirror-editor-keyword-color,var(--keyword,#a862dd))}
.tp .ts{color:var(--jp-mirror-editor-string-color,var(--string,#2f9470))}
.tp .tn{color:var(--jp-mirror-editor-number-color,var(--number,#c4702a))}
.tp .tf{color:var(--jp-mirror-editor-def-color,var(--name,#3f84dc))}
.tp .tc{opacity:.65;font-style:italic}
"""


class Report(Protocol):
    """What is shown of a `transpile.report.Report`."""

    @property
    def source(self) -> str: ...
    @property
    def compiled(self) -> bool: ...
    @property
    def sites(self) -> Sequence[Site]: ...
    @property
    def reason(self) -> str: ...
    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def why(self) -> str: ...
    @property
    def definition(self) -> tuple[str, str, int] | None: ...
    @property
    def origins(self) -> list[Line]: ...


class Excerpt(NamedTuple):
    """One function of a file."""

    name: str
    file: str
    first: int
    last: int


def _cached(file: str) -> str:
    return "".join(linecache.getlines(file))


def notebook(report: Report) -> str:
    name = f"`{report.definition[0]}`" if report.definition else "It"
    state = "is compiled" if report.compiled else "runs eagerly"
    why = f" · {report.why}" if report.why and report.compiled else ""
    lead = tag("p", tag("b", prose(f"{name} {state}")), prose(why))
    return join([tag("style", Html(STYLE)), tag("div.tp", lead, compare(report, _cached))])


def compare(report: Report, read: Read, heading: str = "Generated code") -> Html:
    """The inside of a `div.tp`. Pointing at a line lights its counterparts in the other pane."""
    sites = [site for site in report.sites if site.code not in QUIET]
    wanted = [report.definition[1:]] if report.definition else []
    wanted += [(site.file, site.line) for site in sites] + report.origins
    excerpts = _excerpts(wanted, read)
    scope = "v" + hashlib.sha256(repr((report, excerpts)).encode()).hexdigest()[:10]
    shared = dict.fromkeys(origin for origin in report.origins if origin[1])
    links = {origin: f"o{number}" for number, origin in enumerate(shared)}
    panes = [[_original(one, read(one.file), sites, links) for one in excerpts]] * bool(excerpts)
    if report.source:
        panes.append([tag("div.head", heading), _generated(report, links)])
    unshown = [str(s) for s in sites if not any(_holds(one, s.file, s.line) for one in excerpts)]
    rules = ",".join(f".{scope}:has(.{link}:hover) .{link}" for link in links.values())
    return join(
        [
            tag("style", Html(rules + "{background:#3f84dc38}")) if rules else None,
            tag(f"div.panes.{scope}", (tag("div.pane", pane) for pane in panes)),
            (tag("p.note", prose(one)) for one in (report.reason, *unshown, *report.notes) if one),
        ]
    )


def _holds(excerpt: Excerpt, file: str, line: int) -> bool:
    return excerpt.file == file and excerpt.first <= line <= excerpt.last


def _excerpts(wanted: Iterable[Line], read: Read) -> list[Excerpt]:
    """The innermost function around each line that no earlier one holds."""
    found: list[Excerpt] = []
    for file, line in dict.fromkeys(wanted):
        if line and not any(_holds(one, file, line) for one in found):
            around = [one for one in functions(file, read(file)) if _holds(one, file, line)]
            starting = [one for one in around if one.first == line]
            found += starting[:1] or around[-1:]
    return found


@functools.lru_cache(maxsize=64)
def functions(file: str, text: str) -> list[Excerpt]:
    """Return each function in a file by its qualified name, outer ones first."""

    def walk(node: ast.AST, prefix: str) -> Iterator[Excerpt]:
        for child in ast.iter_child_nodes(node):
            inner = prefix
            if isinstance(child, ast.FunctionDef | ast.Lambda):
                name = prefix + getattr(child, "name", "<lambda>")
                first = min(one.lineno for one in (child, *getattr(child, "decorator_list", ())))
                yield Excerpt(name, file, first, child.end_lineno or first)
                inner = f"{name}.<locals>."
            elif isinstance(child, ast.ClassDef):
                inner = f"{prefix}{child.name}."
            yield from walk(child, inner)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(walk(ast.parse(text), ""))
    except (SyntaxError, ValueError, RecursionError):
        return []


def _original(
    excerpt: Excerpt, text: str, sites: Sequence[Site], links: dict[Line, str]
) -> Content:
    lines = text.split("\n")[excerpt.first - 1 : excerpt.last]
    indent = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
    coloured = _coloured("\n".join(line.removeprefix(indent) for line in lines))
    rows: list[Content] = []
    for number, code in enumerate(coloured, excerpt.first):
        here = [site for site in sites if (site.file, site.line) == (excerpt.file, number)]
        state = [min(map(_state, here))] if here else []
        rows += [_line(number, code, *state, links.get((excerpt.file, number))), map(_site, here)]
    place = f"{os.path.basename(excerpt.file)}:{excerpt.first}"
    head = tag("div.head", tag("b", excerpt.name), " · ", place, title=excerpt.file)
    return head, tag("div.code", rows)


def _generated(report: Report, links: dict[Line, str]) -> Html:
    origins = dict(enumerate(report.origins, 1))
    lines = enumerate(_coloured(report.source.rstrip("\n")), 1)
    return tag(
        "div.code", (_line(k, code, links.get(origins.get(k, ("", 0)))) for k, code in lines)
    )


def _line(number: int, code: Content, *classes: str | None) -> Html:
    element = ".".join(["div.line", *filter(None, classes)])
    return tag(element, tag("b", str(number)), tag("span", code))


def _state(site: Site) -> str:
    return "kept" if site.strategy == "kept" else "done"


def _site(site: Site) -> Html:
    verdict = tag("b", f"{site.code} {site.kind} → {site.strategy}")
    return tag(f"div.site.{_state(site)}", verdict, " ", prose(site.reason))


def _coloured(code: str) -> list[list[Content]]:
    lines: list[list[Content]] = [[]]
    for _, kind, text in PythonLexer().get_tokens_unprocessed(code + "\n"):
        style = next((name for base, name in _KINDS.items() if kind in base), None)
        for position, part in enumerate(text.split("\n")):
            lines += [[]] if position else []
            lines[-1].append(tag(f"span.{style}", part) if style and part else part)
    return lines[:-1]
