// Copies any view of float32 to one dense line for each channel, which runs through the pixels of
// all samples and is padded to whole vectors of 16 bytes. A warp owns 32 channels of 64 pixels. A
// thread loads one vector's pixels, WIDTH neighbouring channels at a time.
#include "cuda/stages/staging.cuh"

constexpr int LANES_ALONG = STAGE_PIXELS / VECTOR;
constexpr int RUN = WARP / LANES_ALONG * WIDTH; // channels that a warp loads at once

INLINE void copy(const StageParams &p, u32 first_channel, u32 first_pixel)
{
    const u32 lane = threadIdx.x % WARP;
    const u32 pixel = first_pixel + lane % LANES_ALONG * VECTOR;
    const u32 first = first_channel + lane / LANES_ALONG * WIDTH;
    if (pixel >= p.pixels)
        return;

    Word words[STAGE_CHANNELS / RUN][WIDTH][VECTOR];
    UNROLL
    for (int i = 0; i < VECTOR; i++) {
        const Element *from = source_at(p, first, pixel + i);
        UNROLL
        for (int run = 0; run < STAGE_CHANNELS / RUN; run++, from += RUN * p.source.strides[1]) {
            const Vector<WIDTH> vector(from,
                                       pixel + i < p.pixels && first + run * RUN < p.channels);
            UNROLL
            for (int c = 0; c < WIDTH; c++)
                words[run][c][i] = vector.word(c);
        }
    }

    const u32 vectors = (p.pixels + VECTOR - 1) / VECTOR;
    UNROLL
    for (int i = 0; i < STAGE_CHANNELS / RUN * WIDTH; i++) {
        const Word(&elements)[VECTOR] = words[i / WIDTH][i % WIDTH];
        const u32 channel = first + i / WIDTH * RUN + i % WIDTH;
        if (channel < p.channels)
            static_cast<uint4 *>(p.copy)[u64(channel) * vectors + pixel / VECTOR] = {
                elements[0], elements[1], elements[2], elements[3]};
    }
}

extern "C" __global__ void __launch_bounds__(STAGE_WARPS *WARP)
    fal_staging_planes(const __grid_constant__ StageParams p)
{
    stage(p, copy);
}
