"""Write a Hub bundle for one policy, or for a set. Nothing leaves this computer without --upload."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from waddler.cli.parser import Parser
from waddler.cli.robot_flags import add_robot_flags, read_robot_flags
from waddler.errors import escape_control_characters
from waddler.robot.publish import PLACEHOLDER_REPO, bundle, upload


def parse(argv: Sequence[str]) -> Namespace:
    parser = Parser("publish", __doc__)
    add = parser.add_argument
    add(
        "policies",
        nargs="*",
        metavar="POLICY",
        help="a file, a run or a shipped policy (default: the whole set)",
    )
    add("--out", type=Path, default=Path("bundle"), metavar="DIR", help="a new directory (default: bundle)")
    add("--repo", metavar=PLACEHOLDER_REPO, help="the Hub repository that the README names")
    add("--upload", action="store_true", help="also send it to --repo, replacing the ONNX files there")
    add("--public", action="store_true", help="make a new repository public (default: private)")
    add("--no-video", action="store_true", help="leave out the preview, which needs OpenGL")
    add("--json", action="store_true", help="print one JSON object")
    add_robot_flags(parser)
    args = parser.parse_args(argv)
    if (args.upload and not args.repo) or (args.public and not args.upload):
        parser.error("--upload needs --repo, and --public needs --upload")
    return args


def main(argv: Sequence[str]) -> int:
    args = parse(argv)
    bundle(
        args.policies,
        args.out,
        repo=args.repo or PLACEHOLDER_REPO,
        video=not args.no_video,
        robot=read_robot_flags(args),
        log=lambda step: print(f"{step} ...", file=sys.stderr),
    )
    url = upload(args.out, args.repo, args.public) if args.upload else None
    if args.json:
        print(json.dumps({"ok": True, "folder": str(args.out), "uploaded": url}))
    else:
        ending = f" and uploaded it to {url}" if url else ". Nothing was uploaded."
        print(escape_control_characters(f"Wrote {args.out}{ending}"))
    return 0
