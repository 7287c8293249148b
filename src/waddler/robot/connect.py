"""From a `Target` to a `Robot`. Connecting does not move the robot."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from waddler.configs import RobotConfig
from waddler.deploy_check import LinkError, PolicyBank
from waddler.errors import UsageError
from waddler.robot.client import Robot, RobotdClient
from waddler.robot.links.hardware import HardwareLink
from waddler.robot.links.local import LocalRobot
from waddler.robot.links.remote_io import RemoteLink
from waddler.robot.links.ssh import Shell, open_tunnel
from waddler.robot.settings import RobotSettings
from waddler.robot.target import Target


class Connection(NamedTuple):
    robot: Robot
    shell: Shell
    """On the machine that holds the policy files."""


@contextlib.contextmanager
def connect_robotd(target: Target) -> Iterator[Connection]:
    if not target.has_robotd:
        raise UsageError(f"a {target.kind} target has no robotd. Use --to ssh:USER@HOST or robotd:SOCKET.")
    with contextlib.ExitStack() as stack:
        if target.kind == "ssh":
            socket_path, shell = stack.enter_context(open_tunnel(target.host, target.path))
            name = f"{target.host}:{target.path}"
        else:
            socket_path, shell = Path(target.path), Shell()
            name = target.path
        client = stack.enter_context(contextlib.closing(RobotdClient(socket_path, name=name)))
        try:
            client.hello()
        except LinkError as error:
            raise LinkError(
                f"{error}. Check that robotd is running, and that you are in the group `robot`."
            ) from error
        yield Connection(client, shell)


@contextlib.contextmanager
def run_local_loop(
    target: Target,
    bank: PolicyBank,
    settings: RobotSettings,
    robot_config: RobotConfig | None = None,
    pickup_model: Path | None = None,
) -> Iterator[Connection]:
    """Run Waddler's control loop on a target without robotd. `robot_config` describes the robot of `sim`.

    On exit, the servos keep their torque and their last goal.
    """
    with contextlib.ExitStack() as stack:
        body: HardwareLink
        if target.kind == "bus":
            from waddler.robot.links.bus import BusLink

            bus = BusLink(target.path, settings.board, impact_guard=settings.impact_guard)
            body = stack.enter_context(contextlib.closing(bus))
        elif target.kind == "body":
            body = stack.enter_context(contextlib.closing(RemoteLink(target.host, target.port)))
            try:
                body.read()
            except LinkError as error:
                raise LinkError(f"{error}. Start one with `waddler body`.") from error
        else:
            with require_simulation("--to sim"):
                from waddler.robot.duck import SimDuck

            body = SimDuck(robot_config, powered=True, skates=bank.config.policy.on_skates)
        robot = LocalRobot(bank, body, driving=target.kind == "sim", pickup_model=pickup_model)
        stack.enter_context(robot.daemon.running())
        yield Connection(robot, Shell())


@contextlib.contextmanager
def require_simulation(feature: str, alternative: str = "") -> Iterator[None]:
    """Wraps an import that fails in the minimal install, which has neither torch nor MuJoCo."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{feature} needs {error.name}, which is not installed. "
            f"Use a full install of Waddler{alternative}."
        ) from error
