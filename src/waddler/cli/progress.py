"""The progress display of `waddler train`."""

from typing import TYPE_CHECKING

from rich.console import Console
from rich.live import Live
from rich.text import Text

from waddler.errors import escape_control_characters

if TYPE_CHECKING:
    from waddler.train import Progress

REDRAW_INTERVAL_S = 0.25
LINE_INTERVAL_S = 15
"""Used when the output is not a terminal, and so cannot be redrawn."""
SMOOTHING = 0.2
"""The weight of the newest iteration in the displayed metrics."""


class Display(Live):
    def __init__(self, console: Console) -> None:
        super().__init__(Text("Starting..."), console=console, auto_refresh=False, transient=True)
        self._metrics: dict[str, float] = {}
        self._last_update_s = 0.0
        self._has_printed_header = False

    def __call__(self, progress: "Progress") -> None:
        if not self._has_printed_header:
            self._has_printed_header = True
            self._print(f"Training into {progress.run_directory}. Ctrl-C stops and keeps the best policy.")
        for line in progress.note.split("\n") if progress.note else ():
            self._print(line)
        self._metrics = {
            name: (1 - SMOOTHING) * self._metrics.get(name, value) + SMOOTHING * value
            for name, value in progress.figures.items()
        }
        minutes, seconds = divmod(int(progress.seconds), 60)
        prefix = f"{minutes:2}:{seconds:02} {progress.steps / 1e6:5.2f} M steps"
        if progress.evaluation:
            missed = ", ".join(row.name for row in progress.evaluation.missed)
            self._print(f"{prefix}  trials: {f'missed {missed}' if missed else 'passed'}")
        interval_s = REDRAW_INTERVAL_S if self.console.is_terminal else LINE_INTERVAL_S
        if self._metrics and progress.seconds - self._last_update_s > interval_s:
            self._last_update_s = progress.seconds
            line = f"{prefix}  {_format_metrics(self._metrics)}"
            if self.console.is_terminal:
                self.update(Text(line), refresh=True)
            else:
                self._print(line)

    def _print(self, line: str) -> None:
        self.console.print(escape_control_characters(line, keep_newlines=False), soft_wrap=True)


def _format_metrics(metrics: dict[str, float]) -> str:
    """Velocity tracking if the task reports it, and otherwise the reward."""
    falls = f"{metrics['task/falls_per_minute']:.1f} falls/min"
    if any(f"task/{name}" not in metrics for name in ("speed", "commanded_speed", "turn", "commanded_turn")):
        return f"reward {metrics['reward/total']:.2f}/s  {falls}"
    return (
        f"speed {metrics['task/speed']:.2f} of {metrics['task/commanded_speed']:.2f} m/s  "
        f"turn {metrics['task/turn']:.2f} of {metrics['task/commanded_turn']:.2f} rad/s  {falls}"
    )
