import contextlib

import pytest
from page_reader import Reader
from small_budget import small_budget


@pytest.fixture
def reader(monkeypatch, tmp_path):
    with small_budget(monkeypatch, tmp_path), contextlib.ExitStack() as stack:
        yield Reader(stack)
