"""The confusion matrix of `diagnostics.assess` on the gallery of tests/gallery.py.

    python benchmarks/verdict.py [SEED...]

The thresholds were fixed on seed 0, so the default seeds are others. Where the verdict recommends
parallel field embedding, the advice is followed and scored too.
"""

import sys
import warnings
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
from harness import compute_min_r2, print_header, print_row

from scalable_isomap import ParallelFieldEmbedding
from scalable_isomap.diagnostics import assess

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.gallery import INPUTS, METHODS, fit_pair

DEFAULT_SEEDS = (101, 102)
LEVELS = ("trusted", "caution", "unreliable")
BANDS = ("Over 0.98", "0.8 to 0.98", "Under 0.8")


def score_advice(assessment, input_name, seed):
    """Return the R² of the advised parallel field embedding, or None if none is advised."""
    for finding in assessment.findings:
        parameters = dict(finding.parameters)
        if parameters.pop("method", None) == "parallel-field":
            X, truth = INPUTS[input_name](seed=seed)
            estimator = ParallelFieldEmbedding(n_components=truth.shape[1], **parameters)
            return compute_min_r2(estimator.fit_transform(X), truth)
    return None


def main(seeds):
    counts = Counter()
    errors = []
    advised_scores = []
    for seed, input_name, method_name in product(seeds, INPUTS, METHODS):
        estimator, truth = fit_pair(input_name, method_name, seed)
        r2 = compute_min_r2(estimator.embedding_, truth)
        assessment = assess(estimator)
        counts[BANDS[(r2 <= 0.98) + (r2 < 0.8)], assessment.level] += 1
        errors.append(abs(assessment.min_r2 - r2))
        name = f"{input_name}, {method_name}, seed {seed}"
        if (r2 > 0.98 and assessment.level != "trusted") or (
            r2 < 0.8 and assessment.level == "trusted"
        ):
            print(f"{name}: R² {r2:.3f}, {assessment}")
        if (advised_r2 := score_advice(assessment, input_name, seed)) is not None:
            advised_scores.append(advised_r2)
            if advised_r2 < 0.95:
                print(f"{name}: the advice gives R² {advised_r2:.3f}")
    print_header("R² of the worst true coordinate", *LEVELS)
    for band in BANDS:
        print_row(band, *(counts[band, level] for level in LEVELS))
    median, high = np.nanquantile(errors, [0.5, 0.95])
    print(f"\nError of min_r2: median {median:.4f}, 95th percentile {high:.3f}")
    success_count = np.count_nonzero(np.array(advised_scores) >= 0.95)
    print(f"The advice reaches R² 0.95 in {success_count} of {len(advised_scores)} cases")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(list(map(int, sys.argv[1:])) or DEFAULT_SEEDS)
