/* What a translated kernel and scheduler.c share: the state of a launch's threads. */
typedef unsigned char u8, pred;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

/* Why a thread has stopped. Each of a block's 16 barriers is a reason of its own. */
enum { IN_STEP, POLLING, EXCHANGING, AT_BARRIER, BARRIERS = 16, REASONS = AT_BARRIER + BARRIERS };

/* A mapped range of the device's addresses, and where its start really is. */
typedef struct { u64 start, size; char *host; } Window;

typedef struct __attribute__((aligned(16))) Thread {
    /* The point at which it goes on, numbered in the order of the code. 0 is the kernel's start. */
    u32 resume;
    u32 x, y, z;
    /* The lanes that it exchanges a value with, and that value. */
    u32 members;
    u64 value;
    /* The stack has saved registers, which the kernel cannot address. The locals are its local memory. */
    char *frame, *stack, *locals;
    struct Block *block;
} Thread;

typedef struct {
    Thread *threads;
    u32 number;
    /* Masks of lanes. One that is in none of them has exited. */
    u32 ready, stopped[REASONS];
    /* What each lane gave to its last exchange. */
    u64 values[32];
} Warp;

typedef struct { u32 expected, votes, last_votes, last_arrivals; } Barrier;

/* Its threads and their stacks follow it in memory, and must stay aligned. */
typedef struct __attribute__((aligned(16))) Block {
    u32 x, y, z;
    /* Its shared memory, and then its threads' local memory. A generic pointer into either is the host's address. */
    char *memory;
    Barrier barriers[BARRIERS];
    Warp warps[32];
    struct Launch *launch;
    struct Block *next;
} Block;

typedef struct Launch {
    /* launches.py fills in this first part. */
    u64 grid[3], block[3], dynamic_shared_bytes, most_resident_blocks;
    /* Where cooperative groups keep the grid's barrier, or 0. */
    u64 workspace;
    u64 parameters, parameter_bytes;
    u64 *variables;
    int (*ask_python)(const char *request, u64 *place, u64 *words);

    u64 shared_bytes;
    /* Each pass of a loop uses some. When it is gone, Python is asked whether to go on. */
    s64 fuel;
    /* For each access in the code, the window that it last used. Their sizes count whole accesses. */
    Window *sites;
    char *(*reach)(Thread *, Window *site, u64 address, u64 nbytes);
    /* Calls a method of launches.py. If that raises, the launch ends. */
    void (*ask)(Thread *, const char *request, u64 *words);
    s64 (*refuel)(Thread *);
} Launch;

typedef struct {
    /* Runs each of the lanes until it stops or exits. */
    void (*run)(Launch *, Block *, Warp *, u32 lanes);
    u64 static_shared_bytes, local_bytes, stack_bytes, site_count;
} Kernel;
