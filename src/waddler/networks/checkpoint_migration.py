"""Conversion of checkpoint formats 1 and 2 to format 3. Format 1 is format 2 without a resume state.

The config inside a checkpoint and the environment snapshots have migrations of their own.
"""

from typing import Any

_MODULE_NAMES = {
    "normaliser": "normalizer",
    "memory": "encoder",
    "rising": "recovery",
    "expert": "policy",
    "centre": "return_mean",
    "spread": "return_std",
}
_TRAINING_STATE_NAMES = {
    "guesser": "state_estimator",
    "actor_optimiser": "actor_optimizer",
    "critic_optimiser": "critic_optimizer",
}
_SOAP_STATE_NAMES = {
    "momentum": "exp_avg",
    "square": "exp_avg_sq",
    "left": "left_basis",
    "right": "right_basis",
    "left_outer": "left_covariance",
    "right_outer": "right_covariance",
}


def migrate_checkpoint(stored: dict[str, Any]) -> dict[str, Any]:
    """These formats store no wrappers: theirs are version 1 with the parameters that `config` gives."""
    resume_state = stored.get("moment")
    return {
        "format": 3,
        "config": stored["config"],
        "steps": stored["steps"],
        "wrappers": {},
        "policy": _migrate_module(stored["policy"]),
        "training_state": _migrate_training_state(stored["learner"]),
        "observations": stored["observations"],
        "resume_state": _migrate_resume_state(resume_state, stored["config"]) if resume_state else {},
        "input_hashes": {},
    }


def _migrate_module(state_dict: dict[str, Any]) -> dict[str, Any]:
    return {
        ".".join(_MODULE_NAMES.get(part, part) for part in key.split(".")): tensor
        for key, tensor in state_dict.items()
    }


def _migrate_optimizer(state_dict: dict[str, Any]) -> dict[str, Any]:
    states = {
        index: {_SOAP_STATE_NAMES.get(name, name): value for name, value in state.items()}
        for index, state in state_dict["state"].items()
    }
    return state_dict | {"state": states}


def _migrate_training_state(stored: dict[str, Any]) -> dict[str, Any]:
    migrated = {}
    for name, state_dict in stored.items():
        migrate = _migrate_optimizer if name.endswith("_optimiser") else _migrate_module
        migrated[_TRAINING_STATE_NAMES.get(name, name)] = migrate(state_dict)
    return migrated


def _migrate_resume_state(stored: dict[str, Any], config: str) -> dict[str, Any]:
    ranks = [stored, *stored.get("others", ())] if "env" in stored else []
    evaluator = stored["judge"]
    best = evaluator["kept"] and {
        "checkpoint": migrate_checkpoint(evaluator["kept"]["checkpoint"] | {"config": config}),
        "evaluation": evaluator["kept"]["evaluation"],
        "confirmed": evaluator["kept"]["confirmed"],
        "total_violation": evaluator["kept"]["shortfall"],
        "graph_sha256": "",
    }
    return {
        "runner": {
            "critic_warmup_end": stored["actor_waits_until"],
            "ranks": [
                {"env": rank["env"], "recurrent_state": rank["memory"], "rng_state": rank["random"]}
                for rank in ranks
            ],
        },
        "evaluator": {"next_eval_step": evaluator["due"], "last_eval_step": evaluator["last"], "best": best},
        "seconds": stored["seconds"],
    }
