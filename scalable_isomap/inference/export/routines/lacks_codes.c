/* Returns whether no value equals its column's code for a missing value. */
static int lacks_codes(const float *values, int32_t count, const float *codes)
{
    for (int32_t i = 0; i < count; i++)
        if (values[i] == codes[i])
            return 0;
    return 1;
}
