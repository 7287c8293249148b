"""Write a run's checkpoint as one ONNX file, after checking that the file matches the network."""

from argparse import Namespace
from collections.abc import Sequence

from waddler.cli.parser import Parser
from waddler.errors import escape_control_characters


def parse(argv: Sequence[str]) -> Namespace:
    parser = Parser("export", __doc__)
    parser.add_argument("run", metavar="RUN", help="a directory that `waddler train` wrote")
    parser.add_argument("--checkpoint", default="best", metavar="best|latest|PATH", help="default: best")
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument("--out", metavar="F.onnx", help="default: in the run directory")
    destination.add_argument(
        "--bundle", metavar="DIR", help="with its manifest, config and compact checkpoint"
    )
    return parser.parse_args(argv)


def main(argv: Sequence[str]) -> int:
    args = parse(argv)

    from waddler.export import export, export_bundle

    if args.bundle is None:
        path, difference = export(args.run, args.checkpoint, args.out)
        message = f"Wrote {path}. Its actions are within {difference:.1g} of the network's."
    else:
        has_evaluation = export_bundle(args.run, args.bundle, args.checkpoint)
        message = f"Wrote the policy, its manifest, its config and its checkpoint to {args.bundle}."
        if not has_evaluation:
            message += " The run has no evaluation of this exact file: run `waddler eval` on the bundle."
    print(escape_control_characters(message, keep_newlines=False))
    return 0
