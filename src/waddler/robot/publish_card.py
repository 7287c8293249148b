"""The model card of a bundle: its installation steps, and each policy's evaluation."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from waddler.board.layout import LEGACY_LAYOUT
from waddler.board.robotd import Skill
from waddler.board.settings import POLICY_SLOTS
from waddler.deploy_check.verdict import CheckReport

if TYPE_CHECKING:
    from waddler.evaluate import Deployment, Evaluation

PREVIEW_FILE = "media/preview.mp4"


@dataclass(frozen=True)
class CardEntry:
    """One policy of a bundle."""

    name: str
    file_name: str
    deployment: "Deployment"
    check_report: CheckReport
    evaluation: "Evaluation | None" = None

    @property
    def slot(self) -> str:
        return self.deployment.slot

    @property
    def mode(self) -> str:
        return self.deployment.bench.board.policy.mode

    @property
    def skill(self) -> Skill | None:
        """The skill that it is installed as, or None if it is loaded into one of the daemon's slots."""
        if self.slot in POLICY_SLOTS:
            return None
        return next(skill for skill in self.deployment.bench.board.skills if skill.name == self.slot)


def write_card(path: Path, entries: list[CardEntry], repo: str, has_preview: bool) -> None:
    tags = ["microduck", "robotics", "reinforcement-learning", "onnx"]
    # The Hub turns this tag into a bare install line, which would put a skating gait on feet.
    if len(entries) == 1 and not entries[0].skill and entries[0].mode == "walk":
        tags.append(f"microduck-slot:{entries[0].slot}")
    front_matter = ["---", "library_name: microduck", "pipeline_tag: robotics", "tags:"]
    blocks = [
        "\n".join([*front_matter, *(f"- {tag}" for tag in tags), "---"]),
        f"# Microduck {'policy' if len(entries) == 1 else 'policy set'}",
        "Published with Waddler. The figures come from simulation, and not from a real robot.",
    ]
    if has_preview:
        blocks.append(f"[Preview video]({PREVIEW_FILE})")
    blocks += _describe_installation(entries, repo)
    for entry in entries:
        blocks += _describe_policy(entry)
    path.write_text("\n\n".join(blocks) + "\n", "utf-8")


def _describe_installation(entries: list[CardEntry], repo: str) -> list[str]:
    """A loaded slot applies in both modes, so the steps install one mode, and one policy per slot."""
    mode = "walk" if any(entry.mode == "walk" for entry in entries) else "roller"
    selected: dict[str, CardEntry] = {}
    for entry in entries:
        if entry.mode == mode:
            selected.setdefault(entry.slot, entry)
    settings = "`policy.allow_community` to `true`"
    if mode == "roller":
        settings += " and `policy.mode` to `roller`"
    support = "Fit the skates and hold the robot" if mode == "roller" else "Sit the robot down"
    blocks = [
        "## Installation",
        f"On the robot, set {settings}, and save:",
        _format_commands(["sudo robotctl configure"]),
        "If this repository is private, sign the robot in:",
        _format_commands(["sudo robotctl account login"]),
        f"{support}, since a load can move it to its home pose with no policy balancing it. Then:",
        _format_commands([_format_install_command(e, repo, len(entries) > 1) for e in selected.values()]),
        "A loaded slot applies in both modes. Run `sudo robotctl policy reset` before you "
        + ("remove the skates." if mode == "roller" else "fit skates."),
    ]
    for entry in entries:
        if entry.mode != mode:
            blocks.append(
                f"`{entry.file_name}` is for skates. Install it with `waddler flash` in roller mode."
            )
        elif selected[entry.slot] is not entry:
            blocks.append(f"`{entry.file_name}` is an alternative to `{selected[entry.slot].file_name}`.")
        else:
            blocks += _describe_settings(entry, len(entries) > 1)
    return blocks


def _format_commands(commands: list[str]) -> str:
    return "\n".join(["```", *commands, "```"])


def _format_install_command(entry: CardEntry, repo: str, in_set: bool) -> str:
    source = f"{repo}:{entry.file_name}" if in_set else repo
    if not (skill := entry.skill):
        return f"sudo robotctl policy load {entry.slot} {source}"
    words = ["sudo robotctl policy add", entry.name, source]
    if in_set:  # The robot reads only the top level of a manifest, which holds no timing in a set.
        words.append(f"--hold {skill.duration:g} --entry-pose {skill.entry_pose}")
        if skill.unwind_s:
            words.append(f"--unwind {skill.unwind_s:g} --unwind-command {','.join(map(str, skill.unwind))}")
    return " ".join(words)


def _describe_settings(entry: CardEntry, in_set: bool) -> list[str]:
    """The values of the manifest that the install command does not apply."""
    period = entry.deployment.manifest.get("command.period_s")
    board_period = entry.deployment.bench.board.policy.ground_pick_period
    if entry.slot == "ground_pick" and period and period != board_period:
        return [f"For `{entry.name}`, also set `policy.ground_pick_period` to `{period:g}`."]
    keys = []
    if in_set and entry.skill and entry.skill.chain:
        keys.append("`chain = true`")
    if in_set and entry.skill and entry.skill.action_scale is not None:
        keys.append(f"`params.action_scale = {entry.skill.action_scale:g}`")
    return [f"In `robotd.toml`, add {' and '.join(keys)} to the skill `{entry.name}`."] if keys else []


def _describe_policy(entry: CardEntry) -> list[str]:
    from waddler.evaluate.summary import build_spec_table
    from waddler.robot.publish_paths import redact_document

    def format_text(text: str) -> str:
        return _escape_markdown(redact_document(text, entry.deployment.config))

    evaluation, model = entry.evaluation, entry.deployment.model
    assert evaluation
    summary = f"In {evaluation.trials} trials as {entry.slot} on {evaluation.robot}, it {evaluation.verdict}."
    table = ["| Category | Metric | Value | Limit | Passed |", "|---|---|---|---|---|"]
    for row in build_spec_table({entry.name: evaluation}):
        (result,) = row.cells
        assert result
        passed = ("yes" if result.passed else "**no**") if row.limit else ""
        limit = row.limit.replace("<=", "≤").replace(">=", "≥")
        table.append(f"| {row.section} | {format_text(row.label)} | {result.shown} | {limit} | {passed} |")
    blocks = [
        f"## `{entry.name}`",
        format_text(entry.deployment.manifest.get("description") or "No description."),
        format_text(summary),
        "\n".join(table),
    ]
    if model.state_shape or model.layout is not LEGACY_LAYOUT:
        blocks.append("The Arena cannot run it: it takes only feed-forward policies with 61 inputs.")
    return blocks


def _escape_markdown(text: str) -> str:
    """One line of plain text: no markup, link, table cell or HTML survives."""
    markup = r"[\\`*{}\[\]<>#|~&!$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|^[=+-]|(?<=www)\."
    return re.sub(markup, lambda match: f"&#{ord(match[0])};", " ".join(text.split()))
