"""The client of RemoteIo, the protocol between `robotd --sim` and a simulator."""

import socket

import numpy as np

from waddler.board.arrays import Array
from waddler.board.reading import is_number
from waddler.board.tick import ImuMedian
from waddler.board.wire import SERVOS
from waddler.deploy_check import LinkError, Sample
from waddler.robot.links.hardware import Telemetry
from waddler.robot.links.json_lines import Json, JsonLinesSocket, ProtocolError, parse_vector, sanitize_text

PROTOCOL_VERSION = 1
_NOMINAL_TRUNK_HEIGHT = 0.125
"""The trunk height, m, that counts as 1 in `Sample.height`."""
_MOVING_JOINT_SPEED = 0.2
"""Above this joint speed, rad/s, the IMU reading must change. A noise-free IMU may repeat at rest."""


class RemoteLink:
    """A `Link` to a RemoteIo server. After a failure, the next call reconnects."""

    def __init__(self, host: str, port: int, timeout: float = 0.2) -> None:
        self.host = host
        self.port = port
        self.timeout = timeout
        self.telemetry = Telemetry()
        self._connection: JsonLinesSocket | None = None
        # robotd omits the median filter over RemoteIo, but policies are trained for the robot, which has one.
        self._median = ImuMedian(np.zeros(1))
        self._previous_imu = np.zeros(6)
        self._previous_positions = np.zeros(SERVOS)

    def read(self) -> Sample:
        reply = self._request({"op": "read"})
        telemetry = self.telemetry
        try:
            imu_fields = reply["imu"] if isinstance(reply.get("imu"), dict) else {}
            positions = parse_vector(reply.get("positions"), SERVOS, "positions")
            velocities = parse_vector(reply.get("velocities"), SERVOS, "velocities")
            imu = np.concatenate([parse_vector(imu_fields.get(key), 3, key) for key in ("gyro", "gravity")])
            telemetry.quat = parse_vector(imu_fields.get("quat"), 4, "quat")
            telemetry.trunk = parse_vector(reply["trunk"], 3, "trunk") if "trunk" in reply else None
        except ProtocolError as error:
            raise self._disconnect(error) from error
        telemetry.sim_time = reply["sim_time"] if is_number(reply.get("sim_time")) else None
        if (imu != self._previous_imu).any():
            telemetry.imu_repeat_count = 0
        elif (positions != self._previous_positions).any() and np.abs(velocities).max() > _MOVING_JOINT_SPEED:
            telemetry.imu_repeat_count += 1
        self._previous_imu = imu
        self._previous_positions = positions
        height = 1.0 if telemetry.trunk is None else telemetry.trunk[2] / _NOMINAL_TRUNK_HEIGHT
        return Sample(positions, velocities, self._median(imu[None])[0], True, height)

    def write(self, targets: Array) -> None:
        self._request({"op": "write", "targets": np.asarray(targets).tolist()})

    def gain(self, kp: int) -> None:
        self._request({"op": "gain", "kp": int(kp)})

    def torque(self, on: bool) -> None:
        self._request({"op": "torque", "on": bool(on)})

    def slow(self) -> float:
        reply = self._request({"op": "slow"})
        try:
            self.telemetry.temps_c = parse_vector(reply.get("temps_c"), SERVOS, "temps_c")
            return float(parse_vector([reply.get("volts")], 1, "volts")[0])
        except ProtocolError as error:
            raise self._disconnect(error) from error

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _request(self, request: Json) -> Json:
        try:
            reply = self._exchange(self._connection or self._connect(), request)
        except (OSError, UnicodeError, LinkError) as error:
            raise self._disconnect(error) from error
        if "error" in reply:
            raise LinkError(f"the body refused {request['op']}: {sanitize_text(reply['error'])}")
        return reply

    def _connect(self) -> JsonLinesSocket:
        stream = socket.create_connection((self.host, self.port), self.timeout)
        self._connection = JsonLinesSocket(stream, self.timeout)
        reply = self._exchange(
            self._connection, {"op": "hello", "protocol": PROTOCOL_VERSION, "joints": SERVOS}
        )
        if reply.get("protocol") != PROTOCOL_VERSION:
            raise LinkError(f"expected RemoteIo protocol {PROTOCOL_VERSION}, got {sanitize_text(reply)}")
        return self._connection

    def _exchange(self, connection: JsonLinesSocket, request: Json) -> Json:
        connection.send(request)
        if (reply := connection.receive(self.timeout)) is None:
            raise LinkError(f"no response in {1000 * self.timeout:.0f} ms")
        return reply

    def _disconnect(self, error: Exception) -> LinkError:
        """Replies carry no id, so after an error a late reply would be matched to the wrong request."""
        self.close()
        return LinkError(f"the body at {self.host}:{self.port}: {getattr(error, 'strerror', None) or error}")
