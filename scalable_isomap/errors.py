"""Exception and warning classes. Every message states the cause and how to correct it."""


class ScalableIsomapError(Exception):
    """Base class of the errors that the command line prints as one line, without a traceback."""


class InputError(ScalableIsomapError, ValueError):
    """The input data or a parameter value is invalid."""


class BudgetError(ScalableIsomapError, MemoryError):
    """The job needs more than `memory_limit`, or more disk space than is free."""


class StoreError(ScalableIsomapError, RuntimeError):
    """A stored run cannot be opened or written."""


class CorruptChunkError(StoreError):
    """A chunk of the array at `path` in the store is missing or fails its checksum."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


class ClusterError(ScalableIsomapError, RuntimeError):
    """The Dask scheduler is unreachable, or its workers cannot run the tasks."""


class ConvergenceError(ScalableIsomapError, RuntimeError):
    """An eigensolver did not converge."""


class EmbeddingWarning(UserWarning):
    """The fit adjusted the graph or the method in a way that affects how to read the result."""
