"""Delimited text and Parquet, parsed by Arrow in batches."""

from scalable_isomap.io.arrow import load_arrow
from scalable_isomap.io.readers.tables.reading import read_tables

__all__ = ["read_tables"]

load_arrow()
