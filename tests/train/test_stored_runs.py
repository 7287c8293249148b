"""Runs that the first release stored (checkpoint format 2, config format 1) export and resume unchanged.

Each archive is a run directory after 240 steps, plus `expected.npz`: the actions that the first release
exported from it before and after a resume to 400 steps, in float32 on one thread.
"""

import tarfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

from waddler.configs.document import read_run_config
from waddler.envs import load_task
from waddler.envs.tasks import TASKS
from waddler.export import export
from waddler.networks.checkpoint import checkpoint_path, load_checkpoint
from waddler.rl import mixed_precision
from waddler.train import resume

pytestmark = pytest.mark.usefixtures("fake_evaluation")


@pytest.fixture(params=["walk", "bow", "velstand"])
def run_directory(request, tmp_path, monkeypatch):
    monkeypatch.setattr(mixed_precision, "COMPUTE_DTYPE", torch.float32)
    with tarfile.open(Path(__file__).with_name("stored_runs") / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with mock.patch.dict(TASKS), mock.patch.dict(gymnasium.registry):
        for task_file in (tmp_path / request.param).glob("*.py"):
            load_task(task_file)
        yield tmp_path / request.param


def compute_exported_actions(run_directory, observations):
    path, _ = export(run_directory, "latest")
    return onnxruntime.InferenceSession(path).run(None, {"obs": observations})[0]


def test_a_stored_run_exports_the_same_actions(run_directory):
    expected = np.load(run_directory / "expected.npz")
    actions = compute_exported_actions(run_directory, expected["observations"])
    np.testing.assert_allclose(actions, expected["stored_actions"], atol=1e-5)


def test_a_stored_run_resumes_on_the_same_trajectory(run_directory):
    expected = np.load(run_directory / "expected.npz")
    assert np.abs(expected["resumed_actions"] - expected["stored_actions"]).max() > 1e-2
    assert resume(run_directory, replace(read_run_config(run_directory), steps=400)).steps == 400
    observations = load_checkpoint(checkpoint_path(run_directory, "latest")).observations
    np.testing.assert_allclose(observations, expected["resumed_env_observations"], atol=2e-2)
    actions = compute_exported_actions(run_directory, expected["observations"])
    np.testing.assert_allclose(actions, expected["resumed_actions"], atol=3e-4)
