static void apply_log1p(float *values, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        values[i] = log1pf(values[i]);
}
