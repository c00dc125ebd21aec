// The forward pass or the input gradient as a GEMM, on any GPU and in any type. M is a box of
// output pixels, N is result channels, and K is (tap, source channel). A warp owns MMAS_M x 16
// pixels and all BLOCK_N columns (mma.cuh), and stores them straight from its registers
// (store.cuh).
//
// A pipeline stage holds a tile of the source (load.cuh) and a panel of packed weights (panel.cuh),
// for one block of channels and one block of taps. Blocks are persistent. All threads both load and
// multiply, and the loads run STAGES - 1 stages ahead, into the next work tile too.
//
// In a strided input gradient, the phases of an axis are either serial, each a work tile of its
// own, or lie side by side in N. There, the taps that a phase lacks are structural zeros
// (device/confined.cuh).
#include "cuda/device/confined.cuh"
#include "cuda/engines/portable/store.cuh"

constexpr int BLOCK_K = BLOCK_TAPS * BLOCK_C; // of a stage

// Loads end in the first half of a stage, or sooner if they must arrive within it.
constexpr int LOADING_STEPS = STAGES > 2 ? (STEPS + 1) / 2 : (STEPS + 3) / 4;

// A buffer of the pipeline, and the parity of its barrier.
struct Stage {
    u32 index = 0, parity = 0;

    INLINE u32 panel() const
    {
        return shared_base() + index * STAGE_BYTES;
    }

    INLINE u32 tile() const
    {
        return panel() + PANEL_BYTES;
    }

    INLINE void advance()
    {
        index = index + 1 == STAGES ? 0 : index + 1;
        parity ^= index == 0;
    }

#ifdef WGMMA_SHAPE
    // TMA brings the panels, so that wgmma can read them without a proxy fence.
    INLINE Barrier arrival() const
    {
        return {shared_base() + STAGES * STAGE_BYTES + index * 8};
    }

    static INLINE void init()
    {
        if (threadIdx.x < STAGES) {
            Stage{threadIdx.x}.arrival().init(1);
            fence_proxy_async();
        }
        __syncthreads();
    }

    INLINE void load_panel(const char *from, bool wanted, int part) const
    {
        if (part == 0 && wanted && threadIdx.x == 0) {
            arrival().arrive_expecting(PANEL_BYTES);
            tma_load_bytes(panel(), from, PANEL_BYTES, arrival());
        }
    }

    INLINE void await() const
    {
        await_stage();
        arrival().wait(parity);
    }
#else
    static INLINE void init()
    {
    }

    INLINE void load_panel(const char *from, bool wanted, int part) const
    {
        constexpr int ROUND = THREADS * 16; // bytes
        do_part<(PANEL_BYTES + ROUND - 1) / ROUND, LOADING_STEPS>(part, [&](int round) {
            const u32 own = threadIdx.x * 16;
            if ((round + 1) * ROUND <= PANEL_BYTES || round * ROUND + own < PANEL_BYTES)
                copy_or_clear<16>(panel() + own + round * ROUND, opaque(from + own) + round * ROUND,
                                  wanted);
        });
    }

    INLINE void await() const
    {
        await_stage();
    }
#endif
};

// The stage that the block loads next.
class StageLoader
{
    const Params &p;
    Stage stage;
    u32 index = blockIdx.x;
    WorkTile work;
    int c_block = 0;
    int tap_blocks[3] = {}; // that are done, of the work tile's

    // A phase without a tap has no stage to load.
    INLINE void find_work()
    {
        NO_UNROLL
        for (; index < p.work_tiles; index += gridDim.x) {
            work = WorkTile(p, index);
            if (!HAS_EMPTY_PHASES || work.stages(p) > 0)
                return;
        }
    }

    INLINE const char *panel() const
    {
        u32 number = work.group * p.n_blocks.value + work.n_block;
        UNROLL
        for (int axis = 0; axis < 3; axis++)
            if (is_looped(1 + axis))
                number = number * p.tap_blocks[axis] + work.phase(p, axis).first_block +
                         tap_blocks[axis];
        return static_cast<const char *>(p.weights) +
               u64(number * p.c_blocks + c_block) * PANEL_BYTES;
    }

  public:
    INLINE StageLoader(const Params &p, Stage first) : p(p), stage(first), work(p, index)
    {
        find_work();
    }

    // Gives a function that starts the stage's copies, in LOADING_STEPS parts.
    INLINE auto loads() const
    {
        Index start[PIXEL_DIMS] = {work.first_output(0)};
        UNROLL
        for (int dim = 1; dim < PIXEL_DIMS; dim++)
            start[dim] = work.first_output(dim) * stride(dim) - work.phase(p, dim - 1).before +
                         tap_blocks[dim - 1] * tap_block(dim) * spacing(dim);
        const bool wanted = index < p.work_tiles;
        const TileCopy tile(p.source, stage.tile(), start, work.group, c_block, wanted);
        return [tile, wanted, to = stage, from = panel()](int part) {
            to.load_panel(from, wanted, part);
            do_part<TileCopy::ITEMS, LOADING_STEPS>(part, [&](int item) { tile.start(item); });
            if (part == LOADING_STEPS - 1)
                commit_stage();
        };
    }

