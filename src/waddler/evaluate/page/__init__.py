"""Evaluations as one HTML page that needs no other file, no script and no network."""

from waddler.evaluate.page.layout import write_page

__all__ = ["write_page"]
