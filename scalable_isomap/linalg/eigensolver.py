"""The smallest eigenpairs of a sparse problem: choosing a strategy, and verifying its result."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy.linalg
from scipy.sparse import issparse
from scipy.sparse.linalg import ArpackError, ArpackNoConvergence

from scalable_isomap.config.options import format_option
from scalable_isomap.errors import BudgetError, ConvergenceError
from scalable_isomap.linalg.arpack import (
    LANCZOS_OPTIONS,
    SHIFT_INVERT_OPTIONS,
    ArpackOptions,
    compute_largest_eigenvectors,
)
from scalable_isomap.linalg.banded import MAX_BANDED_SIZE, BandFactor, find_narrow_ordering
from scalable_isomap.linalg.bicgstab import BiCGStabSolver
from scalable_isomap.linalg.lobpcg import estimate_lobpcg_bytes, get_block_size, run_lobpcg
from scalable_isomap.linalg.multifrontal.dissection import compute_nested_dissection
from scalable_isomap.linalg.multifrontal.factorization import MultifrontalFactor
from scalable_isomap.linalg.multifrontal.substitution import substitute_fronts
from scalable_isomap.linalg.multifrontal.symbolic import SymbolicFactorization
from scalable_isomap.linalg.options import SolverOptions, append_hint
from scalable_isomap.linalg.problems import (
    NormalEquations,
    Operator,
    Problem,
    SolverFactory,
    SymmetricProblem,
    compute_shift,
    project_out,
)
from scalable_isomap.runtime.arrays import Array, BlockArray
from scalable_isomap.runtime.budget import ResourceEstimate
from scalable_isomap.runtime.context import ExecutionContext
from scalable_isomap.runtime.executor import ThreadExecutor, serial_blas
from scalable_isomap.runtime.jit import is_compiled

#: A dense decomposition is fastest for a matrix with up to this many rows.
MAX_DENSE_SIZE = 200
#: `solve_dense` holds three float64 copies of the matrix.
BYTES_PER_DENSE_ENTRY = 24
#: The memory for each matrix entry: three copies at 12 bytes.
BYTES_PER_ENTRY = 36
#: What compiling the multifrontal kernels takes, beyond the budget's allowance for any kernel.
COMPILATION_BYTES = 40_000_000
#: Iterating is faster than a Cholesky factorization that takes more flops for each matrix entry.
CHOLESKY_BREAK_EVEN_FLOPS = 1e5
#: An LU factorization is costly above this many flops for each entry.
COSTLY_LU_FLOPS = 1e6
#: One more BiCGSTAB iteration in each of a solve's systems costs as much as this many of those.
FLOPS_PER_ITERATION = 4000
#: BiCGSTAB is not tried if it would have to converge in fewer iterations.
MIN_ITERATION_LIMIT = 40
#: A matrix with more rows and a cheap factorization has too large a graph diameter for iteration
#: to converge, so iteration is not tried as a fallback.
DIRECT_ONLY_SIZE = 10_000
#: For that rule, a factorization is cheap below this fraction of the break-even or costly flops.
DIRECT_ONLY_FLOP_FRACTION = 0.2
#: A Laplacian has a small diameter if its components are at most this many edges across.
MAX_SMALL_DIAMETER = 8
#: Iteration on such a Laplacian breaks even at this fraction of the break-even flops.
SMALL_DIAMETER_FLOP_FRACTION = 0.02
#: With a larger block, an LOBPCG iteration is too expensive for that rule to hold.
MAX_CHEAP_BLOCK_SIZE = 8
#: ARPACK has stalled once its number of products reaches this multiple of its basis size.
STALL_BASIS_MULTIPLE = 4
#: A residual below this fraction of the matrix's root mean square eigenvalue is always accepted.
NEGLIGIBLE_RESIDUAL_FRACTION = 1e-10


class ClusteredEigenvaluesError(ConvergenceError):
    """The smallest eigenvalues are too close to resolve, or to resolve at an acceptable cost."""


@dataclass(frozen=True)
class Eigenpairs:
    """Eigenvalues in ascending order, and their eigenvectors as columns."""

    values: Array
    vectors: Array


def estimate_solver_bytes(size: float, entry_count: float, count: int) -> float:
    """Estimate the memory of a problem and of solving for `count` eigenpairs, without a factor."""
    vector_count = 2 * SHIFT_INVERT_OPTIONS.get_basis_size(count) + 6 * count + 12
    may_compile = size > MAX_DENSE_SIZE and not is_compiled(substitute_fronts)
    return BYTES_PER_ENTRY * entry_count + 8 * size * vector_count + may_compile * COMPILATION_BYTES


def solve_dense(problem: Problem, count: int) -> Eigenpairs:
    """Return the `count` smallest eigenpairs after the null vector, computed by LAPACK.

    If the matrix has fewer, the remaining values and vectors are zero.
    """
    matrix = problem.to_csr()
    matrix = matrix.toarray() if issparse(matrix) else matrix.copy()
    null_vector = problem.null_vector
    available_count = min(count, len(null_vector) - 1)
    values = np.zeros(count)
    vectors = np.zeros((len(null_vector), count))
    if available_count:
        # Shift the null vector's eigenvalue above the Gershgorin bound of the spectrum.
        matrix += (np.abs(matrix).sum(axis=1).max() + 1) * np.outer(null_vector, null_vector)
        values[:available_count], vectors[:, :available_count] = scipy.linalg.eigh(
            matrix, subset_by_index=(0, available_count - 1)
        )
    return Eigenpairs(np.maximum(values, 0), vectors)


class Eigensolver:
    """Computes the smallest eigenpairs of `problem`, and caches its factor for further calls.

    `coordinates` has a few columns for each matrix row. Rows that the matrix couples should have
    similar coordinates, which nested dissection uses to find small separators.
    """

    def __init__(
        self,
        context: ExecutionContext,
        problem: Problem,
        coordinates: Array,
        options: SolverOptions | None = None,
    ) -> None:
        self.context = context
        self.problem = problem
        self.coordinates = coordinates
        self.options = options or SolverOptions()
        self.size = len(problem.null_vector)
        self._pseudoinverse: Operator | None = None
        self._is_factor_in_memory = False

    def compute_smallest_eigenpairs(self, count: int) -> Eigenpairs:
        """Return the `count` smallest eigenpairs after the null vector, by the fastest strategy.

        If one strategy fails to converge or exceeds the memory budget, the other is tried, unless
        `options.algorithm` excludes it.
        """
        if self.size <= max(MAX_DENSE_SIZE, 2 * LANCZOS_OPTIONS.get_basis_size(count)):
            return solve_dense(self.problem, count)
        if self.options.algorithm == "dense":
            hint = f"set {format_option('eigen_solver', 'auto')}"
            byte_count = BYTES_PER_DENSE_ENTRY * self.size**2
            estimate = ResourceEstimate("dense eigenproblem", byte_count, hint=hint)
            self.context.reserve_memory([estimate], in_addition=True)
            return solve_dense(self.problem, count)
        try:
            return self._solve_sparse(count)
        except ConvergenceError as error:
            raise type(error)(append_hint(str(error), self.options.convergence_hint)) from error

    def solve_direct(self, count: int) -> Eigenpairs:
        """Solve by shift-invert Lanczos with a sparse factorization, on disk if it must be."""
        is_in_memory = self._reserve_factor_memory(count)
        if is_in_memory != self._is_factor_in_memory:
            self._pseudoinverse = None
            self._is_factor_in_memory = is_in_memory

        def make_operator() -> Operator:
            if self._pseudoinverse is None:
                self._pseudoinverse = self.problem.make_pseudoinverse(self._make_factor_factory())
            return self._wrap_with_stall_detection(self._pseudoinverse, count)

        tolerance = self.options.shift_invert_tolerance
        return self._solve_with_arpack(make_operator, count, SHIFT_INVERT_OPTIONS, tolerance)

    def solve_iterative(self, count: int, iteration_limit: int | None = None) -> Eigenpairs:
        """Solve without a factorization: by ARPACK with BiCGSTAB, by LOBPCG, or by Lanczos."""
        problem = self.problem
        options = self.options
        self._pseudoinverse = None
        if isinstance(problem, NormalEquations):
            make_solver = partial(
                BiCGStabSolver,
                problem.matrix,
                tolerance=options.linear_solve_tolerance,
                iteration_limit=iteration_limit,
            )
            return self._solve_with_arpack(
                partial(problem.make_pseudoinverse, make_solver),
                count,
                SHIFT_INVERT_OPTIONS,
                options.shift_invert_tolerance,
            )
        if self._iterates_with_lobpcg:
            return self._solve_with_lobpcg(problem, count)

        # A normalized Laplacian L has its spectrum in [0, 2], so 2I - L reverses it.
        def multiply_reversed(vector: Array) -> Array:
            return project_out(problem.null_vector, 2 * vector - problem.multiply(vector))

        return self._solve_with_arpack(
            lambda: multiply_reversed, count, LANCZOS_OPTIONS, options.lanczos_tolerance
        )

    @property
    def _iterates_with_lobpcg(self) -> bool:
        problem = self.problem
        return isinstance(problem, SymmetricProblem) and (
            self.options.algorithm == "lobpcg"
            or problem.has_multiple_components
            or not problem.has_unit_diagonal
        )

    @cached_property
    def _symbolic(self) -> SymbolicFactorization:
        with self.context.progress.track_step("ordering"):
            tree = compute_nested_dissection(
                self.problem.get_symmetric_pattern(), self.coordinates, self.context.thread_executor
            )
            return SymbolicFactorization(tree, self.problem.is_symmetric)

    def _solve_banded(self, count: int) -> Eigenpairs | None:
        """Solve by shift-invert Lanczos with a band factorization, if the band is small."""
        problem = self.problem
        if self.size > MAX_BANDED_SIZE:
            return None
        ordering = find_narrow_ordering(problem.get_symmetric_pattern())
        if ordering is None:
            return None

        @serial_blas
        def make_operator() -> Operator:
            factorize = partial(BandFactor, problem.matrix, ordering)
            return self._wrap_with_stall_detection(problem.make_pseudoinverse(factorize), count)

        tolerance = self.options.shift_invert_tolerance
        return self._solve_with_arpack(make_operator, count, SHIFT_INVERT_OPTIONS, tolerance)

    def _solve_sparse(self, count: int) -> Eigenpairs:
        """Try the direct and iterative strategies in the order of their estimated cost."""
        if self.options.algorithm == "lobpcg":
            return self.solve_iterative(count)
        with suppress(ConvergenceError):  # the strategies below report it
            if eigenpairs := self._solve_banded(count):
                return eigenpairs
        if self.options.algorithm == "arpack" and self._iterates_with_lobpcg:
            return self.solve_direct(count)
        problem = self.problem
        if not problem.is_symmetric and (eigenpairs := self._try_bicgstab(count)):
            return eigenpairs
        costly_flops = CHOLESKY_BREAK_EVEN_FLOPS if problem.is_symmetric else COSTLY_LU_FLOPS
        flops_per_entry = self._symbolic.flops / problem.matrix.nnz
        fraction = SMALL_DIAMETER_FLOP_FRACTION if self._is_iteration_fast(count) else 1
        strategies: list[Callable[[int], Eigenpairs]] = [self.solve_direct, self.solve_iterative]
        if problem.is_symmetric and flops_per_entry > fraction * costly_flops:
            strategies.reverse()
        elif (
            self.size > DIRECT_ONLY_SIZE
            and flops_per_entry < DIRECT_ONLY_FLOP_FRACTION * costly_flops
        ):
            return self.solve_direct(count)
        failures = []
        for solve in strategies:
            try:
                return solve(count)
            except (BudgetError, ConvergenceError) as error:
                failures.append(str(error))
        raise ConvergenceError("both eigensolver strategies failed: " + "; and ".join(failures))

    def _try_bicgstab(self, count: int) -> Eigenpairs | None:
        """Iterate, for at most the time that the LU factorization would take.

        BiCGSTAB takes from tens to thousands of iterations, which no property of the graph
        predicts. A failure usually shows in the first of some 50 systems, so it costs little.
        """
        flops_per_entry = self._symbolic.flops / self.problem.matrix.nnz
        is_last_resort = self.options.is_tentative and flops_per_entry > COSTLY_LU_FLOPS
        limit = int((COSTLY_LU_FLOPS if is_last_resort else flops_per_entry) / FLOPS_PER_ITERATION)
        if limit < MIN_ITERATION_LIMIT or self._pseudoinverse:  # a factor is reused
            return None
        try:
            return self.solve_iterative(count, limit)
        except ConvergenceError as error:
            if is_last_resort:
                raise ClusteredEigenvaluesError(str(error)) from error
            return None

    def _is_iteration_fast(self, count: int) -> bool:
        """Return whether the matrix is a normalized Laplacian of small diameter.

        Iteration takes a few steps for each edge across a component. A separator is about one edge
        thick, so the diameter is about the component's size divided by the largest separator's.
        """
        problem = self.problem
        if isinstance(problem, NormalEquations) or not problem.has_unit_diagonal:
            return False
        if problem.has_multiple_components and get_block_size(count) > MAX_CHEAP_BLOCK_SIZE:
            return False
        labels = problem.component_labels
        component_size = self.size if labels is None else np.bincount(labels).max()
        return bool(component_size <= MAX_SMALL_DIAMETER * self._symbolic.tree.pivot_counts.max())

    def _reserve_memory(self, name: str, byte_count: float) -> None:
        estimate = ResourceEstimate(name, byte_count, hint=self.options.memory_hint)
        self.context.reserve_memory([estimate], in_addition=True)

    def _reserve_factor_memory(self, count: int) -> bool:
        """Reserve memory for the factorization, and return whether the whole factor fits in it."""
        symbolic = self._symbolic
        base_bytes = estimate_solver_bytes(self.size, self.problem.matrix.nnz, count)
        try:
            peak_bytes = symbolic.estimate_peak_bytes(
                self.context.thread_executor.thread_count, is_in_memory=True
            )
            self._reserve_memory("sparse factor", base_bytes + peak_bytes)
        except BudgetError:
            peak_bytes = symbolic.estimate_peak_bytes(thread_count=1, is_in_memory=False)
            self._reserve_memory("sparse factor", base_bytes + peak_bytes)
            return False
        return True

    def _make_factor_factory(self) -> SolverFactory:
        """Return a function that factorizes the matrix plus a diagonal, in memory or on disk."""
        context = self.context
        factorize = partial(MultifrontalFactor, self.problem.matrix, symbolic=self._symbolic)
        if self._is_factor_in_memory:
            return partial(
                factorize, threads=context.thread_executor, store_chunk=BlockArray.from_array
            )
        context.check_disk(self._symbolic.factor_bytes)
        context.progress.log_message(
            "the sparse factor does not fit in memory, so it is written to disk"
        )
        store_chunk = partial(context.create_scratch_context().persist_array, "factor")
        return partial(factorize, threads=ThreadExecutor(1), store_chunk=store_chunk)

    def _wrap_with_stall_detection(self, pseudoinverse: Operator, count: int) -> Operator:
        """Return `pseudoinverse`, made to raise if ARPACK stalls on spurious null vectors.

        Once ARPACK has stalled, two steps of inverse iteration give a probe vector. It is spurious
        if its Rayleigh quotient is below the shift and `options.is_rejected` returns True for it.
        """
        problem = self.problem
        call_counter = itertools.count()
        stall_call_count = STALL_BASIS_MULTIPLE * SHIFT_INVERT_OPTIONS.get_basis_size(count)

        def apply_pseudoinverse(vector: Array) -> Array:
            if next(call_counter) == stall_call_count and problem.is_symmetric:
                probe = np.random.default_rng(0).standard_normal(self.size)
                probe = pseudoinverse(pseudoinverse(probe))
                quotient = probe @ problem.multiply(probe) / (probe @ probe)
                shift = compute_shift(problem.matrix)
                if quotient < shift and self.options.is_rejected(probe[:, None]):
                    raise ClusteredEigenvaluesError(
                        f"the matrix has many null vectors, with eigenvalues below {shift:.2g}"
                    )
            return pseudoinverse(vector)

        return apply_pseudoinverse

    def _solve_with_arpack(
        self,
        make_operator: Callable[[], Operator],
        count: int,
        arpack_options: ArpackOptions,
        tolerance: float,
    ) -> Eigenpairs:
        """Solve with an operator whose largest eigenvectors are the problem's smallest."""
        if restart_count := self.options.max_iteration_count:
            arpack_options = replace(arpack_options, max_restart_count=restart_count)
        try:
            with self.context.progress.track_step("eigenvectors"):
                operator = make_operator()
                with serial_blas:
                    vectors = compute_largest_eigenvectors(
                        operator, self.size, count, arpack_options, tolerance
                    )
                    if tolerance > SolverOptions.shift_invert_tolerance:
                        # One more product damps the large eigenvalues, which dominate a residual.
                        vectors = np.column_stack([operator(vector) for vector in vectors.T])
        except ArpackNoConvergence as error:
            raise ClusteredEigenvaluesError(str(error)) from error
        except (ArpackError, np.linalg.LinAlgError) as error:
            raise ConvergenceError(str(error)) from error
        return _extract_ritz_pairs(self.problem, vectors, self.options.max_residual)

    def _solve_with_lobpcg(self, problem: SymmetricProblem, count: int) -> Eigenpairs:
        matrix_bytes = BYTES_PER_ENTRY * problem.matrix.nnz
        self._reserve_memory("eigenvectors", matrix_bytes + estimate_lobpcg_bytes(self.size, count))
        with self.context.progress.track_step("eigenvectors"), serial_blas:
            vectors = run_lobpcg(problem, count, self.context.thread_executor, self.options)
        return _extract_ritz_pairs(problem, vectors, self.options.max_residual)


def _extract_ritz_pairs(problem: Problem, vectors: Array, max_residual: float) -> Eigenpairs:
    """Return the Ritz pairs in the span of `vectors`.

    Raises ConvergenceError if a residual norm exceeds `max_residual` times the largest Ritz value.
    """
    vectors = np.linalg.qr(project_out(problem.null_vector, vectors))[0]
    products = problem.multiply(vectors)
    values, rotation = np.linalg.eigh(vectors.T @ products)
    vectors = vectors @ rotation
    residual = np.linalg.norm(products @ rotation - vectors * values, axis=0).max()
    probe = np.random.default_rng(0).standard_normal(len(vectors))
    rms_eigenvalue = np.linalg.norm(problem.multiply(probe)) / len(vectors) ** 0.5
    limit = max_residual * values[-1] + NEGLIGIBLE_RESIDUAL_FRACTION * rms_eigenvalue
    if not residual <= limit:  # A NaN residual raises too.
        raise ConvergenceError(
            f"the eigenvectors have a residual norm of {residual:.2g}, above the limit of "
            f"{limit:.2g} for an eigenvalue of {values[-1]:.2g}"
        )
    return Eigenpairs(np.maximum(values, 0), vectors)
