"""The cache of compiled kernels, in a small package that has a copy of the jit module."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from scalable_isomap.runtime import jit

CALLEE = """
from example.runtime.jit import inline_kernel

@inline_kernel
def get_version():
    return {version}
"""
CALLER = """
from example.callee import get_version
from example.runtime.jit import kernel

@kernel
def call_inlined_kernel():
    return get_version()
"""
# Permissions do not bind root, so this fails the temporary file by which Numba tests a directory.
DENY_WRITES = """
import tempfile
create_file = tempfile.TemporaryFile
def create_unless_read_only(dir):
    if dir.startswith({!r}):
        raise PermissionError(dir)
    return create_file(dir=dir)
tempfile.TemporaryFile = create_unless_read_only
"""
SCRIPT = """
from example.caller import call_inlined_kernel
print([call_inlined_kernel(), len(call_inlined_kernel.stats.cache_hits)])
"""


def run_kernel(directory, preamble=""):
    """Return the kernel's result and its number of cache hits, in a new process."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", preamble + SCRIPT]
    environment["XDG_CACHE_HOME"] = str(directory / "user-cache")
    return json.loads(subprocess.check_output(command, cwd=directory, env=environment))


def write_package(tmp_path):
    package = tmp_path / "example"
    (package / "runtime").mkdir(parents=True)
    shutil.copy(jit.__file__, package / "runtime")
    (package / "caller.py").write_text(CALLER)
    (package / "callee.py").write_text(CALLEE.format(version=1))
    return package


@pytest.mark.parametrize("read_only_directory", ["example", ""])
def test_a_read_only_install_uses_the_cache_that_was_filled_before(tmp_path, read_only_directory):
    write_package(tmp_path)
    assert run_kernel(tmp_path) == [1, 0]
    assert run_kernel(tmp_path, DENY_WRITES.format(str(tmp_path / read_only_directory))) == [1, 1]


def test_upgrade_in_place_recompiles_unchanged_callers_and_deletes_stale_files(tmp_path):
    package = write_package(tmp_path)
    assert run_kernel(tmp_path) == [1, 0]
    assert run_kernel(tmp_path) == [1, 1]
    file_count = len(list(package.rglob("*.nb[ic]")))

    (package / "__pycache__" / "caller.removed_kernel-9.py314.nbi").touch()
    # Numba names a cache file by its kernel's line number, which the blank line changes.
    (package / "callee.py").write_text("\n" + CALLEE.format(version=2))
    assert run_kernel(tmp_path) == [2, 0]
    assert len(list(package.rglob("*.nb[ic]"))) == file_count
