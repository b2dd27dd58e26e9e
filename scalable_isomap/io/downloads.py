"""Local copies of the inputs at URLs whose format's library reads only local files."""

from scalable_isomap.data.locations import download_file, is_url
from scalable_isomap.data.spool import create_temporary_path
from scalable_isomap.io.readers.registry import get_format
from scalable_isomap.runtime.context import ExecutionContext


def fetch_input(context: ExecutionContext, path: str) -> str:
    """Return `path` if its format's opener accepts it, and otherwise a downloaded copy's path."""
    if not is_url(path) or get_format(path).reads_urls:
        return path
    with context.progress.track_step("downloading"):
        return download_file(path, create_temporary_path(context))
