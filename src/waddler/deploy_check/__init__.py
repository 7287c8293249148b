"""Load, run and check an ONNX policy as the board would. Needs only numpy and ONNX Runtime."""

from waddler.deploy_check.bank import PolicyBank
from waddler.deploy_check.contract import Model, PolicyRefused, validate
from waddler.deploy_check.findings import Finding
from waddler.deploy_check.link import BenchLink, Link, LinkError, Sample
from waddler.deploy_check.loop import Frame, Loop, LoopReport
from waddler.deploy_check.network import InferenceFailed, Network, load
from waddler.deploy_check.pickup_classifier import load_pickup_classifier
from waddler.deploy_check.rehearsal import Recorder, Step, read_trace, rehearse, write_trace
from waddler.deploy_check.verdict import CheckReport, check

__all__ = [
    "BenchLink",
    "CheckReport",
    "Finding",
    "Frame",
    "InferenceFailed",
    "Link",
    "LinkError",
    "Loop",
    "LoopReport",
    "Model",
    "Network",
    "PolicyBank",
    "PolicyRefused",
    "Recorder",
    "Sample",
    "Step",
    "check",
    "load",
    "load_pickup_classifier",
    "read_trace",
    "rehearse",
    "validate",
    "write_trace",
]
