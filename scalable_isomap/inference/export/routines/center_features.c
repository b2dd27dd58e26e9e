/* Subtracts the origin and clips, so that no distance overflows. Returns 0 for NaN. */
static int center_features(float *values, const float *origin)
{
    for (int32_t i = 0; i < FEATURE_COUNT; i++) {
        float value = values[i] - origin[i];
        if (isnan(value))
            return 0;
        value = value > MAX_MAGNITUDE ? MAX_MAGNITUDE : value;
        values[i] = value < -MAX_MAGNITUDE ? -MAX_MAGNITUDE : value;
    }
    return 1;
}
