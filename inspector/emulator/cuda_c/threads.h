/* The state of a launch's threads, which a translated kernel and scheduler.c share. */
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

/* These are the reasons why a thread stops. Each of a block's 16 barriers is a separate reason. */
enum { IN_STEP, POLLING, EXCHANGING, AT_BARRIER, BARRIERS = 16, REASONS = AT_BARRIER + BARRIERS };

/* A window is a mapped range of device addresses, with the host address of its start. */
typedef struct { u64 start, size; char *host; } Window;

typedef struct __attribute__((aligned(16))) Thread {
    /* The thread continues at this resume point. Points are numbered in code order, and 0 is the kernel's start. */
    u32 resume;
    u32 x, y, z;
    /* These are the lanes that the thread exchanges a value with, and that value. */
    u32 members;
    u64 value;
    /* The stack holds saved registers, which the kernel cannot address. The locals are the thread's local memory. */
    char *frame, *stack, *locals;
    struct Block *block;
} Thread;

typedef struct {
    Thread *threads;
    u32 number;
    /* These are masks of lanes. A lane that is in none of them has exited. */
    u32 ready, stopped[REASONS];
    /* Each lane's value from its last exchange is kept here. */
    u64 values[32];
} Warp;

typedef struct { u32 expected, votes, last_votes, last_arrivals; } Barrier;

/* A block's threads and their stacks follow it in memory, and must stay aligned. */
typedef struct __attribute__((aligned(16))) Block {
    u32 x, y, z;
    /* This holds the shared memory, then the threads' local memory. A generic pointer into either is a host address. */
    char *memory;
    Barrier barriers[BARRIERS];
    Warp warps[32];
    struct Launch *launch;
    struct Block *next;
} Block;

typedef struct Launch {
    /* launches.py fills in this first part. */
    u64 grid[3], block[3], dynamic_shared_bytes, most_resident_blocks;
    /* Cooperative groups keep the grid's barrier at this address, which is 0 for other launches. */
    u64 workspace;
    u64 parameters, parameter_bytes;
    u64 *variables;
    int (*ask_python)(const char *request, u64 *place, u64 *words);

    u64 shared_bytes;
    /* Each pass of a loop uses fuel. When the fuel runs out, Python is asked whether to continue. */
    s64 fuel;
    /* Each memory access in the code caches the window that it last used. These windows' sizes count elements. */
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
