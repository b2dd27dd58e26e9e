/* Filters and halves one periodic band. An odd length repeats its last sample. */
static void filter_band(const float *band, int32_t length, const float *filter, int32_t tap_count,
    float *halved)
{
    int32_t period = length + length % 2;
    for (int32_t i = 0; i < period / 2; i++) {
        int32_t position = (2 * i + tap_count / 2) % period;
        float sum = 0.0f;
        for (int32_t tap = 0; tap < tap_count; tap++) {
            sum += filter[tap] * band[position < length ? position : length - 1];
            position = position ? position - 1 : period - 1;
        }
        halved[i] = sum;
    }
}

/*
 * Replaces each channel's window by the log energy or the entropy of each wavelet packet band.
 * `scratch` holds two windows whose length is rounded up to a multiple of the band count.
 */
static void compute_wavelet_features(float *values, int32_t channel_count, int32_t length,
    int level, const float *filters, int32_t tap_count, int is_entropy, float min_log_fraction,
    float min_log_energy, float *scratch)
{
    int32_t band_count = (int32_t)1 << level;
    int32_t padded_length = (length + band_count - 1) / band_count * band_count;
    for (int32_t channel = 0; channel < channel_count; channel++) {
        const float *bands = values + channel * length;
        float *features = values + channel * band_count;
        int32_t band_length = length;
        float total = 0.0f;
        for (int depth = 0; depth < level; depth++) {
            float *halves = scratch + depth % 2 * padded_length;
            int32_t half_length = (band_length + 1) / 2;
            for (int32_t half = 0; half < (int32_t)2 << depth; half++)
                filter_band(bands + half / 2 * band_length, band_length,
                    filters + half % 2 * tap_count, tap_count, halves + half * half_length);
            bands = halves;
            band_length = half_length;
        }
        /* Each high-pass step mirrors its band, which leaves the bands in Gray code order. */
        for (int32_t band = 0; band < band_count; band++) {
            const float *samples = bands + (band ^ (band >> 1)) * band_length;
            float energy = 0.0f;
            for (int32_t i = 0; i < band_length; i++)
                energy += samples[i] * samples[i];
            features[band] = energy;
            total += energy;
        }
        float least = fmaxf(logf(total) + min_log_fraction, min_log_energy);
        for (int32_t band = 0; band < band_count; band++) {
            float fraction = total == 0.0f ? 0.0f : features[band] / total;
            if (is_entropy)
                features[band] = fraction == 0.0f ? 0.0f : -fraction * logf(fraction);
            else
                features[band] = fmaxf(logf(features[band]), least);
        }
    }
}
