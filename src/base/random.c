#include "base/random.h"

#include <math.h>

/* SplitMix64's finaliser. */
static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

uint64_t wf_random_bits(uint64_t key, uint64_t index) {
    return scramble(scramble(key) + (index + 1) * 0x9e3779b97f4a7c15U);
}

uint64_t wf_random_key(uint64_t seed, const char *purpose) {
    for (; *purpose; purpose++)
        seed = wf_random_bits(seed, (unsigned char)*purpose);
    return seed;
}

double wf_random_uniform(uint64_t key, uint64_t index) {
    return (double)(wf_random_bits(key, index) >> 11) * 0x1p-53;
}

/* Box-Muller, on the two halves of one draw. */
float wf_random_normal(uint64_t key, uint64_t index) {
    uint64_t bits = wf_random_bits(key, index);
    float radius = ((float)(bits >> 40) + 1) * 0x1p-24F;
    float angle = (float)(bits & 0xffffffU) * (0x1p-24F * 6.28318530717958648F);
    return sqrtf(-2 * logf(radius)) * cosf(angle);
}

/* A Feistel network permutes the next power of four; walking its cycle until the value is back in
 * range restricts that to [0, count). Small ranges need this many rounds to mix well. */
int64_t wf_random_permute(uint64_t key, int64_t index, int64_t count) {
    enum {
        ROUNDS = 12
    };
    int half_bits = 2;
    while (half_bits < 32 && ((uint64_t)1 << (2 * half_bits)) < (uint64_t)count)
        half_bits++;
    uint64_t mask = ((uint64_t)1 << half_bits) - 1;
    uint64_t value = (uint64_t)index;
    do {
        uint64_t left = value >> half_bits, right = value & mask;
        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t mixed = left ^ (wf_random_bits(key, right * ROUNDS + round) & mask);
            left = right;
            right = mixed;
        }
        value = left << half_bits | right;
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}
