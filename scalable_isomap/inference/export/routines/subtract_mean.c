static void subtract_mean(float *values, int32_t count)
{
    float sum = 0.0f;
    for (int32_t i = 0; i < count; i++)
        sum += values[i];
    for (int32_t i = 0; i < count; i++)
        values[i] -= sum / (float)count;
}
