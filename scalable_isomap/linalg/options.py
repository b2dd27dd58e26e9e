"""What a caller tells the eigensolver: tolerances, a rejection test, and hints for its errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from scalable_isomap.config.settings import Settings
from scalable_isomap.runtime.arrays import Array

#: The fields of `Settings` that `SolverControls` holds.
SOLVER_PARAMETERS = ("eigen_solver", "tol", "max_iter")
#: The residual check allows this multiple of a tolerance that the user chose.
RESIDUAL_MARGIN = 10


class SolverControls(NamedTuple):
    """The user's `eigen_solver`, `tol` and `max_iter`. As a tuple it can be a stage's argument."""

    algorithm: str = "auto"
    #: None selects the defaults of `SolverOptions`, and 0 is machine precision.
    tolerance: float | None = None
    max_iteration_count: int | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> SolverControls:
        tolerance = None if settings.tol == "auto" else float(settings.tol)
        return cls(settings.eigen_solver, tolerance, settings.max_iter)


DEFAULT_CONTROLS = SolverControls()


@dataclass(frozen=True)
class SolverOptions:
    """The settings of an `Eigensolver`. All tolerances are relative."""

    #: ARPACK's `tol` when it iterates with the pseudoinverse.
    shift_invert_tolerance: float = 1e-7
    #: ARPACK's `tol` when it iterates with the matrix itself, whose eigenvalues are clustered.
    lanczos_tolerance: float = 1e-10
    #: BiCGSTAB's `rtol` for each product with the pseudoinverse.
    linear_solve_tolerance: float = 1e-7
    #: LOBPCG's maximum residual norm, as a fraction of the largest requested eigenvalue.
    lobpcg_tolerance: float = 1e-5
    #: The same, for vectors for which `is_rejected` returns True.
    rejected_tolerance: float = 5e-3
    #: A result whose residual norm exceeds this fraction of the largest requested eigenvalue
    #: raises ConvergenceError, whichever strategy computed it.
    max_residual: float = 1e-2
    #: Takes approximate eigenvectors as columns, and returns whether the caller would discard
    #: them however far they were refined. The solver then stops early.
    is_rejected: Callable[[Array], bool] = lambda vectors: False
    #: Whether the caller would rather regularize the matrix than pay for a very costly solve.
    is_tentative: bool = False
    #: What the user can do about a ConvergenceError. It is appended to the message.
    convergence_hint: str = ""
    #: What the user can do about a BudgetError.
    memory_hint: str = ""
    #: "dense", "arpack" or "lobpcg". Any other value leaves the choice to the solver.
    algorithm: str = "auto"
    #: The limit on ARPACK's restarts and LOBPCG's iterations, if it is not their own.
    max_iteration_count: int | None = None

    def apply_controls(self, controls: SolverControls) -> SolverOptions:
        """Return these options with the user's choices in place of the defaults."""
        options = replace(
            self, algorithm=controls.algorithm, max_iteration_count=controls.max_iteration_count
        )
        tolerance = controls.tolerance
        if tolerance is None:
            return options
        return replace(
            options,
            shift_invert_tolerance=tolerance,
            lanczos_tolerance=tolerance * self.lanczos_tolerance / self.shift_invert_tolerance,
            lobpcg_tolerance=tolerance,
            rejected_tolerance=max(self.rejected_tolerance, tolerance),
            max_residual=max(self.max_residual, RESIDUAL_MARGIN * tolerance),
        )


def append_hint(message: str, hint: str) -> str:
    """Return an error message followed by the caller's `hint`, if there is one."""
    return f"{message}; {hint}" if hint else message
