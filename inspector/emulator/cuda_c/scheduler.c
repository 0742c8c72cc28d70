/* Runs a grid on one thread of the host. This file is compiled after threads.h.

Each of the kernel's threads runs until it has to wait. Blocks run one after the other, unless they poll: what they wait
for may be a block that has not begun, so more of them are then made resident. */
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

enum { KNOWN_WINDOWS = 64, FUEL = 1 << 20, PATIENT_ROUNDS = 16 };

typedef struct {
    Launch launch;
    const Kernel *kernel;
    u32 threads, warps;
    u64 block_bytes;
    Block *resident, *spare;
    Window known[KNOWN_WINDOWS];
    u32 windows_opened;
    jmp_buf way_out;
} Run;

#define EACH_LANE(lane, mask) for (u32 left = (mask), lane; left && (lane = __builtin_ctz(left), 1); left &= left - 1)

static void ask(Thread *thread, const char *request, u64 *words) {
    Block *block = thread->block;
    Run *run = (Run *)block->launch;
    u64 place[] = {block->x, block->y, block->z, thread->x, thread->y, thread->z, (u64)block->memory, run->block_bytes};
    if (run->launch.ask_python(request, place, words)) longjmp(run->way_out, 1);
}

static s64 refuel(Thread *thread) {
    ask(thread, "poll", NULL);
    return FUEL;
}

static int holds(Window window, u64 address, u64 nbytes) {
    return address - window.start < window.size && address - window.start + nbytes <= window.size;
}

static Window find_window(Thread *thread, u64 address, u64 nbytes) {
    Run *run = (Run *)thread->block->launch;
    Window own = {(u64)thread->block->memory, run->block_bytes, thread->block->memory};
    Window parameters = {run->launch.parameters, run->launch.parameter_bytes, (char *)run->launch.parameters};
    if (holds(own, address, nbytes)) return own;
    if (holds(parameters, address, nbytes)) return parameters;
    for (u32 i = 0; i < KNOWN_WINDOWS; i++)
        if (holds(run->known[i], address, nbytes)) return run->known[i];
    u64 words[3] = {address, nbytes};
    ask(thread, "find_window", words);
    return run->known[run->windows_opened++ % KNOWN_WINDOWS] = (Window){words[0], words[1], (char *)words[2]};
}

/* Resolves an access that falls outside the window cached for its site, and caches the new window. */
static char *reach(Thread *thread, Window *site, u64 address, u64 nbytes) {
    if (address % nbytes) ask(thread, "misaligned", (u64[]){address, nbytes});
    Window found = find_window(thread, address, nbytes);
    u64 skipped = -found.start % nbytes;
    *site = (Window){found.start + skipped, (found.size - skipped) / nbytes, found.host + skipped};
    return found.host + (address - found.start);
}

static u32 stopped_lanes(const Warp *warp) {
    u32 lanes = 0;
    for (int reason = 0; reason < REASONS; reason++) lanes |= warp->stopped[reason];
    return lanes;
}

/* Releases every exchange whose members have all arrived or exited, and returns their lanes. */
static u32 complete_exchanges(Warp *warp) {
    u32 live = stopped_lanes(warp), released = 0;
    for (u32 unseen = warp->stopped[EXCHANGING]; unseen;) {
        u32 members = warp->threads[__builtin_ctz(unseen)].members, arrived = 0;
        EACH_LANE(lane, unseen) arrived |= (u32)(warp->threads[lane].members == members) << lane;
        unseen &= ~arrived;
        if (members & live & ~arrived) continue;
        EACH_LANE(lane, arrived) warp->values[lane] = warp->threads[lane].value, warp->threads[lane].members = arrived;
        released |= arrived;
    }
    warp->stopped[EXCHANGING] &= ~released;
    return released;
}

/* Takes the lanes that are furthest behind, so that a warp reconverges after a branch. */
static u32 take_hindmost(Warp *warp) {
    u32 least = -1, lanes = 0;
    EACH_LANE(lane, warp->stopped[IN_STEP]) {
        u32 resume = warp->threads[lane].resume;
        if (resume < least) least = resume, lanes = 0;
        lanes |= (u32)(resume == least) << lane;
    }
    warp->stopped[IN_STEP] &= ~lanes;
    return lanes;
}

/* Runs one group of the warp's lanes to their next stop. Returns whether the warp may be able to go further. */
static int step_warp(Run *run, Block *block, Warp *warp) {
    u32 lanes = warp->ready;
    warp->ready = 0;
    if (!lanes && warp->stopped[EXCHANGING]) lanes = complete_exchanges(warp);
    if (!lanes && !(lanes = take_hindmost(warp))) return 0;
    run->kernel->run(&run->launch, block, warp, lanes);
    return warp->stopped[EXCHANGING] || warp->stopped[IN_STEP];
}

