"""Reading files whole, for the tests of the formats."""

import numpy as np

from scalable_isomap.io.files import read_files


def read_values(path, **options):
    rows = read_files(path, **options).rows
    return rows.read(slice(0, len(rows)))


def read_column(path, name, **options):
    """Return an export column other than the features, as a list."""
    dataset = read_files(path, **options)
    return dataset.metadata.take(np.arange(len(dataset.rows)))[name].to_pylist()
