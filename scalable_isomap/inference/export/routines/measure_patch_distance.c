/* Returns the distance to a prototype, less most of the part that runs along its rows. */
static float measure_patch_distance(const float *query, const float *prototype, int32_t cell,
    int32_t rank, const float *bases, float squared_distance)
{
    for (int32_t axis = 0; axis < rank; axis++) {
        const float *direction = bases + (cell * rank + axis) * FEATURE_COUNT;
        float tangent = 0.0f;
        for (int32_t i = 0; i < FEATURE_COUNT; i++)
            tangent += direction[i] * (query[i] - prototype[i]);
        squared_distance -= tangent * tangent;
    }
    return squared_distance > 0.0f ? sqrtf(squared_distance) : 0.0f;
}
