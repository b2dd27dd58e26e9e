"""The HTML report, and the figure of the demo command."""

from scalable_isomap.report.writing import write_report

__all__ = ["write_report"]
