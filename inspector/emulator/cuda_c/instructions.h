/* Helpers for the C that PTX instructions are translated to. This file is compiled after threads.h. */
#include <fenv.h>
#include <time.h>

#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(a, least, most) MIN(MAX(a, least), most)
#define REINTERPRET(From, To, value) ((union { From from; To to; }){value}.to)

/* Control flow. These macros use the variables of the function that translation.py writes. */

#define ASK(request, ...) launch->ask(thread, request, (u64[]){__VA_ARGS__})
#define FAIL(request, ...) (ASK(request, __VA_ARGS__), __builtin_unreachable())
#define USE_FUEL() if (RARELY(--fuel < 0)) fuel = launch->refuel(thread)
#define STOP(reason, point) thread->resume = point; warp->stopped[reason] |= 1u << lane; goto next_lane; resume_##point:

/* Every function's frame starts with this header, followed by the addresses of its arguments and its saved registers.
   */
typedef struct { char *caller; u64 locals; u32 return_point; } Frame;

#define CALL(from, to, point, ...) { \
    struct frame_##to *callee = (void *)(frame + sizeof(struct frame_##from)); \
    u64 locals = (from ? ((Frame *)frame)->locals : (u64)thread->locals) + LOCAL_BYTES_##from; \
    if ((char *)(callee + 1) > thread->stack + STACK_BYTES) FAIL("stack_overflow", 0); \
    if (locals + LOCAL_BYTES_##to > (u64)thread->locals + LOCAL_BYTES) FAIL("stack_overflow", 0); \
    u64 arguments[] = {__VA_ARGS__}; \
    __builtin_memcpy(callee->arguments, arguments, MIN(sizeof arguments, sizeof callee->arguments)); \
    *callee->start = (Frame){frame, locals, point}; \
    thread->frame = frame = (char *)callee; \
    USE_FUEL(); \
    goto function_##to; \
}

INLINE u64 nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* Memory. Rotating an offset gives an element index, or a huge number if it is misaligned, so one test checks both. */

INLINE u64 access_number(u64 offset, u64 nbytes) {
    int shift = __builtin_ctz(nbytes);
    return offset >> shift | offset << (-shift & 63);
}

INLINE char *mapped(Launch *launch, Thread *thread, Window *site, u64 address, u64 nbytes) {
    u64 offset = address - site->start;
    if (RARELY(access_number(offset, nbytes) >= site->size)) return launch->reach(thread, site, address, nbytes);
    /* In a grid-stride loop, the next threads use the next lines, in more streams than the CPU follows. */
    __builtin_prefetch(site->host + offset + 128, 0, 2);
    return site->host + offset;
}

INLINE char *shared(Launch *launch, Thread *thread, char *memory, u64 size, u32 offset, u64 nbytes) {
    if (RARELY(access_number(offset, nbytes) >= size / nbytes))
        FAIL(offset % nbytes ? "misaligned" : "outside_shared", offset, nbytes);
    return memory + offset;
}

#define MAPPED(site, address, nbytes) mapped(launch, thread, sites + site, address, nbytes)
#define SHARED(address, nbytes) shared(launch, thread, block_memory, shared_bytes, address, nbytes)
#define IS_SHARED(address) ((address) - (u64)block_memory < shared_bytes)
#define IS_LOCAL(address) ((address) - (u64)thread->locals < LOCAL_BYTES)

/* Warps. `members` are the lanes that took part in the exchange. */

static u32 ballot(const Warp *warp, u32 members) {
    u32 lanes = 0;
    for (u32 lane = 0; lane < 32; lane++) lanes |= (u32)(warp->values[lane] != 0) << lane;
    return lanes & members;
}

static u32 matching(const Warp *warp, u32 members, u64 value) {
    u32 lanes = 0;
    for (u32 lane = 0; lane < 32; lane++) lanes |= (u32)(warp->values[lane] == value) << lane;
    return lanes & members;
}

/* Integers. */

INLINE u64 low_bits(u32 count) { return count >= 64 ? -1ull : (1ull << count) - 1; }
INLINE u32 leading_zeros(u64 a) { return a ? __builtin_clzll(a) : 64; }

INLINE u64 reverse_bits(u64 a) {
    a = (a & 0x5555555555555555) << 1 | (a >> 1 & 0x5555555555555555);
    a = (a & 0x3333333333333333) << 2 | (a >> 2 & 0x3333333333333333);
    return __builtin_bswap64((a & 0x0f0f0f0f0f0f0f0f) << 4 | (a >> 4 & 0x0f0f0f0f0f0f0f0f));
}

/* A signed `a` arrives sign-extended, so a field that reaches past its top bit is filled with the sign. */
INLINE u64 extract_field(s128 a, u8 start, u8 count, int is_signed) {
    u64 field = a >> MIN(start, 64) & low_bits(count);
    return is_signed && count && field >> MIN(count - 1, 63) ? field | ~low_bits(count) : field;
}

