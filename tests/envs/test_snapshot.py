import io
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from waddler.configs import Config
from waddler.envs.env import RobotEnv
from waddler.envs.snapshot import restore_snapshot, take_snapshot
from waddler.errors import UsageError


def create_object():
    array, shared_tensor = np.zeros(3), torch.zeros(2)
    child = SimpleNamespace(count=0, rng=np.random.default_rng(0), optional=None)
    parent = SimpleNamespace(child=child, array=array, a=shared_tensor, b=shared_tensor, visited=set())
    parent.array_view = torch.from_numpy(array)[1:]
    parent.history = deque(maxlen=2)
    parent.best = {}
    child.parent = parent
    return parent


def test_every_attribute_of_an_undeclared_class_survives_a_safe_load():
    saved, file = create_object(), io.BytesIO()
    saved.array_view += 5
    saved.a, saved.b = torch.tensor([1.0, 2]), torch.tensor([3.0, 4, 5])
    saved.view = saved.b[1:]
    saved.child.optional = torch.ones(1)
    saved.child.count = np.float64(7)
    saved.history.extend([torch.ones(1), 2 * torch.ones(1)])
    saved.best["height"] = 0.5
    saved.visited.add(3)
    saved.child.rng.random()
    torch.save(take_snapshot(saved), file)

    loaded = restore_snapshot(create_object(), torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert (loaded.a.tolist(), loaded.b.tolist(), loaded.array.tolist()) == ([1, 2], [3, 4, 5], [0, 5, 5])
    assert (loaded.child.count, loaded.child.optional, loaded.best, loaded.visited) == (
        7,
        1,
        {"height": 0.5},
        {3},
    )
    assert (list(loaded.history), loaded.history.maxlen) == ([1, 2], 2)
    assert loaded.child.rng.random() == saved.child.rng.random()
    loaded.view += 1
    loaded.array_view += 1
    assert (loaded.b.tolist(), loaded.array.tolist()) == ([3, 5, 6], [0, 6, 6])


def test_a_renamed_attribute_of_an_undeclared_class_is_refused():
    snapshot, renamed = take_snapshot(create_object()), create_object()
    renamed.child.total = vars(renamed.child).pop("count")
    with pytest.raises(UsageError, match=r"lacks task\.child\.total"):
        restore_snapshot(renamed, snapshot, "task")


@pytest.mark.parametrize(
    ("edit_state", "message"),
    [
        (lambda state: state.pop("recovery_timer"), r"lacks env\.task\.recovery_timer"),
        (lambda state: state.update(timer=state["moving"]), r"has the unknown env\.task\.timer"),
    ],
)
def test_a_missing_or_unknown_key_of_a_built_in_task_is_refused(edit_state, message):
    env = RobotEnv(Config(threads=1), 1)
    snapshot = env.get_snapshot()
    _, (_, attributes) = snapshot
    edit_state(attributes["task"][1])
    with pytest.raises(UsageError, match=message):
        env.load_snapshot(snapshot)
