/* Passes a C call on to its Python function. loader.py appends a RELAY line for each function. */
typedef unsigned long word;
#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l, \
    word m, word n, word o, word p, word q, word r, word s, word t, word u, word v
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v
#define RELAY(name, index) int name(PARAMETERS) { return emulator_relay(index, ARGUMENTS); }

int emulator_relay(int index, PARAMETERS);
