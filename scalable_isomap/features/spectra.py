"""Steps that compute frequency-domain features of windows, separately for each channel."""

from dataclasses import dataclass

import numpy as np

from scalable_isomap.config.options import format_option
from scalable_isomap.errors import InputError
from scalable_isomap.features.steps import get_float_dtype
from scalable_isomap.runtime.arrays import Array
from scalable_isomap.runtime.storage.serialization import serializable

#: A band's energy is raised to this fraction of its window's, so that rounding noise does not
#: dominate the logarithms.
MIN_ENERGY_FRACTION = 1e-20
#: It is also raised to this value, so that the logarithms of a window of zeros are finite.
MIN_ENERGY = 1e-40


@serializable("spectrum_step")
@dataclass(frozen=True)
class SpectrumStep:
    """Maps windows to Hann-tapered amplitude spectra, in which a sine peaks at its amplitude."""

    length: int

    @property
    def taper(self) -> Array:
        taper = np.hanning(self.length + 1)[:-1]
        return np.asarray(taper * 2 / (taper.sum() or 1))

    def __call__(self, block: Array) -> Array:
        from scipy.fft import rfft

        taper = self.taper.astype(get_float_dtype(block.dtype))
        return np.abs(rfft(block.reshape(-1, self.length) * taper)).reshape(len(block), -1)


@serializable("wavelet_step")
@dataclass(frozen=True)
class WaveletStep:
    """Maps windows to ln E for each wavelet packet band of energy E, or to −p ln p, p = E / ΣE."""

    length: int
    wavelet: str
    level: int
    is_entropy: bool

    def __post_init__(self) -> None:
        import pywt

        if self.wavelet not in pywt.wavelist(kind="discrete"):
            raise InputError(
                f"{self.wavelet!r} is not a discrete wavelet; give a PyWavelets name such as "
                "db4, sym8, coif3 or haar"
            )
        if self.level >= self.length.bit_length():
            raise InputError(
                f"level {self.level} has more bands than a window has samples ({self.length}); "
                f"lower {format_option('level')} to {self.length.bit_length() - 1}, or use longer "
                "windows"
            )

    @property
    def filters(self) -> Array:
        """The low-pass and the high-pass decomposition filter, as rows."""
        import pywt

        return np.array(pywt.Wavelet(self.wavelet).filter_bank[:2])

    def __call__(self, block: Array) -> Array:
        energies = _compute_band_energies(block.reshape(-1, self.length), self.wavelet, self.level)
        totals = energies.sum(axis=1, keepdims=True)
        if self.is_entropy:
            fractions = energies / np.where(totals == 0, 1, totals)
            features = -fractions * np.log(np.where(fractions == 0, 1, fractions))
        else:
            min_energies = np.maximum(MIN_ENERGY_FRACTION * totals, MIN_ENERGY)
            features = np.log(np.maximum(energies, min_energies))
        return features.reshape(len(block), -1).astype(get_float_dtype(block.dtype))


def _compute_band_energies(windows: Array, wavelet: str, level: int) -> Array:
    """Return each window's energy in 2**level bands, from the lowest frequency to the highest."""
    import pywt

    bands = windows.astype(np.float64)[:, None, :]
    for _ in range(level):
        subbands = pywt.dwt(bands, wavelet, mode="periodization", axis=-1)
        bands = np.stack(subbands, axis=2).reshape(len(windows), 2 * bands.shape[1], -1)
    # Each high-pass step mirrors its band, which leaves the bands in Gray code order.
    order = np.arange(2**level)
    return np.einsum("wbt,wbt->wb", bands, bands)[:, order ^ (order >> 1)]
