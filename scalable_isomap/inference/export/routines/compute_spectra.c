/*
 * One pass of Stockham's FFT: joins transforms of `size` points, `radix` at a time.
 * Complex numbers are pairs of floats, and roots[k] is exp(-2 pi i k / length).
 */
static void join_transforms(const float *source, float *target, int32_t length, int32_t size,
    int32_t radix, const float *roots)
{
    int32_t stride = length / (size * radix);
    for (int32_t bin = 0; bin < size * radix; bin++)
        for (int32_t offset = 0; offset < stride; offset++) {
            const float *term = source + 2 * (bin % size * radix * stride + offset);
            float real = 0.0f, imaginary = 0.0f;
            int32_t root = 0;
            for (int32_t j = 0; j < radix; j++) {
                const float *factor = roots + 2 * root;
                const float *value = term + 2 * j * stride;
                real += value[0] * factor[0] - value[1] * factor[1];
                imaginary += value[0] * factor[1] + value[1] * factor[0];
                root += bin * stride;
                root -= root >= length ? length : 0;
            }
            target[2 * (bin * stride + offset)] = real;
            target[2 * (bin * stride + offset) + 1] = imaginary;
        }
}

/* Replaces each channel's window by its amplitude spectrum. `scratch` holds 4 * length floats. */
static void compute_spectra(float *values, int32_t channel_count, int32_t length,
    const float *taper, const float *roots, float *scratch)
{
    int32_t bin_count = length / 2 + 1;
    for (int32_t channel = 0; channel < channel_count; channel++) {
        float *source = scratch, *target = scratch + 2 * length;
        for (int32_t i = 0; i < length; i++) {
            source[2 * i] = values[channel * length + i] * taper[i];
            source[2 * i + 1] = 0.0f;
        }
        for (int32_t size = 1, radix = 2; size < length; size *= radix) {
            float *joined = target;
            while (length / size % radix)
                radix++;
            join_transforms(source, joined, length, size, radix, roots);
            target = source;
            source = joined;
        }
        for (int32_t bin = 0; bin < bin_count; bin++)
            values[channel * bin_count + bin] = hypotf(source[2 * bin], source[2 * bin + 1]);
    }
}
