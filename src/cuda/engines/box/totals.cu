// Adds up the chunks of the core, and each chunk that lies wholly within some window. The first
// chunk of a line never does.
#include "cuda/engines/box/chunks.cuh"

extern "C" __global__ void __launch_bounds__(BOX_THREADS)
    fal_box_totals(const __grid_constant__ BoxParams p)
{
    const Item item(p);
    if (!item.exists)
        return;
    Real terms[EACH];
    if (HAS_CORE && item.chunk < p.core_chunks)
        item.load_core_terms(terms);
    else
        item.load_terms(terms, (item.chunk - p.core_chunks + 1) * CHUNK);
    const Real total = sum_over_lanes(sum_of(terms));
    if (item.lane == 0)
        item.totals()[item.chunk * p.totals.strides[ALONG]] = total;
}
