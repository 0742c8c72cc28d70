/* A relay passes only integer registers, so these wrappers pass the bits of their floats as integers. See rand.py. */
static word bits_of(double value) { return (union { double value; word bits; }){value}.bits; }

#define WITH_FLOATS(name, type) \
    int name##Bits(PARAMETERS); \
    int name(word generator, word out, word count, type mean, type deviation) { \
        int (*volatile relay)(word, word, word, word, word) = (void *)name##Bits; \
        return relay(generator, out, count, bits_of(mean), bits_of(deviation)); \
    }

WITH_FLOATS(curandGenerateNormal, float)
WITH_FLOATS(curandGenerateNormalDouble, double)
WITH_FLOATS(curandGenerateLogNormal, float)
WITH_FLOATS(curandGenerateLogNormalDouble, double)
