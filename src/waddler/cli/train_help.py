"""The short form of `waddler train --help`, with the flags that most runs use."""

import textwrap

from waddler.configs import Config
from waddler.configs.document import flattened
from waddler.configs.presets import PRESETS
from waddler.errors import escape_control_characters

_FLAG_GROUPS = {
    "run": (
        ("--out DIR", "a new run directory, by default under runs/"),
        ("--resume RUN", "continue a run exactly where it stopped"),
        ("--init-from POLICY", "start from a run, checkpoint or ONNX file"),
        ("--minutes X", "time budget; 0 means none"),
        ("--steps N", "budget of environment steps; 0 means none"),
        ("--no-stop", "continue after the policy meets its spec"),
        ("--seed N", "seed of the networks and environments"),
        ("--seeds N [N ...]", "one run for each seed, in OUT/seed-N"),
        ("--threads N", "CPU threads; 0 uses all"),
        ("--device NAME", "auto, cpu, cuda or cuda:N"),
    ),
    "config sources, each overriding those before it": (
        ("--preset NAME", ", ".join(PRESETS)),
        ("--config F.toml", "any of the keys, such as a run's config.toml"),
        ("--robot-profile F.toml", "your robot, as a [robot] table"),
        ("--robotd-config F.toml", "the board's settings and control rate"),
        ("--model F.xml", "another MJCF scene"),
    ),
    "learning (one value of a pair X [X] holds it constant)": (
        ("--ppo.num-envs N", "parallel environments; 0 derives it"),
        ("--ppo.num-steps-per-env N [N]", "rollout length"),
        ("--ppo.learning-rate X", "the actor's initial rate"),
        ("--ppo.gamma X [X]", "discount"),
        ("--ppo.entropy-coef X [X]", "entropy bonus"),
        ("--network.actor N [N ...]", "hidden layer widths"),
        ("--network.memory NAME", "none, history or lstm"),
    ),
}


def format_short_help(config: Config) -> str:
    """With the values of `config` as the defaults."""
    values = flattened(config)
    lines = ["usage: waddler train [TASK | FILE.py] [--FLAG VALUE ...]", "", str(Config.__doc__)]
    lines.append(f"The defaults shown are those of {config.task}. `waddler tasks` lists the tasks.")
    for title, flags in _FLAG_GROUPS.items():
        lines += ["", f"{title}:"]
        for usage, description in flags:
            value = values.get(usage.split()[0].removeprefix("--").replace("-", "_"), "")
            default = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
            text = f"{description} ({default})" if default else description
            lines += textwrap.wrap(text, 80, initial_indent=f"  {usage:31}", subsequent_indent=" " * 33)
    lines += ["", f"Every config key is a flag too. `waddler train {config.task} --help-all` lists them,"]
    lines.append("with the reward weights, the robot, the domain randomization and the manifest.")
    return "\n".join(escape_control_characters(line, keep_newlines=False) for line in lines)
