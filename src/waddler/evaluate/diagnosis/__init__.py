"""Diagnosis of a failing gait: which convention it was trained under, and the file that corrects for it."""

from waddler.evaluate.diagnosis.corrected_file import write_corrected_policy
from waddler.evaluate.diagnosis.search import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose", "write_corrected_policy"]
