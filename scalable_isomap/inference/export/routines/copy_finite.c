/* Copies the values, and returns whether all are finite. */
static int copy_finite(const float *input, float *values, int32_t count)
{
    int is_finite = 1;
    for (int32_t i = 0; i < count; i++) {
        values[i] = input[i];
        is_finite &= isfinite(input[i]) != 0;
    }
    return is_finite;
}
