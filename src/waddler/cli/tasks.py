"""List the built-in tasks and the shipped policies."""

import json
from collections.abc import Sequence
from typing import Any

from rich.table import Column, Table

from waddler.board.manifest import find_manifest
from waddler.cli import tables
from waddler.cli.parser import Parser
from waddler.policies import shipped


def main(argv: Sequence[str]) -> int:
    parser = Parser("tasks", __doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args(argv)

    from waddler.envs.tasks import TASKS, config_for, get_gymnasium_id

    policies = [_policy(name) for name in shipped()]
    tasks: list[dict[str, Any]] = [
        {
            "name": name,
            "description": config_for(name).manifest.description,
            "gymnasium": get_gymnasium_id(name),
            "policies": [policy for policy in policies if policy["task"] == name],
        }
        for name, entry in TASKS.items()
        if not entry.source
    ]
    if args.json:
        print(json.dumps({"ok": True, "tasks": tasks}))
        return 0
    headings = (
        Column("Task", no_wrap=True),
        "What it does",
        Column("Gymnasium", no_wrap=True),
        "Shipped policy",
    )
    table = Table(*headings, box=None, pad_edge=False)
    for task in tasks:
        ships = "\n".join(f"{policy['name']}{_VERDICTS[policy['meets_spec']]}" for policy in task["policies"])
        table.add_row(task["name"], task["description"], task["gymnasium"], ships or "none")
    tables.console().print(
        table, "", "Train one with `waddler train TASK`, or your own with `waddler train FILE.py`.", sep="\n"
    )
    return 0


_VERDICTS = {True: " (meets the spec)", False: " (misses the spec)", None: ""}


def _policy(name: str) -> dict[str, Any]:
    manifest = find_manifest(shipped()[name])
    task, passed = (manifest and manifest.get(key) for key in ("training.task_id", "eval.meets_spec"))
    return {"name": name, "task": task, "meets_spec": passed}
