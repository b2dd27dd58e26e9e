static void apply_affine_map(const float *query, const float *prototype, int32_t cell,
    int32_t dimension_count, const float *coordinates, const float *jacobians, float *embedding)
{
    for (int32_t axis = 0; axis < dimension_count; axis++) {
        const float *gradient = jacobians + (cell * dimension_count + axis) * FEATURE_COUNT;
        float displacement = 0.0f;
        for (int32_t i = 0; i < FEATURE_COUNT; i++)
            displacement += gradient[i] * (query[i] - prototype[i]);
        embedding[axis] = coordinates[cell * dimension_count + axis] + displacement;
    }
}
