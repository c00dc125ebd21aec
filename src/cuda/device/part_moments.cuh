// Where a work tile's moments go; stages/epilogue_moments.h describes the parts.
#pragma once
#include "cuda/device/types.cuh"

// Whether this work tile is the last that its block adds to a part.
INLINE bool ends_part(const PartialMoments &partials, u32 work_tile)
{
    return take(work_tile, partials.sample_tiles) + partials.stride.value >=
           partials.sample_tiles.value;
}

// Where part 0 of a set lies. The others follow SECTOR_SETS apart.
INLINE u64 start_of_set(u64 set, u32 parts)
{
    return set / SECTOR_SETS * SECTOR_SETS * parts + set % SECTOR_SETS;
}

INLINE PartMoments &part_at(const PartialMoments &partials, u32 sample, u32 part, u32 channel)
{
    const u64 start = start_of_set(u64(sample) * u32(partials.channels) + channel, partials.parts);
    return partials.data[start + u64(part) * SECTOR_SETS];
}

// One channel of the work tile's part. `writer` tells apart those who share the tile's pixels.
INLINE PartMoments &part_of(const PartialMoments &partials, u32 work_tile, int writer, int channel)
{
    u32 in_sample = take(work_tile, partials.sample_tiles);
    u32 walk = take(in_sample, partials.stride);
    take(walk, partials.n_blocks);
    return part_at(partials, work_tile, walk * partials.writers + writer, channel);
}
