/* NCCL's functions that a relay cannot pass on unchanged, or that need no Python. Compiled after runtime/device.c. */
typedef struct { char text[128]; } ncclUniqueId;
int ncclCommInitRankScalable(PARAMETERS);

int ncclCommInitRank(void *out, int size, ncclUniqueId id, int rank) {
    int (*volatile relay)(void *, int, int, int, ncclUniqueId *) = (void *)ncclCommInitRankScalable;
    return relay(out, size, rank, 1, &id);
}

int ncclCommInitRankConfig(void *out, int size, ncclUniqueId id, int rank) {
    return ncclCommInitRank(out, size, id, rank);
}

/* An error here would make torch's watchdog abort the process. The program's next wait reports the failure instead. */
int ncclCommGetAsyncError(void *communicator, int *error) { return *error = 0; }

const char *ncclGetLastError(void) { return explanation; }
