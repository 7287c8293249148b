"""The closed loop of one batch of trials: scripted inputs, the board's tick, the physics and the log."""

import numpy as np
import torch

from waddler.board.controller import Controller
from waddler.board.intents import BODY_POSE
from waddler.board.observation import COMMANDS, LOOK, TWIST
from waddler.board.pickup import PickupClassifier
from waddler.board.settings import CONTROL_HZ
from waddler.board.signals import Output, Sensors
from waddler.board.wire import MOUTH, from_wire, to_wire
from waddler.deploy_check import PolicyBank
from waddler.envs.trial import Recording, Trial
from waddler.evaluate.staging import describe_robots, place_balls, settle_on_ground
from waddler.evaluate.wiring import IoRemapping
from waddler.sim.contact import ContactReader, ContactState
from waddler.sim.simulation import Simulation

_STATE_FIELDS = ("twist", "height", "joint_angles", "foot_forces", "foot_clearances")


class TrialRollout:
    """`trials` must have one batch key, and `simulation` and `bank` one robot for each of them."""

    def __init__(
        self,
        trials: list[Trial],
        simulation: Simulation,
        bank: PolicyBank,
        wiring: IoRemapping | None,
        pickup_classifier: PickupClassifier | None,
    ) -> None:
        self._trials = trials
        self._simulation = simulation
        self._bank = bank
        self._wiring = wiring
        self._hz = bank.config.hz
        self._controller = Controller(
            bank.config, len(trials), bank.networks, driving=True, pickup_classifier=pickup_classifier
        )
        model = simulation.model
        self._contact_reader = (
            ContactReader(simulation) if model.has_impact_sensors or model.has_ball else None
        )

        self._end_ticks = np.array([self._to_tick(trial.seconds) for trial in trials])
        self._num_ticks = int(self._end_ticks.max())
        self._commands, self._pushes = self._expand_scripts()
        self._requests = {self._to_tick(time): name for time, name in trials[0].requests}
        self._rolling_ticks = torch.tensor([self._to_tick(t.rolling[0]) if t.rolling else -1 for t in trials])
        self._rolling_speeds = torch.tensor([float(t.rolling[1]) if t.rolling else 0.0 for t in trials])

        self._can_topple = np.array([t.lying is None and t.falls_past is not None for t in trials])
        self._min_upright = np.cos(np.radians([trial.falls_past or 0 for trial in trials]))
        self._exempt_ticks = np.array([[self._to_tick(time) for time in t.tilt_exempt] for t in trials])
        self._fell = np.zeros(len(trials), bool)
        self._log: dict[str, np.ndarray] = {}

        if trials[0].lying:
            settle_on_ground(simulation, self._controller.fall_detector)
        self._state = simulation.state_reader.advance()

    def run(self) -> Recording:
        for tick in range(min([0, *self._requests]), self._num_ticks):
            live = (tick < self._end_ticks) & ~self._fell
            if not live.any():
                break
            refused = self._send_commands(tick)
            output, actions, inference_failed = self._run_controller(tick)
            self._step_simulation(tick, output, live)
            self._fell |= live & (refused | inference_failed | self._detect_falls(tick, output))
            self._log_tick(max(tick, 0), live & ~self._fell, actions, output)
        return self._build_recording()

    def _to_tick(self, seconds: float) -> int:
        return round(seconds * self._hz)

    def _expand_scripts(self) -> tuple[np.ndarray, torch.Tensor]:
        """The commands as (trials, ticks, 13) and the pushes as (ticks, trials, 2)."""
        commands = np.zeros((len(self._trials), self._num_ticks, COMMANDS), np.float32)
        pushes = np.zeros((self._num_ticks, len(self._trials), 2))
        for index, trial in enumerate(self._trials):
            for time, command in trial.script:
                commands[index, self._to_tick(time) :] = (*command, *[0.0] * (COMMANDS - len(command)))
            if trial.push and self._to_tick(trial.push[0]) < self._num_ticks:
                pushes[self._to_tick(trial.push[0]), index] = trial.push[1:]
        return commands, torch.from_numpy(pushes)

    def _send_commands(self, tick: int) -> np.ndarray:
        """Returns the mask of the robots whose request was refused, so that their skill never ran."""
        intents = self._controller.intents
        command = self._commands[:, tick] if tick >= 0 else np.zeros_like(self._commands[:, 0])
        intents.move(command[:, TWIST])
        intents.head(command[:, LOOK])
        intents.pose(command[:, BODY_POSE], command[:, BODY_POSE].any(1))
        if tick not in self._requests:
            return np.zeros(len(command), bool)
        if self._trials[0].ball and tick == max(self._requests):
            place_balls(self._simulation, self._trials)
        return ~self._controller.do(self._requests[tick])

    def _read_sensors(self) -> Sensors:
        imu, positions, velocities = (values.numpy() for values in self._simulation.read_sensors(self._state))
        if not self._simulation.model.has_mouth:
            return Sensors(imu, positions, velocities)
        return Sensors(
            imu,
            from_wire(positions),
            from_wire(velocities),
            positions[:, MOUTH],
            mouth_velocity=velocities[:, MOUTH],
        )

    def _run_controller(self, tick: int) -> tuple[Output, np.ndarray, np.ndarray]:
        """The controller's output, the raw actions, and the mask of failed inferences."""
        if tick % self._hz == 0:
            self._controller.sample_battery(self._simulation.get_voltage().numpy()[:, 0])
        request = self._controller.observe(self._read_sensors())
        if self._wiring:
            request = request._replace(observations=self._wiring.observations(request.observations))
        actions, failed = self._bank.run(request)
        if self._wiring:
            actions = self._wiring.actions(actions)
        return self._controller.act(actions, failed), actions, failed

    def _step_simulation(self, tick: int, output: Output, live: np.ndarray) -> None:
        simulation = self._simulation
        simulation.gain[:, 0] = torch.from_numpy(output.gains)
        if tick >= 0:
            simulation.push(self._pushes[tick])
        if tick >= 0 and self._trials[0].skates:
            simulation.set_rolling_velocity(self._rolling_ticks == tick, self._rolling_speeds)
        targets = to_wire(output.targets, output.mouth) if simulation.model.has_mouth else output.targets
        simulation.step(torch.from_numpy(targets).float(), live)
        self._state = simulation.state_reader.advance()

    def _detect_falls(self, tick: int, output: Output) -> np.ndarray:
        is_exempt = (self._exempt_ticks[:, 0] <= tick) & (tick < self._exempt_ticks[:, 1])
        is_tilted = self._state.upright.numpy() < self._min_upright
        toppled = (output.limp_fired | is_tilted) & self._can_topple & ~is_exempt
        return toppled | self._simulation.physics.get_diverged_mask().numpy()

    def _log_tick(self, tick: int, live: np.ndarray, actions: np.ndarray, output: Output) -> None:
        values = {name: getattr(self._state, name).numpy() for name in _STATE_FIELDS} | {
            "live": live,
            "joint_speeds": self._state.joint_velocities.numpy(),
            "paused": output.picked_up,
            "mouth_angle": self._state.mouth_angle.numpy()
            if self._simulation.model.has_mouth
            else output.mouth,
            "upright": self._state.upright.numpy(),
            "actions": actions,
            "torques": self._simulation.torque.numpy(),
            "qpos": self._simulation.get_pose().numpy(),
        }
        if self._contact_reader:
            values |= {
                name: value.numpy() for name, value in self._contact_reader.read_state()._asdict().items()
            }
        for name, value in values.items():
            if name not in self._log:
                self._log[name] = np.zeros((len(live), self._num_ticks, *value.shape[1:]), value.dtype)
            self._log[name][:, tick] = value

    def _build_recording(self) -> Recording:
        shape = (len(self._trials), self._num_ticks)
        no_contacts = {name: np.zeros(shape, np.float32) for name in ContactState._fields}
        no_contacts["ball"] = np.zeros((*shape, 6), np.float32)
        log = no_contacts | self._log | {"stick": self._commands}
        if self._hz != CONTROL_HZ:  # Metrics index a recording at CONTROL_HZ, whatever the policy's rate.
            ticks = np.arange(round(self._num_ticks * CONTROL_HZ / self._hz)) * self._hz // CONTROL_HZ
            log = {name: values[:, ticks] for name, values in log.items()}
        model = self._simulation.model
        low, high = model.mj.jnt_range[model.servos].T
        return Recording(
            trials=np.array(self._trials, object),
            robots=np.array(describe_robots(self._simulation, self._trials), object),
            fell=self._fell,
            on_stop=((log["joint_angles"] <= low) | (log["joint_angles"] >= high)).any(2),
            **log,
        )
