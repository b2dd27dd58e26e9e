/* Gives the mean distance to the neighbors, and the mean of their own such distances. */
static void average_neighbors(const int32_t *neighbors, const float *squared_distances, int count,
    const float *scales, float *observed, float *expected)
{
    *observed = 0.0f;
    *expected = 0.0f;
    for (int rank = 0; rank < count; rank++) {
        *observed += sqrtf(squared_distances[rank]) / (float)count;
        *expected += scales[neighbors[rank]] / (float)count;
    }
}
