"""The result type of the individual checks."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Finding:
    check: str
    """A fixed name for scripts, such as `external_weights`."""
    message: str
    cause: str
    """The likely cause, and the remedy."""
    level: Literal["fail", "warn"] = "fail"
    source: Literal["board", "waddler"] = "waddler"
    """`board` if the board itself would say so; `waddler` if it would load the file regardless."""
    board_message: str | None = None
    """The board's own message, where it is known."""

    def as_json(self) -> dict[str, Any]:
        return {
            "check": self.check,
            "message": self.message,
            "cause": self.cause,
            "level": self.level,
            "source": self.source,
            "board_message": self.board_message,
        }
