// An input norm in forward.cu: once a tile is in shared memory, the block normalises it in place.
// It skips the zeros that stand for padding, and for channels that don't exist.
//
// A thread keeps the terms of one cell. Eight neighbouring threads take neighbouring slots of it,
// which lie in different banks.
#pragma once
#include "cuda/device/input_norm.cuh"
#include "cuda/engines/tiled/load.cuh"

template <class T, int THREADS>
INLINE void normalise_tile(u32 tile, const Region<T> &region, const InputNormParams &norm)
{
    constexpr int OCTETS = THREADS / 8, CELLS = T::CELLS < OCTETS ? T::CELLS : OCTETS;
    constexpr int PEERS = OCTETS / CELLS * 8; // the threads that share a cell
    constexpr int IN_FLIGHT = 4;
    const u32 octet = threadIdx.x / 8, peer = octet / CELLS * 8 + threadIdx.x % 8;
    const int cells = peer < PEERS ? min(T::CELLS, region.channels / CELL) : 0;
    NO_UNROLL
    for (int cell = octet % CELLS; cell < cells; cell += CELLS) {
        QuadTerms terms;
        terms.load(norm, region.corner.sample, region.corner.channel + cell * CELL);
        const u32 start = tile + cell * T::CELL_PITCH;
        fetch_and_put<TILE_SLOTS<T>, PEERS, IN_FLIGHT>(
            peer,
            [&](u32 slot, bool wanted) {
                return load_shared_quad(start + (wanted ? slot : peer) * T::SLOT_PITCH);
            },
            [&](u32 slot, const Quad &quad) {
                store_shared_quad_if(region.slot(slot).present, start + slot * T::SLOT_PITCH,
                                     terms.apply(norm, quad));
            });
    }
}
