"""Closed-loop trials of an ONNX file."""

from waddler.evaluate.deployment import Deployment, evaluate
from waddler.evaluate.diagnosis import Diagnosis, diagnose
from waddler.evaluate.margins import Margin, measure_margins
from waddler.evaluate.page import write_page
from waddler.evaluate.report import Report, build_report, examine
from waddler.evaluate.runner import Bench, run_trials
from waddler.evaluate.unfiltered import unfiltered_errors
from waddler.evaluate.verdict import Evaluation, Row

__all__ = [
    "Bench",
    "Deployment",
    "Diagnosis",
    "Evaluation",
    "Margin",
    "Report",
    "Row",
    "build_report",
    "diagnose",
    "evaluate",
    "examine",
    "measure_margins",
    "run_trials",
    "unfiltered_errors",
    "write_page",
]
