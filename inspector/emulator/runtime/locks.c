/* Lets a thread give the GIL up while it waits for one of a library's locks.

torch calls the runtime with its locks held, its allocator's above all. Here that call needs the GIL, so a thread that
held the GIL while it waited for the same lock would wait for ever. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int Py_IsInitialized(void), PyGILState_Check(void);
void *PyEval_SaveThread(void), PyEval_RestoreThread(void *);

#define RETURN_WITHOUT_GIL(call) \
    void *state = Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : 0; \
    int result = call; \
    if (state) PyEval_RestoreThread(state); \
    return result;

#define YIELDING(name, type, attempt) \
    int yielding_##name(type *lock) { \
        if (!attempt(lock)) return 0; \
        RETURN_WITHOUT_GIL(name(lock)) \
    }

YIELDING(pthread_mutex_lock, pthread_mutex_t, pthread_mutex_trylock)
YIELDING(pthread_rwlock_rdlock, pthread_rwlock_t, pthread_rwlock_tryrdlock)
YIELDING(pthread_rwlock_wrlock, pthread_rwlock_t, pthread_rwlock_trywrlock)

/* C++ takes this lock to initialise a function's static variable. */
static int (*acquire_guard)(void *);
int yielding___cxa_guard_acquire(void *guard) { RETURN_WITHOUT_GIL(acquire_guard(guard)) }

/* Points the calls that a loaded library makes to the function `name` at `replacement`. Returns 0 on success. */
int emulator_rebind(const char *path, const char *name, void *replacement) {
    struct link_map *map;
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map)) return -1;
    if (!acquire_guard) acquire_guard = dlsym(library, "__cxa_guard_acquire");
    word table[DT_NUM] = {0}, page = sysconf(_SC_PAGESIZE);
    for (Elf64_Dyn *entry = map->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag < DT_NUM) table[entry->d_tag] = entry->d_un.d_val;
    Elf64_Sym *symbols = (Elf64_Sym *)table[DT_SYMTAB];
    Elf64_Rela *calls = (Elf64_Rela *)table[DT_JMPREL];
    for (word i = 0; i < table[DT_PLTRELSZ] / sizeof *calls; i++) {
        if (strcmp((char *)table[DT_STRTAB] + symbols[ELF64_R_SYM(calls[i].r_info)].st_name, name)) continue;
        word slot = map->l_addr + calls[i].r_offset;
        if (mprotect((void *)(slot - slot % page), page, PROT_READ | PROT_WRITE)) return -1;
        *(void **)slot = replacement;
    }
    return 0;
}
