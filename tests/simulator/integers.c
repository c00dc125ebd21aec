/* Arithmetic on integers and predicates, and moves. All of it works on values extended to 64 bits.
 */
#include "machine.h"

static u64 high_product(u64 a, u64 b, Type type)
{
    if (type.bits < 64)
        return a * b >> type.bits;
    return type.kind == SIGNED ? (u64)((__int128)(i64)a * (i64)b >> 64)
                               : (u64)((unsigned __int128)a * b >> 64);
}

static u64 quotient(u64 a, u64 b, Type type)
{
    if (b == 0)
        return UINT64_MAX;
    return type.kind != SIGNED ? a / b : (i64)b == -1 ? -a : (u64)((i64)a / (i64)b);
}

static inline bool below(u64 a, u64 b, Type type)
{
    const u64 bias = (u64)(type.kind == SIGNED) << 63;
    return (a ^ bias) < (b ^ bias);
}

static inline u64 shift_right(u64 a, u64 count, Type type)
{
    const u64 sign = (u64)((i64)a >> 63) & -(u64)(type.kind == SIGNED);
    return ((a ^ sign) >> (count & 63) & -(u64)(count < 64)) ^ sign;
}

static inline u64 funnel_count(u64 count, u32 flags)
{
    return flags & CLAMP && count > 32 ? 32 : flags & CLAMP ? count : count & 31;
}

static u64 extract(u64 a, u8 position, u8 length, Type type)
{
    const Type field = {type.kind, (int)min64(length, 64), false};
    return length ? extend(shift_right(a, position, type), field) : 0;
}

static u64 insert(u64 field, u64 into, u8 position, u8 length)
{
    const u64 mask = position < 64 ? low_bits(length) << position : 0;
    return (into & ~mask) | (field << (position & 63) & mask);
}

static inline u64 permute(u64 bytes, u64 selectors)
{
    u64 result = 0;
    for (int i = 0; i < 4; i++) {
        const u64 selector = selectors >> 4 * i;
        const u64 byte = bytes >> 8 * (selector & 7) & 0xFF;
        result |= (selector & 8 ? -(byte >> 7) & 0xFF : byte) << 8 * i;
    }
    return result;
}

static u64 look_up(u64 a, u64 b, u64 c, u64 table)
{
    u64 result = 0;
    for (int i = 0; i < 8; i++)
        result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) & -(table >> i & 1);
    return result;
}

static u64 reverse(u64 a, Type type)
{
    u64 result = 0;
    for (int i = 0; i < type.bits; i++)
        result = result << 1 | (a >> i & 1);
    return result;
}

static int bit_length(u64 a)
{
    return a ? 64 - __builtin_clzll(a) : 0;
}

/* The sources as they lie in their registers, and the first three as values of the type. */
#define RAW(i) sources[i][lane]
static u64 dot_bytes(u64 a, u64 b)
{
    u64 sum = 0;
    for (int shift = 0; shift < 32; shift += 8)
        sum += (a >> shift & 0xFF) * (b >> shift & 0xFF);
    return sum;
}

#define A extend(RAW(0), type)
#define B extend(RAW(1), type)
#define C extend(RAW(2), type)

