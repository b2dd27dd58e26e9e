"""The data that `assess` returns."""

from dataclasses import dataclass, field
from typing import Any, Literal

type Level = Literal["trusted", "caution", "unreliable"]

#: The sentence for each level, from the most severe to the least.
HEADLINES: dict[Level, str] = {
    "unreliable": "Do not rely on this embedding as it is.",
    "caution": "Read this embedding with care.",
    "trusted": "This embedding can be trusted.",
}


@dataclass(frozen=True)
class Finding:
    """One conclusion of an `Assessment`.

    Attributes
    ----------
    level : {"trusted", "caution", "unreliable"}
        Its severity. A finding of level "trusted" is information.
    title : str
        The conclusion, as a sentence.
    detail : str
        The evidence for it.
    advice : str
        What to try. It may be empty.
    parameters : dict
        The parameters that `advice` sets, if it gives their values. ``method`` has its value on
        the command line.
    """

    level: Level
    title: str
    detail: str
    advice: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class AxisAssessment:
    """The measurements of one coordinate of an embedding.

    Attributes
    ----------
    dependence : float
        R² of the axis as any smooth function of the earlier axes. Near 1, it adds nothing.
    rank_fraction : float
        The fraction of neighborhoods in which it raises the rank of the earlier axes' Jacobian.
    distortion : float
        The mean relative deviation of its gradient's length from the median. It is 0 if the axis
        has one scale everywhere.
    linearity : float
        R² of the axis as a linear function of the manifold's true coordinates. NaN unless the
        manifold is flat.
    """

    dependence: float
    rank_fraction: float
    distortion: float
    linearity: float


@dataclass(frozen=True)
class Assessment:
    """The result of `assess`. ``str(result)`` gives its headline and its problems.

    Attributes
    ----------
    level : {"trusted", "caution", "unreliable"}
        The level of the most severe finding.
    findings : tuple of Finding
        The most severe first.
    axes : tuple of AxisAssessment
        One for each coordinate. It is empty for k-manifolds, and for a few rows.
    min_r2 : float
        The estimated R² of the worst true coordinate, as a linear function of the embedding. NaN
        unless the manifold is flat.
    """

    level: Level
    findings: tuple[Finding, ...]
    axes: tuple[AxisAssessment, ...]
    min_r2: float

    @property
    def headline(self) -> str:
        """The level, as a sentence."""
        return HEADLINES[self.level]

    def format_problems(self) -> list[str]:
        """Return a line, with its advice, for each finding whose level is not "trusted"."""
        return [
            f"{finding.title} {finding.advice or finding.detail}"
            for finding in self.findings
            if finding.level != "trusted"
        ]

    def format_lines(self, run_name: str) -> list[str]:
        """Return the headline after `run_name`, and an indented line for each problem."""
        return [f"{run_name}: {self.headline}", *(f"  {line}" for line in self.format_problems())]

    def __str__(self) -> str:
        return "\n".join(self.format_lines(self.level))
