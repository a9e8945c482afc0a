"""What a notebook shows for a `Run`: its scores and its first curves, from the log alone."""

from seedbed.reports.charts import over_steps
from seedbed.reports.curves import lines_by_title
from seedbed.reports.markup import Html, legend, note, tag, tiles
from seedbed.reports.table import RunLog
from seedbed.scores import HEADLINES, coverage, single_numbers

_CHARTS = 3
_SCORES = 6

# The rules reach only this output, and take their colours from the notebook's theme.
_STYLE = """
.seedbed .tiles, .seedbed .legend, .seedbed .charts {
  display: flex; flex-wrap: wrap; gap: 4px 20px; margin: 8px 0; padding: 0 !important;
  list-style: none;
}
.seedbed .tiles dt, .seedbed .tiles dd { float: none; width: auto; margin: 0; padding: 0; }
.seedbed .tiles dt, .seedbed .note { font-weight: 400; opacity: 0.7; }
.seedbed .tiles dd { font-size: 1.3em; font-weight: 600; }
.seedbed p { margin: 2px 0; }
.seedbed figure { width: 300px; max-width: 100%; margin: 0; }
.seedbed figcaption { font-weight: 600; }
.seedbed svg { width: 100%; height: auto; }
.seedbed svg text { font-family: inherit !important; }
.seedbed .swatch { display: inline-block; width: 10px; height: 10px; margin-right: 6px; }
"""


def run_summary(path: str, step: int) -> str:
    """Returns the HTML for the run folder at `path`, with the scores of one checkpoint."""
    log = RunLog.read(path).at(step)
    parts = [tag("p", tag("b", path), f" at step {step:,} ({log.state})")]
    if row := log.latest(log.main_set):
        scores = single_numbers(row)
        parts.append(note(f"{row['split']} ({coverage(row)})"))
        parts.append(tiles(dict(list(scores.items())[:_SCORES])))
    by_title = lines_by_title([log])
    main = [name for name in HEADLINES if name in by_title][:1]
    titles = [name for name in dict.fromkeys(["loss", *main, *by_title]) if name in by_title]
    if shown := {title: by_title[title] for title in titles[:_CHARTS]}:
        parts.append(legend({x.name: x.colour for lines in shown.values() for x in lines}.items()))
        parts.append(tag("div.charts", *(over_steps(*chart) for chart in shown.items())))
    return tag("div.seedbed", tag("style", Html(_STYLE)), *parts)
