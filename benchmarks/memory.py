"""Compare walks on robots that none of them trained for: memory.py POLICY..."""

import sys
from dataclasses import replace

import torch

from waddler.configs import VARIED, RobotConfig
from waddler.envs import metrics
from waddler.envs.tasks.specs.walk import SINGLE_AXES, make_constant_command_trial
from waddler.evaluate import Bench, run_trials

CASES = {
    "100 g on the head": (RobotConfig(head_payload=0.1), VARIED),
    "45 ms of delay": (RobotConfig(), replace(VARIED, delay=(0.045, 0.045))),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for policy in sys.argv[1:]:
        for case, (robot, variation) in CASES.items():
            trials = [make_constant_command_trial("track", variation, twist) for twist in SINGLE_AXES * 3]
            recording = run_trials(policy, trials, Bench(robot, threads=1), seed=0)
            error = metrics.compute_speed_errors(recording.where(~recording.fell)).mean()
            print(
                f"{policy}, {case}: {recording.fell.sum()} of {len(trials)} fell; {error:.3f} m/s speed error"
            )
