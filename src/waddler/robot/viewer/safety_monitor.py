"""Runs the safety trials of the files in play, in a child process, so that the simulation keeps real time."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import IO, NamedTuple

from waddler.errors import WaddlerError
from waddler.evaluate import Deployment
from waddler.robot.viewer.policy_set import PENDING, LoadedPolicy, PolicySet, Verdict

_WORKER_CODE = f"from {__name__} import run_worker; run_worker()"


class _Job(NamedTuple):
    policy_set: PolicySet
    slot: str
    sha256: str
    process: "subprocess.Popen[bytes]"
    output: IO[bytes]

    def find_policy(self) -> LoadedPolicy | None:
        """Return the policy that awaits this result, or None if its file has been replaced."""
        policy = self.policy_set.policies.get(self.slot)
        return policy if policy and policy.model.sha256 == self.sha256 and policy.verdict is PENDING else None


class SafetyMonitor:
    """Replaces each pending verdict by that of the trials, one file at a time."""

    def __init__(self, policy_sets: Sequence[PolicySet]) -> None:
        self._policy_sets = policy_sets
        self._job: _Job | None = None

    def poll(self) -> LoadedPolicy | None:
        """Start or collect a job without blocking. Return the policy whose verdict has just arrived."""
        if self._job is None:
            self._job = self._start_next_job()
            return None
        policy = self._job.find_policy()
        if policy and self._job.process.poll() is None:
            return None
        if policy:
            policy.verdict = _read_verdict(self._job)
        self.close()
        return policy

    def close(self) -> None:
        """End the current job, if there is one."""
        if self._job:
            self._job.process.kill()
            self._job.process.wait()
            self._job.output.close()
            self._job = None

    def _start_next_job(self) -> _Job | None:
        for policy_set in self._policy_sets:
            for slot, policy in policy_set.policies.items():
                if policy.verdict is PENDING and not policy_set.error_message:
                    return _start_job(policy_set, slot)
        return None


def _start_job(policy_set: PolicySet, slot: str) -> _Job:
    model = policy_set.policies[slot].model
    board = policy_set.deployment.bench.board
    arguments = {
        "policy": model.path,
        "slot": slot,
        "robot": policy_set.deployment.bench.robot,
        "board": board,
        "mode": board.policy.mode,
        "neighbors": {name: policy.model.path for name, policy in policy_set.policies.items()},
        "threads": 1,
    }
    output = tempfile.TemporaryFile()  # noqa: SIM115 - `SafetyMonitor.close` closes it.
    with tempfile.TemporaryFile() as job_input:
        pickle.dump(arguments, job_input)
        job_input.seek(0)
        command = [sys.executable, "-P", "-c", _WORKER_CODE]
        process = subprocess.Popen(command, stdin=job_input, stdout=output, stderr=subprocess.DEVNULL)
    return _Job(policy_set, slot, model.sha256, process, output)


def _read_verdict(job: _Job) -> Verdict:
    job.output.seek(0)
    try:
        result = json.loads(job.output.read().splitlines()[-1])
    except (ValueError, IndexError):
        result = {"error": f"exit status {job.process.returncode}"}
    if "error" in result:
        return Verdict(None, f"its safety trials could not run ({result['error']})")
    if result["sha256"] != job.sha256:
        return PENDING
    if result["unsafe_rows"]:
        return Verdict(False, f"NOT SAFE as {job.slot}: {'; '.join(result['unsafe_rows'])}")
    return Verdict(True, f"safe as {job.slot}")


def run_worker() -> None:
    """Read the arguments of `Deployment.resolve` from standard input, and print the result as JSON."""
    if hasattr(os, "nice"):
        os.nice(5)
    try:
        deployment = Deployment.resolve(**pickle.load(sys.stdin.buffer))
        evaluation = replace(deployment, task="").evaluate(thorough=False)
    except WaddlerError as error:
        print(json.dumps({"error": " ".join(str(error).split())}))
        return
    unsafe_rows = [row.label for row in evaluation.missed if row.verdict == "safe"]
    print(json.dumps({"sha256": evaluation.sha256, "unsafe_rows": unsafe_rows}))