INLINE u64 insert_field(u64 field, u64 into, u8 start, u8 count) {
    return start > 63 ? into : (into & ~(low_bits(count) << start)) | (field & low_bits(count)) << start;
}

INLINE u32 permute_bytes(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        s8 byte = ((u64)high << 32 | low) >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}

INLINE u32 look_up_logic(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int i = 0; i < 8; i++)
        if (table >> i & 1) result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
    return result;
}

static u32 find_set_bit(u32 mask, u32 base, s32 count) {
    if (!count) return base < 32 && mask >> base & 1 ? base : -1;
    for (s32 step = count > 0 ? 1 : -1; base < 32; base += step)
        if (mask >> base & 1 && !(count -= step)) return base;
    return -1;
}

/* Floats. A narrow float is computed as a double, and is rounded once, when it is written. */

enum { rn = FE_TONEAREST, rz = FE_TOWARDZERO, rm = FE_DOWNWARD, rp = FE_UPWARD, rna = -1 };

/* The operands must be volatile, which keeps the compiler from moving the work out of the mode. */
#define ROUNDED(mode, Result, expression) \
    ({ fesetround(mode); volatile Result result = expression; fesetround(rn); result; })

/* Every `expf` has a directed fma, and changing the rounding mode is slow. This corrects the nearest result by its
   exact error instead. */
static inline f32 rounded_fma(f32 a, f32 b, f32 c, int mode) {
    f64 product = (f64)a * b, sum = product + c, part = sum - product;
    f32 nearest = sum;
    if (RARELY(!__builtin_isnormal(nearest))) {
        volatile f32 held = a;
        return ROUNDED(mode, f32, __builtin_fmaf(held, b, c));
    }
    f64 excess = (sum - nearest) + ((product - (sum - part)) + (c - part)), outward = sum > 0 ? excess : -excess;
    int step = mode == (sum > 0 ? rp : rm) ? outward > 0 : -(outward < 0);
    return REINTERPRET(u32, f32, REINTERPRET(f32, u32, nearest) + step);
}

INLINE f64 to_integral(f64 a, int mode) {
    if (mode == rn || mode == rna) return mode == rn ? __builtin_rint(a) : __builtin_round(a);
    return mode == rz ? __builtin_trunc(a) : mode == rm ? __builtin_floor(a) : __builtin_ceil(a);
}

INLINE f64 least(f64 a, f64 b) { return a < b || b != b || (a == b && __builtin_signbit(a)) ? a : b; }
INLINE f64 greatest(f64 a, f64 b) { return a > b || b != b || (a == b && !__builtin_signbit(a)) ? a : b; }
INLINE f64 power_of_two(int exponent) { return REINTERPRET(u64, f64, (u64)(exponent + 1023) << 52); }

/* A format lists the exponent's bits, the fraction's bits, and the code of the largest finite number. */
#define FORMAT_f16 5, 10, 0x7bff
#define FORMAT_bf16 8, 7, 0x7f7f
#define FORMAT_tf32 8, 10, 0x3fbff
#define FORMAT_e4m3 4, 3, 0x7e
#define FORMAT_e5m2 5, 2, 0x7b

/* Inlining these two would nearly double the time to build a kernel that uses them. */
static __attribute__((noinline)) f64 widen(u32 code, int exponent_bits, int fraction_bits, u32 largest) {
    u32 sign = 1 << (exponent_bits + fraction_bits), one = 1 << fraction_bits, magnitude = code & (sign - 1);
    int exponent = MAX(magnitude >> fraction_bits, 1), bias = (1 << (exponent_bits - 1)) - 1;
    f64 value = (s32)(magnitude - (exponent - 1) * one) * power_of_two(exponent - bias - fraction_bits);
    if (RARELY(magnitude > largest)) value = magnitude % one ? __builtin_nan("") : __builtin_inf();
    return REINTERPRET(u64, f64, REINTERPRET(f64, u64, value) | (u64)!!(code & sign) << 63);
}

static __attribute__((noinline)) u32 narrow(
    f64 value, int exponent_bits, int fraction_bits, u32 largest, int mode, int saturates
) {
    u32 sign = 1 << (exponent_bits + fraction_bits);
    if (RARELY(value != value)) return sign - 1;
    u64 bits = REINTERPRET(f64, u64, value);
    int lowest = 2 - (1 << (exponent_bits - 1)), exponent = MAX((int)(bits >> 52 & 0x7ff) - 1023, lowest);
    u32 magnitude = -1;
    if (exponent < 256) {
        f64 units = to_integral(value * power_of_two(fraction_bits - exponent), mode);
        magnitude = ((exponent - lowest) << fraction_bits) + (s32)__builtin_fabs(units);
    }
    if (RARELY(magnitude > largest)) {
        int is_inward = mode == rz || mode == (value < 0 ? rp : rm);
        magnitude = largest + !(saturates || (is_inward && !__builtin_isinf(value)));
    }
    return magnitude | sign * (u32)(bits >> 63);
}
