"""Logging each step's progress, and recording its time and memory."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from scalable_isomap.runtime.memory import get_peak_memory
from scalable_isomap.runtime.storage.serialization import serializable

#: Without a progress bar, a long step logs its progress at this interval.
LOG_INTERVAL_SECONDS = 30
#: A step that has run before is logged again only if it takes this long.
MIN_REPEAT_LOG_SECONDS = 1
#: The layout of a progress bar, in tqdm's syntax.
_BAR_FORMAT = "{desc:<24}{percentage:3.0f}% {bar:30} {elapsed}<{remaining}"

logger = logging.getLogger("scalable_isomap")


@serializable("step_timing")
@dataclass(frozen=True)
class StepTiming:
    """A step's wall time, and the process's peak memory when it ended."""

    title: str
    seconds: float
    peak_memory: int


class Progress:
    """Logs progress at level INFO. With `verbose`, it also shows it on standard error.

    The logger's level and handlers are left to the application, and `verbose` applies to one fit.
    """

    def __init__(self, verbose: bool = False) -> None:
        self.verbose = verbose
        self.timings: dict[str, StepTiming] = {}

    def log_message(self, message: str) -> None:
        """Log `message`. With `verbose`, it reaches standard error exactly once."""
        logger.info(message)
        if self._should_print():
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def track_step(self, title: str, block_count: int = 1) -> Iterator[Callable[[], object]]:
        """Time a step of `block_count` blocks. Call the yielded function after each block."""
        start = time.perf_counter()
        is_repeat = title in self.timings  # as for each level of the graph
        if self._should_print() and sys.stderr.isatty():
            from tqdm import tqdm

            with tqdm(
                desc=title, total=block_count, bar_format=_BAR_FORMAT, leave=not is_repeat
            ) as bar:
                yield bar.update
                bar.update(block_count - bar.n)
            log_message: Callable[[str], None] = logger.info
        else:
            yield self._create_block_counter(title, block_count)
            log_message = self.log_message
        seconds = time.perf_counter() - start
        if not is_repeat or seconds >= MIN_REPEAT_LOG_SECONDS:
            log_message(f"{title}: {seconds:.1f} s")
        # A repeated step moves to the end, so that the peaks are in chronological order.
        earlier_seconds = self.timings.pop(title).seconds if title in self.timings else 0.0
        self.timings[title] = StepTiming(title, earlier_seconds + seconds, get_peak_memory())

    def _should_print(self) -> bool:
        return self.verbose and not _is_logged_to_stderr()

    def _create_block_counter(self, title: str, block_count: int) -> Callable[[], None]:
        """Return a function that counts a block, and logs the count every LOG_INTERVAL_SECONDS."""
        completed_count = 0
        logged_at = time.perf_counter()

        def count_block() -> None:
            nonlocal completed_count, logged_at
            completed_count += 1
            if time.perf_counter() - logged_at > LOG_INTERVAL_SECONDS:
                logged_at = time.perf_counter()
                self.log_message(f"{title}: {completed_count} of {block_count} blocks")

        return count_block


def _is_logged_to_stderr() -> bool:
    """Whether the application's logging configuration writes INFO records to standard error."""
    current = logger if logger.isEnabledFor(logging.INFO) else None
    while current:
        for handler in current.handlers:
            if getattr(handler, "stream", None) is sys.stderr and handler.level <= logging.INFO:
                return True
        current = current.parent if current.propagate else None
    return False
