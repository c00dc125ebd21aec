// Comes before a run that is timed. It keeps its stream busy for a number of clock cycles while the
// host queues that run, and reads the ballast, which pushes all else out of L2.
extern "C" __global__ void fal_stall(long long cycles, const volatile char *ballast, int step)
{
    const long long start = clock64();
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    if (ballast)
        static_cast<void>(char(ballast[1LL * thread * step]));
    while (thread == 0 && clock64() - start < cycles) {
    }
}
