/* Changes to JSON that leave it JSON. Most changes of bytes get no further than Jansson. */
#ifndef WF_TESTS_FUZZ_MUTATE_H
#define WF_TESTS_FUZZ_MUTATE_H

#include "fuzz.h"

/* Changes bytes in place, and returns their new number, which is at most `capacity`. */
typedef size_t (*fuzz_byte_mutator)(uint8_t *data, size_t size, size_t capacity);

/* As that, for one value of one part of an input, or of one line of that part. It returns 0 and
 * changes nothing if what `seed` chooses is not JSON. `for_strings` may be NULL. */
size_t fuzz_mutate_json(char *data, size_t size, size_t capacity, uint64_t seed,
                        fuzz_byte_mutator for_strings);

#endif
