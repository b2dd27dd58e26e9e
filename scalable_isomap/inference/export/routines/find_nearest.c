/*
 * Finds the k nearest of `count` points, and their squared distances in ascending order.
 * The points are in the order of a balanced k-d tree, whose node n has the children 2n and 2n + 1.
 */
static void find_nearest(const float *query, const float *points, const int32_t *split_axes,
    const float *splits, int32_t count, int k, int32_t *indices, float *distances)
{
    struct { int32_t node, start, stop; float bound; } pending[24];
    int pending_count = 0;
    int32_t node = 1, start = 0, stop = count;
    for (int rank = 0; rank < k; rank++) {
        indices[rank] = 0;
        distances[rank] = INFINITY;
    }
    for (;;) {
        while (stop - start > LEAF_SIZE) {
            int32_t middle = (start + stop) / 2;
            float offset = query[split_axes[node]] - splits[node];
            int is_upper = offset >= 0.0f;
            pending[pending_count].node = 2 * node + !is_upper;
            pending[pending_count].start = is_upper ? start : middle;
            pending[pending_count].stop = is_upper ? middle : stop;
            pending[pending_count++].bound = offset * offset;
            node = 2 * node + is_upper;
            start = is_upper ? middle : start;
            stop = is_upper ? stop : middle;
        }
        for (int32_t point = start; point < stop; point++) {
            float distance = 0.0f;
            int rank = k - 1;
            for (int32_t i = 0; i < FEATURE_COUNT; i++) {
                float offset = query[i] - points[point * FEATURE_COUNT + i];
                distance += offset * offset;
            }
            if (distance >= distances[rank])
                continue;
            for (; rank > 0 && distance < distances[rank - 1]; rank--) {
                indices[rank] = indices[rank - 1];
                distances[rank] = distances[rank - 1];
            }
            indices[rank] = point;
            distances[rank] = distance;
        }
        do {
            if (pending_count-- == 0)
                return;
        } while (pending[pending_count].bound >= distances[k - 1]);
        node = pending[pending_count].node;
        start = pending[pending_count].start;
        stop = pending[pending_count].stop;
    }
}
