"""The profile as one HTML page, which runs no script and fetches nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from transpile.display import view
from transpile.display.markup import Content, Html, join, prose, tag
from transpile.profile import charts, events, wording
from transpile.profile.results import Function, Profile
from transpile.profile.style import STYLE
from transpile.profile.wording import duration, plural
from transpile.runtime.objects import changes

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_MOST_ROWS = 200
_FEWEST_DRAWN = 5
_NONE = "–"


def render(profile: Profile) -> str:
    title = tag("title", f"{wording.command(profile)} · transpile profile")
    head = tag("head", _HEAD, title, tag("style", Html(STYLE + view.STYLE)))
    body: list[Content] = [_header(profile)]
    if profile.functions:
        body.append(tag("section", tag("h2", "Timeline"), charts.timeline(profile)))
        body.append(tag("section", tag("h2", "Functions"), _overview(profile)))
        body += [_function(one, k, profile) for k, one in enumerate(profile.functions)]
    else:
        body.append(tag("section", tag("p", prose(wording.NOTHING))))
    return "<!doctype html>\n" + tag("html", head, tag("body", tag("main", body)), lang="en") + "\n"


def _header(profile: Profile) -> Html:
    compiles = sum(len(one.built) for one in profile.functions)
    figures = {
        "run time": duration(profile.seconds),
        "of it compiling": wording.share(profile.shares["compiling"], profile),
        f"compiles of {plural(len(profile.functions), 'function')}": f"{compiles:,}",
        "peak memory": wording.size(profile.peak),
    }
    ending = tag("span.badge.bad" if profile.run.status else "span.badge", wording.ending(profile))
    return tag(
        "header",
        tag("p.quiet", "transpile profile"),
        tag("h1", wording.command(profile), " ", ending),
        tag("div.figures", (tag("div", tag("b", text), name) for name, text in figures.items())),
        charts.shares(profile),
        (tag("p.help", prose(f"note: {note}")) for note in profile.notes),
        (tag("p", prose(f"measured: {line}")) for line in profile.advice),
    )


def _table(columns: Sequence[str], rows: Iterable[Sequence[Content]]) -> Html:
    """Return a table. A column whose name starts with `>` holds numbers."""
    styles = [".number" * name.startswith(">") for name in columns]
    head = tag("tr", (tag(f"th{s}", name.lstrip(">")) for s, name in zip(styles, columns)))
    body = (tag("tr", (tag(f"td{s}", cell) for s, cell in zip(styles, row))) for row in rows)
    return tag("div.scroll", tag("table", head, body))


def _overview(profile: Profile) -> Html:
    columns = "Function|Compiler|>Compiles|>Compile time|>Of the run|>Steps|>Median step|>Nodes"
    rows = (
        [
            tag("a", one.name, href=f"#f{number}"),
            one.compiler,
            f"{len(one.built):,}",
            duration(one.compile_time),
            wording.share(one.compile_time, profile),
            f"{len(one.steps):,}",
            duration(one.spread.median) if one.spread else _NONE,
            wording.nodes(one) or _NONE,
            wording.growth(one, profile),
        ]
        for number, one in enumerate(profile.functions)
    )
    return _table([*columns.split("|"), ">Memory"], rows)


def _function(function: Function, number: int, profile: Profile) -> Html:
    peak = wording.size(profile.peak_in(function))
    return tag(
        "section",
        tag("h2", tag("code", function.name), " ", tag("span.badge", function.compiler)),
        tag("p.quiet", f"{wording.place(function)} · the process held up to {peak} while it ran"),
        tag(
            "div.columns",
            tag("div", tag("h3", "Why it compiled"), _causes(function)),
            tag("div", tag("h3", "Step times"), _steps(function)),
        ),
        _compiles(function, profile),
        _source(function, profile),
        id=f"f{number}",
    )


def _causes(function: Function) -> Html:
    items = (
        [
            tag("b", f"{one.times} ×"),
            tag(
                "div",
                prose(wording.cause(one)),
                tag("p.help", prose(f"help: {one.cure}")) if one.cure else None,
            ),
        ]
        for one in function.causes[:_MOST_ROWS]
    )
    return tag("div.causes", items)


def _steps(function: Function) -> Content:
    other = tag("p.quiet", ", ".join(wording.other_calls(function)))
    if function.spread is None:
        return tag("p", "No graph of it ran twice."), other
    figures = zip(("min", "median", "95%", "max"), map(duration, function.spread))
    spread = [[" · ", name, " ", tag("b", text)] for name, text in figures]
    count = plural(len(function.steps), "step")
    chart = charts.histogram(function.steps) if len(function.steps) >= _FEWEST_DRAWN else None
    return chart, tag("p", count, spread), other


def _compiles(function: Function, profile: Profile) -> Content:
    shown = function.compiles[:_MOST_ROWS]
    rows = (
        [
            f"{one.start - profile.run.start:,.2f} s",
            [prose(changes.say(one.why)), tag("p.quiet", prose(wording.outcome(one)))],
            duration(one.seconds),
            duration(one.first_run.seconds) if one.first_run else _NONE,
            _NONE if one.nodes is None else f"{one.nodes:,}",
            wording.size(profile.growth(one), "+"),
        ]
        for one in shown
    )
    table = _table([">At", "Why", ">Build", ">First run", ">Nodes", ">Memory"], rows)
    label = "Each compile" if shown == function.compiles else f"The first {len(shown)} compiles"
    troubled = any(one.outcome != events.BUILT for one in shown)
    return tag("details", tag("summary", label), table, open="" if troubled else None)


def _source(function: Function, profile: Profile) -> Content:
    report = function.report
    if report is None or not (report.definition or report.sites):
        return None
    ours = wording.is_ours(function)
    if function.compiler == events.EMITTED:
        heading = "Source, already rewritten"
    elif report.source:
        heading = "Source and generated code" if ours else "What transpile would rewrite"
    else:
        heading = "Source" if ours else "Source, with nothing to rewrite"
    pane = "Generated code, of the latest graph" if ours else "As transpile would write it"
    panes = view.compare(report, lambda file: profile.files.get(file, ""), pane)
    return join([tag("h3", heading), tag("div.tp", panes)])
