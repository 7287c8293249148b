"""The RemoteIo server: a simulated robot for `robotd --sim` or `waddler drive --to body:`."""

from typing import TYPE_CHECKING

import numpy as np

from waddler.board.wire import SERVOS
from waddler.robot.emulation.server import Server
from waddler.robot.links.json_lines import (
    Json,
    JsonLinesSocket,
    LineTooLongError,
    ProtocolError,
    parse_vector,
)
from waddler.robot.links.remote_io import PROTOCOL_VERSION

if TYPE_CHECKING:
    from waddler.robot.duck import SimDuck

DEFAULT_PORT = 7801
LOOPBACK = "127.0.0.1"


def serve_body(body: "SimDuck", port: int = DEFAULT_PORT, host: str = LOOPBACK) -> Server:
    """Port 0 selects a free port, which the server's `address` then holds."""

    def handle_client(client: JsonLinesSocket) -> None:
        while True:
            try:
                reply = _handle_request(body, client.receive() or {})
            except ProtocolError as error:
                reply = {"error": str(error)}
            except LineTooLongError as error:
                return client.send({"error": str(error)})
            client.send(reply)

    return Server((host, port), handle_client)


def _handle_request(body: "SimDuck", request: Json) -> Json:
    match request:
        case {"op": "hello"}:
            if (request.get("protocol"), request.get("joints")) != (PROTOCOL_VERSION, SERVOS):
                raise ProtocolError(f"expected protocol {PROTOCOL_VERSION} and {SERVOS} joints")
            return {"protocol": PROTOCOL_VERSION}
        case {"op": "read"}:
            return _read_sensors(body)
        case {"op": "slow"}:
            return {"volts": body.slow(), "temps_c": np.asarray(body.telemetry.temps_c).tolist()}
        case {"op": "write"}:
            body.write(parse_vector(request.get("targets"), SERVOS, "targets").clip(-np.pi, np.pi))
        case {"op": "gain", "kp": kp} if type(kp) is int and 0 <= kp < 2**16:
            body.gain(kp)
        case {"op": "torque", "on": bool(on)}:
            body.torque(on)
        case _:
            raise ProtocolError(
                "unknown op or invalid arguments; the ops are hello, read, write, gain, torque and slow"
            )
    return {}


def _read_sensors(body: "SimDuck") -> Json:
    with body.lock:
        sample = body.read()
        telemetry = body.telemetry
        imu = body.raw_imu.tolist()
        trunk = np.asarray(telemetry.trunk).tolist()
        return {
            "positions": sample.positions.tolist(),
            "velocities": sample.velocities.tolist(),
            "currents_ma": np.asarray(telemetry.currents_ma).tolist(),
            "imu": {"gyro": imu[:3], "gravity": imu[3:], "quat": np.asarray(telemetry.quat).tolist()},
            "trunk": trunk,
            "trunk_z": trunk[2],
            "sim_time": telemetry.sim_time,
        }
