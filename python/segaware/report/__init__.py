"""Self-contained HTML reports of scores and predictions, for one model or a comparison."""

from segaware.report.subject import Subject
from segaware.report.writer import write_comparison, write_evaluation, write_group_comparison

__all__ = ["Subject", "write_comparison", "write_evaluation", "write_group_comparison"]
