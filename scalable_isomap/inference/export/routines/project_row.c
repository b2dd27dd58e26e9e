/* Replaces the values by their principal scores, and returns the residual's squared norm. */
static float project_row(float *values, int32_t count, int32_t axis_count, const float *mean,
    const float *axes, float *scores)
{
    float squared_residual = 0.0f;
    for (int32_t axis = 0; axis < axis_count; axis++)
        scores[axis] = 0.0f;
    for (int32_t i = 0; i < count; i++) {
        values[i] -= mean[i];
        for (int32_t axis = 0; axis < axis_count; axis++)
            scores[axis] += values[i] * axes[i * axis_count + axis];
    }
    for (int32_t i = 0; i < count; i++) {
        float residual = values[i];
        for (int32_t axis = 0; axis < axis_count; axis++)
            residual -= scores[axis] * axes[i * axis_count + axis];
        squared_residual += residual * residual;
    }
    for (int32_t axis = 0; axis < axis_count; axis++)
        values[axis] = scores[axis];
    return squared_residual;
}
