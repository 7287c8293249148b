"""Other people's robotd clients, unchanged, against the simulated robotd."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
from onnx_fixtures import linear
from robot_fixtures import report_missing, simulated_robotd, wait_until

QUACKD = """
import asyncio, sys
from quackd.transport.base import Intent
from quackd_microduck.transports.jsonrpc_unix import JsonRpcUnixTransport

async def main():
    body = JsonRpcUnixTransport("unix://" + sys.argv[1])
    await body.connect()
    for _ in range(30):
        ack = await body.send_intent(Intent.move(vx=0.2))
        assert ack.accepted, ack
        await asyncio.sleep(0.1)
    await body.stop()
    await body.close()

asyncio.run(main())
"""


def run_peer(home, program, *arguments):
    directory = Path(__file__).parents[2] / ".venv-peers"
    if not (directory / "installed").exists():
        report_missing("the third-party clients' environment")
    environment = {"PATH": os.environ["PATH"], "HOME": str(home)}
    command = [directory / "bin" / program, *arguments]
    result = subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_microduck_cli_walks_the_robot_and_loads_a_policy(tmp_path):
    file = str(linear(tmp_path / "still.onnx", np.zeros((61, 14))))
    with simulated_robotd() as sim:

        def run_cli(*arguments):
            return run_peer(tmp_path, "microduck", *arguments, "--socket", sim.socket, "--json")

        run_cli("duck", "move", "--vx", "0.2", "--duration", "3", "--apply")
        assert sim.body.telemetry.trunk[0] > 0.2 and sim.body.upright
        assert "still.onnx" not in json.dumps(json.loads(run_cli("policy", "list")))
        run_cli("policy", "load", "ground_pick", file, "--apply")
        wait_until(lambda: sim.daemon.slots.loaded_paths.get("ground_pick") == file)


def test_quackd_walks_and_stops_the_robot(tmp_path):
    with simulated_robotd() as sim:
        run_peer(tmp_path, "python", "-c", QUACKD, sim.socket)
        assert sim.body.telemetry.trunk[0] > 0.2 and sim.body.upright
        assert not sim.daemon.loop.controller.intents.requested_command.any()
