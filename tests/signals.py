"""Generated vibration signals, and a runner of commands, for the tests of monitoring."""

import shlex

import numpy as np

from scalable_isomap.cli import main


def make_vibration(seed, frequency, sample_count=8000, channel_count=1):
    """Return a noisy sine of this angular frequency, as samples by channels."""
    noise = np.random.default_rng(seed).standard_normal((sample_count, channel_count))
    phases = frequency * np.arange(sample_count)[:, None] * np.arange(1, channel_count + 1)
    return np.sin(phases) + 0.3 * noise


def run_command(command_line):
    """Run a command quietly in this process, and assert that it succeeds."""
    assert main([*shlex.split(command_line), "-q"]) == 0