/* Opens the complete barriers, and returns whether any opened. With no count, a barrier waits for all live threads. */
static int open_barriers(Run *run, Block *block) {
    u32 threads[REASONS] = {0}, reasons = 0, opened = 0;
    for (Warp *warp = block->warps; warp < block->warps + run->warps; warp++)
        for (int reason = 0; reason < REASONS; reason++) threads[reason] |= warp->stopped[reason];
    for (int reason = 0; reason < REASONS; reason++) reasons += threads[reason] != 0;
    for (int reason = AT_BARRIER; reason < REASONS; reason++) {
        if (!threads[reason]) continue;
        Barrier *barrier = block->barriers + reason - AT_BARRIER;
        u32 arrivals = 0, whole_warps = 0;
        for (Warp *warp = block->warps; warp < block->warps + run->warps; warp++) {
            arrivals += __builtin_popcount(warp->stopped[reason]);
            whole_warps += barrier->expected && warp->stopped[reason] && warp->stopped[reason] == stopped_lanes(warp);
        }
        if (reasons > 1 && !(barrier->expected && 32 * whole_warps >= barrier->expected)) continue;
        *barrier = (Barrier){.last_votes = barrier->votes, .last_arrivals = arrivals};
        for (Warp *warp = block->warps; warp < block->warps + run->warps; warp++)
            warp->ready |= warp->stopped[reason], warp->stopped[reason] = 0;
        opened = 1;
    }
    return opened;
}

/* Runs a block until its remaining threads only poll or wait for polling ones. Returns whether it has finished. */
static int take_turn(Run *run, Block *block) {
    Warp *end = block->warps + run->warps;
    for (int goes_on = 1; goes_on || open_barriers(run, block);) {
        goes_on = 0;
        for (Warp *warp = block->warps; warp < end; warp++) goes_on |= step_warp(run, block, warp);
    }
    Thread *waiting = NULL;
    u32 polls = 0;
    for (Warp *warp = block->warps; warp < end; warp++) {
        if (!waiting && stopped_lanes(warp)) waiting = warp->threads + __builtin_ctz(stopped_lanes(warp));
        polls |= warp->stopped[IN_STEP] = warp->stopped[POLLING];
        warp->stopped[POLLING] = 0;
    }
    if (waiting && !polls) ask(waiting, "deadlock", NULL);
    if ((run->launch.fuel -= run->threads) < 0) run->launch.fuel = refuel(block->warps->threads);
    return !waiting;
}

static Block *new_block(Run *run) {
    const Kernel *kernel = run->kernel;
    const u64 *sizes = run->launch.block;
    u64 state_bytes = sizeof(Block) + run->threads * (sizeof(Thread) + kernel->stack_bytes);
    Block *block = calloc(1, state_bytes + 1024 + run->block_bytes);
    if (!block) longjmp(run->way_out, 1);
    Thread *threads = (Thread *)(block + 1);
    block->launch = &run->launch;
    block->memory = (char *)(((u64)block + state_bytes + 1023) & ~1023ull);
    for (u32 i = 0; i < run->threads; i++)
        threads[i] = (Thread){
            .x = i % sizes[0], .y = i / sizes[0] % sizes[1], .z = i / sizes[0] / sizes[1], .block = block,
            .stack = (char *)(threads + run->threads) + i * kernel->stack_bytes,
            .locals = block->memory + run->launch.shared_bytes + i * kernel->local_bytes,
        };
    for (u32 i = 0; i < run->warps; i++) block->warps[i] = (Warp){.threads = threads + 32 * i, .number = i};
    return block;
}

static void begin_block(Run *run, u64 number) {
    const u64 *grid = run->launch.grid;
    Block *block = run->spare ?: new_block(run);
    run->spare = block->next, block->next = run->resident, run->resident = block;
    block->x = number % grid[0], block->y = number / grid[0] % grid[1], block->z = number / grid[0] / grid[1];
    for (u32 i = 0; i < run->warps; i++) block->warps[i].ready = -1;
    block->warps[run->warps - 1].ready >>= -run->threads % 32;
}

static void run_blocks(Run *run) {
    const u64 *grid = run->launch.grid, total = grid[0] * grid[1] * grid[2], most = run->launch.most_resident_blocks;
    for (u64 begun = 0, finished = 0, wanted = 1, idle_rounds = 0; finished < total;) {
        while (begun < total && begun - finished < wanted) begin_block(run, begun++);
        for (Block **link = &run->resident, *block; (block = *link);) {
            if (take_turn(run, block))
                *link = block->next, block->next = run->spare, run->spare = block, finished++, idle_rounds = 0;
            else
                link = &block->next;
        }
        if (++idle_rounds > PATIENT_ROUNDS) wanted = 2 * wanted < most ? 2 * wanted : most, idle_rounds = 0;
    }
}

static void free_blocks(Block *block) {
    for (Block *next; block; block = next) next = block->next, free(block);
}

/* Runs the grid. Returns nonzero if it ended early, because a request raised or the host ran out of memory. */
int run_grid(const Kernel *kernel, const Launch *given) {
    Run *run = calloc(1, sizeof(Run) + kernel->site_count * sizeof(Window));
    if (!run) return 1;
    Launch *launch = memcpy(&run->launch, given, __builtin_offsetof(Launch, shared_bytes));
    /* A GPU hands out shared memory in units of 128 bytes. */
    launch->shared_bytes = (kernel->static_shared_bytes + launch->dynamic_shared_bytes + 127) & ~127ull;
    launch->fuel = FUEL, launch->sites = (Window *)(run + 1);
    launch->reach = reach, launch->ask = ask, launch->refuel = refuel;
    run->kernel = kernel;
    run->threads = launch->block[0] * launch->block[1] * launch->block[2];
    run->warps = (run->threads + 31) / 32;
    run->block_bytes = launch->shared_bytes + run->threads * kernel->local_bytes;
    volatile int ended_early = 1;
    if (!setjmp(run->way_out)) run_blocks(run), ended_early = 0;
    free_blocks(run->resident), free_blocks(run->spare), free(run);
    return ended_early;
}
