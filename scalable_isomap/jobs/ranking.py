"""Ranking files and spans by the novelty or outlier scores of their rows."""

import numpy as np

from scalable_isomap.config.settings import Settings
from scalable_isomap.data.provenance import RowProvenance
from scalable_isomap.inference.outliers import compute_outlier_scores
from scalable_isomap.jobs.spans import describe_ranked_spans, find_spans
from scalable_isomap.methods.storage import load_model
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.blocks import Blocks
from scalable_isomap.runtime.context import open_context

#: The most files that are printed.
MAX_LISTED_FILE_COUNT = 20


def rank_outliers(run: str, settings: Settings, min_span: int) -> list[str]:
    """Return lines that rank the training files of `run`, and its spans of outliers."""
    with open_context(settings) as context:
        model = load_model(context, run)
        scores = compute_outlier_scores(context, model)
        provenance = model.provenance or _describe_array(len(scores))
        spans = find_spans(scores, provenance, min_span)
        outlier_count = np.count_nonzero(scores > 1)
        unit = "windows" if provenance.windows else "rows"
        return [
            f"{outlier_count:,} of {len(scores):,} {unit} ({outlier_count / len(scores):.1%}) are "
            f"outliers, in {len(spans):,} span(s)",
            *describe_file_ranking(scores, provenance, "outliers"),
            *describe_ranked_spans(spans, provenance),
        ]


def describe_file_ranking(scores: Array, provenance: RowProvenance, flag_name: str) -> list[str]:
    """Return a line for each of the files with the highest mean score, if there are several.

    `flag_name` describes the rows that score above 1.
    """
    file_count = len(provenance.files)
    if file_count == 1:
        return []
    row_counts, flagged_counts, score_sums = np.zeros((3, file_count))
    for block in Blocks(len(scores), 2**20):
        rows = block.start + np.flatnonzero(~np.isnan(scores[block]))
        file_indices = provenance.locate_rows(rows)[1]
        row_counts += np.bincount(file_indices, minlength=file_count)
        flagged_counts += np.bincount(file_indices, scores[rows] > 1, file_count)
        score_sums += np.bincount(file_indices, scores[rows], file_count)
    scored = np.flatnonzero(row_counts)
    means = score_sums / np.maximum(row_counts, 1)
    ranked = scored[np.argsort(-means[scored], kind="stable")]
    unit = "window" if provenance.windows else "row"
    lines = [
        f"  {rank}. {provenance.files[index]}: {means[index]:.3g}, with "
        f"{flagged_counts[index]:,.0f} of {row_counts[index]:,.0f} {unit}(s) {flag_name}"
        for rank, index in enumerate(ranked[:MAX_LISTED_FILE_COUNT], 1)
    ]
    if len(ranked) > len(lines):
        lines.append(f"  and {len(ranked) - len(lines):,} more")
    return ["files, by mean score:", *lines]


def _describe_array(row_count: int) -> RowProvenance:
    """Return the provenance of a run that was fitted in Python, as one file called X."""
    packed_name = np.frombuffer(b"X", np.uint8)
    return RowProvenance("", packed_name, np.array([0, row_count]), None, None, None, None)
