"""The style sheet of a profile's page. It follows the system's light or dark theme."""

STYLE = """
:root{color-scheme:light dark;--page:#f5f6f8;--card:#fff;--ink:#1c2128;--quiet:#5d6672;
  --rule:#dfe3e8;--link:#1f63c4;--built:#e0702a;--first:#f2c265;--step:#2f7fd6;--eager:#9467d6;
  --raised:#cf3341;--import:#8b96a5;--rest:#d3d8df;--memory:#2a9272;
  --keyword:#8a3fc7;--string:#1a7a55;--number:#a85410;--name:#1f63c4}
@media (prefers-color-scheme:dark){:root{--page:#101317;--card:#191d23;--ink:#e3e7ec;
  --quiet:#98a2af;--rule:#2d333c;--link:#79b2f7;--built:#ee8645;--first:#e6c474;--step:#559fee;
  --eager:#b08cf0;--raised:#f2707a;--import:#6b7685;--rest:#363d47;--memory:#4fc29d;
  --keyword:#cb9cf5;--string:#79d0a9;--number:#f0b073;--name:#79b2f7}}
*{box-sizing:border-box}
body{margin:0;background:var(--page);color:var(--ink);font:14px/1.5 system-ui,sans-serif}
main{max-width:1280px;margin:auto;padding:24px 16px}
header,section{background:var(--card);border:1px solid var(--rule);border-radius:10px;
  padding:18px 22px;margin-bottom:16px}
h1,h2,h3,p{margin:0;overflow-wrap:anywhere}
h1,code{font-family:ui-monospace,SFMono-Regular,Menlo,Consolas,monospace}
h1{font-size:22px}
h2{font-size:17px;margin-bottom:4px}
h3{font-size:13px;margin:18px 0 8px}
code{font-size:.93em}
a{color:var(--link);text-decoration:none}
a:hover{text-decoration:underline}
.quiet,small,.axis,.ends,.legend,th{color:var(--quiet);font-size:12px}
.badge{font:500 12px system-ui,sans-serif;padding:2px 9px;border:1px solid var(--rule);
  border-radius:99px;vertical-align:middle;white-space:nowrap;color:var(--quiet)}
.badge.bad{color:var(--raised);border-color:currentColor}
.help{border-left:3px solid var(--built);padding-left:8px;margin:4px 0}
.figures{display:flex;flex-wrap:wrap;gap:10px 48px;margin:16px 0;color:var(--quiet)}
.figures b{display:block;font-size:26px;line-height:1.2;color:var(--ink)}
i.built{background:var(--built)}i.first{background:var(--first)}i.step{background:var(--step)}
i.eager{background:var(--eager)}i.raised{background:var(--raised)}
i.import{background:var(--import)}i.rest{background:var(--rest)}
.shares{display:flex;height:14px;border-radius:4px;overflow:hidden}
.legend{display:flex;flex-wrap:wrap;gap:2px 20px;margin-top:8px}
.legend i{display:inline-block;width:10px;height:10px;border-radius:2px;margin-right:6px}
.legend b{color:var(--ink)}
.timeline{display:grid;grid-template-columns:fit-content(28%) 1fr;gap:0 14px;align-items:center;
  margin-top:10px}
.timeline>a{overflow:hidden;text-overflow:ellipsis;white-space:nowrap}
.timeline span small{display:block}
.lane,.axis{position:relative;height:30px}
.lane{border-bottom:1px solid var(--rule)}
.lane u{position:absolute;inset-block:0;border-left:1px solid var(--rule)}
.lane i{position:absolute;inset-block:7px;min-width:2px}
.lane i.built{box-shadow:-1px 0 var(--card)}
.lane i:hover{outline:2px solid var(--ink);z-index:1}
.memory{height:56px}
.memory svg{position:absolute;width:100%;height:100%}
.memory polygon{fill:var(--memory);opacity:.18}
.memory polyline{fill:none;stroke:var(--memory);stroke-width:1.5;vector-effect:non-scaling-stroke}
.axis{height:22px}
.axis span{position:absolute;top:3px;transform:translateX(-50%);white-space:nowrap}
@media (max-width:640px){.axis span:nth-child(even){display:none}header,section{padding:14px}}
.scroll{overflow-x:auto}
table{width:100%;border-collapse:collapse}
th,td{padding:5px 10px;text-align:left;vertical-align:top;border-bottom:1px solid var(--rule)}
th{font-weight:500;white-space:nowrap}
tr>:first-child{padding-left:0}
tr:last-child td{border:0}
.number{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}
.columns{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(380px,100%),1fr));gap:0 32px}
.causes{display:grid;grid-template-columns:auto 1fr;gap:4px 10px;overflow-wrap:anywhere}
.causes>b{text-align:right;white-space:nowrap}
.histogram{display:flex;align-items:flex-end;gap:2px;height:52px;
  border-bottom:1px solid var(--rule)}
.histogram i{flex:1;min-height:2px;border-radius:2px 2px 0 0}
.ends{display:flex;justify-content:space-between;margin-bottom:4px}
details{margin-top:12px}
summary{cursor:pointer;color:var(--link);font-size:13px}
"""
