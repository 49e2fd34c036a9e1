#include "spmd/ranks.h"

#include <stdlib.h>

weft_world *world;
wf_device *device;
int rank, ranks;

int ranks_join(void **state) {
    (void)state;
    assert_ok(weft_world_open(&world));
    assert_ok(weft_world_set_timeout(world, 60));
    assert_ok(wf_cpu_open(&device, 1, NULL));
    rank = weft_world_rank(world);
    ranks = weft_world_size(world);
    /* A rank that went on to the next test would leave the others waiting. */
    return ranks > 1 ? setenv("CMOCKA_TEST_ABORT", "1", 1) : 0;
}

int ranks_leave(void **state) {
    (void)state;
    device->methods->close(device);
    weft_world_close(world);
    return 0;
}
