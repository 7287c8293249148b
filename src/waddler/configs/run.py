"""Everything that defines a training run."""

from dataclasses import dataclass, field, replace
from typing import Annotated

from waddler.board.settings import CONTROL_HZ, TickSettings
from waddler.configs.bounds import Steps, Within
from waddler.configs.commands import CommandRange
from waddler.configs.fine_tune import FineTuneConfig
from waddler.configs.learner import NetworkConfig, PpoConfig
from waddler.configs.manifest import ManifestConfig
from waddler.configs.robot import TRAINING, DomainRandomizationConfig, RobotConfig, StartSpread
from waddler.configs.table import TaskTable
from waddler.configs.walk import WalkConfig


@dataclass(frozen=True)
class Config:
    """Train a policy until it meets its task's spec or the budget ends."""

    task: str = "walk"
    """The task to train. On the command line it comes first, and may be a Python file."""
    seed: Annotated[int, Within(0, 2**32 - 1)] = 0
    """Seeds the networks, the environments and the trials."""
    init_from: str = ""
    """A policy to start from: RUN, RUN:latest, a checkpoint, a shipped policy or an ONNX file."""
    threads: Annotated[int, Within(0, 1024)] = 0
    """CPU threads, which the workers on one machine share. 0 uses all that are available."""
    device: str = "auto"
    """Where to train: auto, cpu, cuda or cuda:N. For tests, warp-cpu runs the GPU's physics on the CPU."""
    minutes: Annotated[float, Within(0, 10**6)] = 30.0
    """Time budget, which restarts on a resume. 0 means none."""
    steps: Steps = 0
    """Budget of environment steps, counted from the start of the run. 0 means none."""
    stop: bool = True
    """End the run once the policy meets the spec."""
    eval_interval_steps: Annotated[int, Within(1, 10**12)] = 750_000
    """Environment steps between trials of the exported file."""
    save_interval_s: Annotated[float, Within(0, 10**6)] = 30.0
    """Seconds between checkpoints."""
    control_hz: Annotated[int, Within(10, 500)] = CONTROL_HZ
    """Control rate, Hz. A file for another rate than the board's is refused by `check` and `flash`."""
    decimation: Annotated[int, Within(1, 40)] = 2
    """Physics steps per tick in training. Trials take steps of 5 ms."""
    coarse_steps: Steps = 2_000_000
    """Environment steps at the start that take a single physics step, whatever `decimation` is."""
    robot: RobotConfig = field(default_factory=RobotConfig)
    randomization: DomainRandomizationConfig = TRAINING
    start: StartSpread = field(default_factory=StartSpread)
    board: TickSettings = field(default_factory=TickSettings)
    walk: WalkConfig = field(default_factory=WalkConfig)
    commands: CommandRange = field(default_factory=CommandRange)
    rewards: TaskTable = field(default_factory=TaskTable)
    env: TaskTable = field(default_factory=TaskTable)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    ppo: PpoConfig = field(default_factory=PpoConfig)
    fine_tune: FineTuneConfig = field(default_factory=FineTuneConfig)
    manifest: ManifestConfig = field(default_factory=ManifestConfig)
    defaults_task: str = field(default="walk", compare=False, repr=False, metadata={"is_key": False})
    """The task whose defaults the other fields started from.

    Where it is not `task`, as in `Config(task="ground_pick")`, training takes the defaults of `task` and
    keeps the values that differ from those of this one.
    """

    @property
    def wrapper_sections(self) -> tuple[str, ...]:
        """The sections that the exported wrapper reads."""
        return {"walk": ("walk",), "direct": ("walk",), "none": ()}.get(self.network.wrapper, ("commands",))

    @property
    def tick(self) -> TickSettings:
        """The board's settings for this policy, with the action scale of its slot."""
        return replace(self.board, action_scale=self.manifest.action_scale or self.board.action_scale)