    INLINE void advance()
    {
        stage.advance();
        bool carry = ++c_block == p.c_blocks;
        c_block = carry ? 0 : c_block;
        UNROLL
        for (int axis = 2; axis >= 0; axis--) {
            if (!is_looped(1 + axis))
                continue;
            tap_blocks[axis] += carry;
            carry = tap_blocks[axis] == work.phase(p, axis).tap_blocks;
            tap_blocks[axis] = carry ? 0 : tap_blocks[axis];
        }
        if (carry && index < p.work_tiles) {
            index += gridDim.x;
            find_work();
        }
    }
};

// A thread's rows of A. Rows past the box repeat its last pixel.
class PixelRows
{
    int offsets[ROWS];

  public:
    INLINE PixelRows()
    {
        UNROLL
        for (int row = 0; row < ROWS; row++)
            offsets[row] = opaque(pixel_offset(min(block_row(row), BOX_PIXELS - 1)) * REAL_BYTES);
    }

    // With few channels a quad spans several taps, and the last step may run past the stage's K.
    INLINE auto in(u32 tile) const
    {
        return [this, tile](int row, int quad, int k) {
            if constexpr (BLOCK_C % STEP_K == 0)
                return shared_at<Real>(tile + k * CHANNEL_PITCH * REAL_BYTES +
                                       offsets[row])[tap_offset(quad * QUAD)];
            const bool exists = (quad + 1) * QUAD <= BLOCK_K || quad * QUAD + k < BLOCK_K;
            return exists ? shared_at<Real>(tile + offsets[row])[tap_offset(quad * QUAD + k)] : 0;
        };
    }
};

// Takes a stage's non-finite elements out of its MMAs: their products are added one by one, and
// zeros take their place in the tile.
INLINE void confine_non_finite(Accumulators &acc, const PixelRows &rows, Stage stage)
{
    constexpr int REALS = (STAGE_BYTES - PANEL_BYTES) / sizeof(Real);
    const KQuad *const panel = shared_at<KQuad>(stage.panel());
    const auto gather_a = rows.in(stage.tile());
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        NO_UNROLL
        for (int k = 0; k < BLOCK_K; k++) {
            const Real a = gather_a(row, k / QUAD, k % QUAD);
            if (isfinite(a))
                continue;
            UNROLL
            for (int i = 0; i < BLOCK_N / 4; i++) {
                const Real b =
                    panel[k / QUAD * QUAD_PITCH + block_column(i / 2) + i % 2].values[k % QUAD];
                if (!is_structural_zero(b))
                    acc_at(acc, row, i / 2, i % 2) += a * b;
            }
            if (isnan(a)) // the tap's other channels reach the same accumulators
                k += BLOCK_C - 1 - k % BLOCK_C;
        }
    }
    __syncthreads();
    NO_UNROLL
    for (int i = threadIdx.x; i < REALS; i += THREADS) {
        Real &value = shared_at<Real>(stage.tile())[i];
        value = isfinite(value) ? value : 0;
    }
    __syncthreads();
}

// A non-finite element of A makes its whole row of accumulators so.
INLINE bool met_non_finite(Accumulators &acc)
{
    Real probe = 0;
    UNROLL
    for (int row = 0; row < ROWS; row++)
        probe += acc_at(acc, row, 0, 0) * 0;
    return __any_sync(ALL_LANES, isnan(probe));
}

// Runs the pipeline over all of the block's work tiles. A work tile in it cannot be repeated, so a
// warp that meets a non-finite element stores no more, and notes the tile in `unstored`. A second
// pass, which is CONFINED, stores from there on.
template <bool CONFINED>
INLINE void run_pipeline(const Params &p, const PixelRows &rows, Stage &stage, u32 &unstored)
{
    StageLoader loader(p, stage);
    NO_UNROLL
    for (int ahead = 1; ahead < STAGES; ahead++) {
        const auto loads = loader.loads();
        UNROLL
        for (int part = 0; part < LOADING_STEPS; part++)
            loads(part);
        loader.advance();
    }

    NO_UNROLL
    for (u32 index = blockIdx.x; index < p.work_tiles; index += gridDim.x) {
        Accumulators acc = {};
        NO_UNROLL
        for (int stages = WorkTile(p, index).stages(p); stages > 0; stages--) {
            stage.await();
            if constexpr (CONFINED)
                confine_non_finite(acc, rows, stage);
            add_stage(acc, rows.in(stage.tile()), shared_at<KQuad>(stage.panel()), loader.loads());
            loader.advance();
            stage.advance();
        }
        if (STRUCTURAL_ZEROS && !CONFINED && met_non_finite(acc))
            unstored = min(unstored, index);
        if (!STRUCTURAL_ZEROS || CONFINED == (index >= unstored))
            store_work_tile(p, WorkTile(p, opaque(index)), acc);
    }
    if constexpr (ARCH >= 80)
        cp_async_wait();
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    fal_portable_forward(const __grid_constant__ Params p)
{
    Stage::init();
    const PixelRows rows;
    grid_dependency_wait();
    Stage stage;
    u32 unstored = p.work_tiles;
    run_pipeline<false>(p, rows, stage, unstored);
    if constexpr (STRUCTURAL_ZEROS)
        if (__syncthreads_or(unstored < p.work_tiles))
            run_pipeline<true>(p, rows, stage, unstored);
}
