"""The options of feature extraction."""

from dataclasses import dataclass

from scalable_isomap.config.options import OptionGroup, declare_option, format_option
from scalable_isomap.config.types import Choice, Integer, Switch, Text
from scalable_isomap.errors import InputError

WAVELET_FEATURES = ("wavelet-energy", "wavelet-entropy")


@dataclass(frozen=True)
class FeatureOptions(OptionGroup):
    """The steps between reading and embedding, in the order in which they run."""

    window: int | None = declare_option(
        None, Integer(), "split signals into windows of this many samples"
    )
    step: int | None = declare_option(
        None, Integer(), "samples between the starts of consecutive windows (default: the window)"
    )
    features: str = declare_option(
        "raw", Choice("raw", "spectrum", *WAVELET_FEATURES), "the features of each window"
    )
    wavelet: str = declare_option("db4", Text(), "the wavelet, by its PyWavelets name")
    level: int = declare_option(
        6, Integer(), "depth of the wavelet packet tree, which gives 2**level bands"
    )
    log1p: bool = declare_option(False, Switch(), "take log(1 + x) of every value")
    normalize_rows: bool = declare_option(False, Switch(), "scale each row to length 1")
    standardize: bool = declare_option(False, Switch(), "scale each column to variance 1")
    pca: int | None = declare_option(None, Integer(), "keep this many principal components")
    exclude_outliers: bool = declare_option(
        True,
        Switch(),
        "exclude rows with an extreme cell when fitting standardization and PCA",
        negative_flags=("--no-exclude-outliers",),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("step", "features"):
            if not self.window and self.is_set(name):
                raise InputError(
                    f"{format_option(name)} applies to the windows of a signal; "
                    f"add {format_option('window')}"
                )
        for name in ("wavelet", "level"):
            if self.features not in WAVELET_FEATURES and self.is_set(name):
                choices = (format_option("features", choice) for choice in WAVELET_FEATURES)
                raise InputError(f"{format_option(name)} requires {' or '.join(choices)}")
