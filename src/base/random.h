/* Random numbers as pure functions of a key and an index, so that no result depends on who draws
 * it or in what order. Stored runs resume on these exact values: do not change them. */
#ifndef WF_BASE_RANDOM_H
#define WF_BASE_RANDOM_H

#include <stdint.h>

/* A key for one purpose, such as a parameter's name or "shuffle". */
uint64_t wf_random_key(uint64_t seed, const char *purpose);

/* 64 random bits, which also serve as the key of a sub-stream. */
uint64_t wf_random_bits(uint64_t key, uint64_t index);

double wf_random_uniform(uint64_t key, uint64_t index); /* in [0, 1) */
float wf_random_normal(uint64_t key, uint64_t index);

/* Element `index` of a permutation of [0, count), in constant time and memory. */
int64_t wf_random_permute(uint64_t key, int64_t index, int64_t count);

#endif
