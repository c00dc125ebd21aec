// Copies any view to a channels-last tensor, with each pixel padded to a pitch of whole vectors of
// 16 bytes. A warp owns 32 channels of 64 pixels. A thread loads one vector's channels, WIDTH
// neighbouring pixels at a time, and transposes them in registers.
#include "cuda/stages/staging.cuh"

constexpr int LANES_ACROSS = STAGE_CHANNELS / VECTOR;
constexpr int RUN = WARP / LANES_ACROSS * WIDTH; // pixels that a warp loads at once

INLINE void copy(const StageParams &p, u32 first_channel, u32 first_pixel)
{
    const u32 lane = threadIdx.x % WARP;
    const u32 channel = first_channel + lane % LANES_ACROSS * VECTOR;
    const u32 first = first_pixel + lane / LANES_ACROSS * WIDTH;
    if (channel >= p.pitch)
        return;

    Word words[STAGE_PIXELS / RUN][WIDTH][VECTOR];
    UNROLL
    for (int run = 0; run < STAGE_PIXELS / RUN; run++) {
        const bool exists = first + run * RUN < p.pixels;
        const Element *from = source_at(p, channel, first + run * RUN);
        UNROLL
        for (int c = 0; c < VECTOR; c++, from += p.source.strides[1]) {
            const Vector<WIDTH> vector(from, exists && channel + c < p.channels);
            UNROLL
            for (int i = 0; i < WIDTH; i++)
                words[run][i][c] = vector.word(i);
        }
    }

    const u32 vectors = p.pitch / VECTOR;
    UNROLL
    for (int i = 0; i < STAGE_PIXELS / RUN * WIDTH; i++) {
        const Word(&elements)[VECTOR] = words[i / WIDTH][i % WIDTH];
        const auto word = [&](int w) {
            if constexpr (IS_16_BIT)
                return pick_pair(elements[2 * w], elements[2 * w + 1], i % WIDTH % 2);
            else
                return elements[w];
        };
        const u32 pixel = first + i / WIDTH * RUN + i % WIDTH;
        if (pixel < p.pixels)
            static_cast<uint4 *>(p.copy)[u64(pixel) * vectors + channel / VECTOR] = {
                word(0), word(1), word(2), word(3)};
    }
}

extern "C" __global__ void __launch_bounds__(STAGE_WARPS *WARP)
    fal_staging(const __grid_constant__ StageParams p)
{
    stage(p, copy);
}
