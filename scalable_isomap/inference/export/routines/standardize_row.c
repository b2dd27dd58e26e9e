static void standardize_row(float *values, int32_t count, const float *mean, const float *scale)
{
    for (int32_t i = 0; i < count; i++)
        values[i] = (values[i] - mean[i]) / scale[i];
}