#define OPERATIONS(X)                                                                              \
    X(add, "add", RAW(0) + RAW(1))                                                                 \
    X(sub, "sub", RAW(0) - RAW(1))                                                                 \
    X(mul_hi, "mul.hi", high_product(A, B, type))                                                  \
    X(mad_hi, "mad.hi", high_product(A, B, type) + RAW(2))                                         \
    X(mul, "mul.lo", RAW(0) * RAW(1))                                                              \
    X(mad, "mad.lo", RAW(0) * RAW(1) + RAW(2))                                                     \
    X(mul_wide, "mul.wide", (A) * (B))                                                             \
    X(mad_wide, "mad.wide", (A) * (B) + RAW(2))                                                    \
    X(div, "div", quotient(A, B, type))                                                            \
    X(rem, "rem", A - quotient(A, B, type) * B)                                                    \
    X(neg, "neg", -RAW(0))                                                                         \
    X(abs, "abs", (i64)A < 0 ? -A : A)                                                             \
    X(min, "min", below(A, B, type) ? A : B)                                                       \
    X(max, "max", below(A, B, type) ? B : A)                                                       \
    X(and, "and", RAW(0) & RAW(1))                                                                 \
    X(or, "or", RAW(0) | RAW(1))                                                                   \
    X(xor, "xor", RAW(0) ^ RAW(1))                                                                 \
    X(not, "not", ~RAW(0))                                                                         \
    X(lop3, "lop3", look_up(A, B, C, RAW(3)))                                                      \
    X(shl, "shl", RAW(0) << (RAW(1) & 63) & -(u64)((u32)RAW(1) < 64))                              \
    X(shr, "shr", shift_right(A, (u32)RAW(1), type))                                               \
    X(shf_l, "shf.l", (B << 32 | A) << funnel_count(C, flags) >> 32)                               \
    X(shf_r, "shf.r", (B << 32 | A) >> funnel_count(C, flags))                                     \
    X(bfe, "bfe", extract(A, RAW(1), RAW(2), type))                                                \
    X(bfi, "bfi", insert(A, B, RAW(2), RAW(3)))                                                    \
    X(prmt, "prmt", permute(B << 32 | A, C))                                                       \
    X(dp4a, "dp4a.u32.u32", dot_bytes(A, B) + C)                                                   \
    X(dp2a, "dp2a.lo.u32.u32", (A & 0xFFFF) * (B & 0xFF) + (A >> 16) * (B >> 8 & 0xFF) + C)        \
    X(popc, "popc", __builtin_popcountll(A))                                                       \
    X(clz, "clz", type.bits - bit_length(A))                                                       \
    X(bfind_shift, "bfind.shiftamt.u32", A ? type.bits - bit_length(A) : -1)                       \
    X(bfind, "bfind", bit_length(below(A, 0, type) ? ~A : A) - 1)                                  \
    X(brev, "brev", reverse(A, type))                                                              \
    X(setp, "setp", (flags & (below(A, B, type) ? LESS : A == B ? EQUAL : GREATER)) != 0)          \
    X(selp, "selp", RAW(1) ^ ((RAW(0) ^ RAW(1)) & -(RAW(2) & 1)))                                  \
    X(to_shared, "cvta.to.shared", RAW(0) - SHARED_WINDOW)                                         \
    X(cvta, "cvta", RAW(0) + (flags & SHARED ? SHARED_WINDOW : 0))

#define X(name, pattern, value)                                                                    \
    static void run_##name(Warp *warp, const Instruction *in)                                      \
    {                                                                                              \
        __attribute__((unused)) const Type type = in->opcode->types[0];                            \
        __attribute__((unused)) const u32 flags = in->opcode->flags;                               \
        const u64 *const sources[] = {operand(warp, in, 1), operand(warp, in, 2),                  \
                                      operand(warp, in, 3), operand(warp, in, 4)};                 \
        SET_LANES(warp, operand(warp, in, 0), value);                                              \
    }
OPERATIONS(X)
#undef X

static void convert(Warp *warp, const Instruction *in)
{
    const Type to = in->opcode->types[0];
    const Type from = in->opcode->types[1];
    const u64 *source = operand(warp, in, 1);
    SET_LANES(warp, operand(warp, in, 0), extend(extend(source[lane], from), to));
}

/* Either side may be a list of parts. */
static void move(Warp *warp, const Instruction *in)
{
    const int bits = in->opcode->types[0].bits * (in->opcode->types[0].paired + 1);
    const int parts = width(in, 1);
    const int pieces = width(in, 0);
    const u64 offset = in->operands[in->starts[1]].offset;
    const u64 *source = operand(warp, in, 1);
    Lanes whole;
    if (parts > 1) {
        memset(whole, 0, sizeof whole);
        for (int i = 0, size = bits / parts; i < parts; i++) {
            const u64 *part = element(warp, in, 1, i);
            EACH_LANE (lane)
                whole[lane] |= (part[lane] & low_bits(size)) << i * size;
        }
        source = whole;
    }
    for (int i = 0, size = bits / pieces; i < pieces; i++)
        SET_LANES(warp, element(warp, in, 0, i), (source[lane] + offset) >> i * size);
}

const Operation integer_operations[] = {
#define X(name, pattern, value) {pattern, run_##name, ANY_LANES},
    OPERATIONS(X)
#undef X
        {"cvt", convert, ANY_LANES},
    {"mov", move, ANY_LANES},
    {0},
};
