/* Helpers for the loops that lockstep.py writes. This file is compiled after instructions.h. */

#define WHOLE_WARP 0xffffffffu
#define FOR_LANES _Pragma("GCC ivdep") for (u64 lane = 0; lane < 32; lane++) { \
    Thread *const thread = threads + lane; char *const frame = thread->frame;
#define END_LANES }

/* A row has the values that the 32 lanes load, side by side. `values` is the memory itself if their addresses are
   consecutive, and otherwise `copy`. */
#define ROW(nbytes) struct { char copy[32 * nbytes] __attribute__((aligned(64))), *values; }

/* Returns the memory of a row whose addresses are consecutive and in the window, and otherwise 0. */
INLINE char *row_in_place(const Window *window, const u64 *addresses, char *last_values, u64 nbytes) {
    u64 first = access_number(addresses[0] - window->start, nbytes), scattered = 0;
    if (addresses[31] - addresses[0] != 31 * nbytes || first >= window->size || first + 31 >= window->size) return 0;
    for (u64 lane = 0; lane < 32; lane++) scattered |= (addresses[lane] - lane * nbytes) ^ addresses[0];
    if (scattered) return 0;
    char *values = window->host + first * nbytes;
    /* A grid-stride loop's rows are too far apart for the CPU to follow, so this fetches one two passes ahead. */
    for (u64 at = 0; at < 32 * nbytes; at += 64) __builtin_prefetch(values + 2 * (values - last_values) + at);
    return values;
}

/* Copies a row, and returns 0 if an address is misaligned or outside the window. One function for each size builds
   faster than an inlined copy for each load. */
#define DEFINE_GATHER(nbytes) \
    static __attribute__((noinline)) char *gather_##nbytes(const Window *window, const u64 *addresses, char *copy) { \
        u64 start = window->start, size = window->size, outside = 0; \
        for (u64 lane = 0; lane < 32; lane++) outside |= access_number(addresses[lane] - start, nbytes) >= size; \
        if (outside) return 0; \
        const char *host = window->host; \
        _Pragma("GCC unroll 32") for (u64 lane = 0; lane < 32; lane++) \
            __builtin_memcpy(copy + lane * nbytes, host + (addresses[lane] - start), nbytes); \
        return copy; \
    }
DEFINE_GATHER(1) DEFINE_GATHER(2) DEFINE_GATHER(4) DEFINE_GATHER(8) DEFINE_GATHER(16) DEFINE_GATHER(32)

/* Where the window does not serve, each lane makes its own access, which finds another window or faults. */
#define LOAD_ROW(row, nbytes, window, lane_pointer) \
    row.values = row_in_place(window, addresses, row.values, nbytes) ?: gather_##nbytes(window, addresses, row.copy); \
    if (RARELY(!row.values)) { \
        row.values = row.copy; \
        for (u64 lane = 0; lane < 32; lane++) { \
            Thread *const thread = threads + lane; \
            __builtin_memcpy(row.copy + lane * nbytes, lane_pointer, nbytes); \
        } \
    }
#define LOAD_MAPPED_ROW(row, nbytes, site) LOAD_ROW(row, nbytes, (sites + site), MAPPED(site, addresses[lane], nbytes))
#define LOAD_SHARED_ROW(row, nbytes) \
    LOAD_ROW(row, nbytes, (&(Window){0, shared_bytes / nbytes, block_memory}), SHARED(addresses[lane], nbytes))
