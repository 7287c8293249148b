import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def one_torch_thread():
    """Idle torch threads spin against MuJoCo's, which slows small simulations severely."""
    torch.set_num_threads(1)


@pytest.fixture
def fake_evaluation(monkeypatch):
    from tiny_runs import use_fake_evaluation

    use_fake_evaluation(monkeypatch)
