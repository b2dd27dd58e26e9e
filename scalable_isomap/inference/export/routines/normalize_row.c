/* Scales the values to norm 1. A row of zeros is unchanged. */
static void normalize_row(float *values, int32_t count)
{
    float sum = 0.0f;
    for (int32_t i = 0; i < count; i++)
        sum += values[i] * values[i];
    float norm = sum == 0.0f ? 1.0f : sqrtf(sum);
    for (int32_t i = 0; i < count; i++)
        values[i] /= norm;
}
