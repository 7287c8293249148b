"""The page's style sheet, light and dark."""

PALETTE = ("#2b7fd9", "#e07014", "#12917a", "#a04fc4", "#a38a00", "#d6488b")
_DASH_PATTERNS = ("none", "8 4", "2 3", "10 3 2 3", "4 7")
DASH_COUNT = len(_DASH_PATTERNS)
_GOLDEN_ANGLE = 137.5

_STYLE = """
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2630; --soft: #5b6875; --rule: #e1e6eb;
  --card: #f5f7f9; --pass: #17753b; --warn: #9a5b00; --fail: #c0271d }
.alert { --c: var(--fail) } .event, .line-key { --c: var(--soft) }
@media (prefers-color-scheme: dark) {
  :root { --paper: #14191e; --ink: #e4e9ee; --soft: #9aa7b4; --rule: #2c353e; --card: #1d242b;
    --pass: #5ccb85; --warn: #eab04d; --fail: #ff7b70 }
}
body { max-width: 1080px; margin: 0 auto; padding: 24px 20px 48px; background: var(--paper);
  color: var(--ink); font: 15px/1.45 system-ui, sans-serif; overflow-wrap: break-word }
h1 { margin: 0 0 14px; font-size: 15px; font-weight: 500; color: var(--soft) }
h2 { margin: 36px 0 2px; font-size: 19px }
h3, figcaption { margin: 0; font-size: 15px; font-weight: 600 }
a { color: inherit }
p { margin: 6px 0 } .note, footer { color: var(--soft); font-size: 13.5px } footer { margin-top: 36px }
pre { margin: 6px 0; white-space: pre-wrap; font: inherit }
.pass { color: var(--pass) } .warn { color: var(--warn) } .fail { color: var(--fail) }
.cards, .figures { display: grid; gap: 16px; margin-top: 12px;
  grid-template-columns: repeat(auto-fit, minmax(min(300px, 100%), 1fr)) }
.cards > *, .figures > * { min-width: 0 }
@media (min-width: 900px) {
  .single { display: grid; grid-template-columns: 1fr 1fr; column-gap: 32px }
  .single > * { min-width: 0 } .single > :has(figure + figure) { grid-column: 1 / -1 }
}
.card { padding: 14px 18px; border-radius: 8px; background: var(--card) }
.card .verdict { font-size: 21px; line-height: 1.25; font-weight: 650 }
.card ul { margin: 6px 0; padding-left: 20px }
.key { display: inline-flex; align-items: baseline; margin-right: 14px; overflow-wrap: anywhere }
.line-key { display: inline-block; margin-right: 14px }
.line-key svg { display: inline; width: 36px; margin-right: 6px }
.trial { padding: 10px 0; border-bottom: 1px solid var(--rule) } .trial p { margin: 2px 0 }
summary { cursor: pointer; font-size: 13.5px }
.signals { display: grid; gap: 6px 16px; margin-top: 6px;
  grid-template-columns: repeat(auto-fill, minmax(min(250px, 100%), 1fr)) }
.signals figcaption { font-size: 13px } .signals svg { font-size: 13px } .secondary { opacity: 0.4 }
.key::before { content: ""; flex: none; width: 10px; height: 10px; margin-right: 6px;
  border-radius: 50%; background: var(--c) }
figure { margin: 0; max-width: 620px; break-inside: avoid }
svg { display: block; width: 100%; font-size: 11.5px }
text { fill: var(--soft) } .middle { text-anchor: middle } .end { text-anchor: end }
polyline, .cross { fill: none; stroke: var(--c); stroke-width: 1.6; stroke-linejoin: round }
.grid { stroke: var(--rule); stroke-width: 1 }
.commanded { stroke: var(--soft); stroke-width: 1; stroke-dasharray: 4 3 }
.solid, .faint { fill: var(--c) } .faint { opacity: 0.38 }
.scroll { overflow-x: auto; margin-top: 10px }
table { min-width: min(720px, 100%); border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 4px 20px 4px 0; border-bottom: 1px solid var(--rule); text-align: left }
th { max-width: 260px } tbody th { padding-top: 14px } td.fail { font-weight: 650 }
td + td { white-space: nowrap } th .key { margin: 0 }
@media (max-width: 700px) {
  body { padding: 16px 12px 32px } table { font-size: 13px } th, td { padding-right: 8px }
  td:first-child { min-width: 110px } th:has(.key) { min-width: 72px } .margins td { white-space: normal }
}
.level { display: inline-block; min-width: 24px; margin-right: 3px; padding: 0 3px; border-radius: 4px;
  text-align: center; font-size: 13px; color: var(--soft) }
.level.pass { color: var(--pass); background: color-mix(in srgb, var(--pass) 15%, transparent) }
.level.fail { color: var(--paper); background: var(--fail) }
"""


def build_style_sheet(policy_count: int) -> str:
    """Class `cN` is the color of policy N. Trial groups use the colors `gN` and the dash patterns `dN`."""
    extra_colors = (f"hsl({80 + _GOLDEN_ANGLE * n:.0f} 55% 42%)" for n in range(policy_count - len(PALETTE)))
    rules = [f".c{index} {{ --c: {color} }}" for index, color in enumerate((*PALETTE, *extra_colors))]
    rules += [f".g{index} {{ --c: {color} }}" for index, color in enumerate(PALETTE)]
    rules += [f".d{index} {{ stroke-dasharray: {dashes} }}" for index, dashes in enumerate(_DASH_PATTERNS)]
    return _STYLE + "\n".join(rules)
