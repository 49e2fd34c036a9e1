/* weft_traffic_get's counts, by the kind of collective. */
#ifndef WF_TESTS_TRAFFIC_H
#define WF_TESTS_TRAFFIC_H

#include "support/test.h"

#include "backend/collective.h"

#include <weft/tensor.h>

typedef struct test_traffic {
    int64_t collectives[WF_COLLECTIVE_KINDS], bytes_sent[WF_COLLECTIVE_KINDS];
    int64_t control_calls;
} test_traffic;

static inline test_traffic test_traffic_read(void) {
    weft_traffic t = WEFT_INIT(weft_traffic);
    assert_ok(weft_traffic_get(&t));
    return (test_traffic){{[WF_ALL_REDUCE] = t.all_reduces,
                           [WF_ALL_GATHER] = t.all_gathers,
                           [WF_REDUCE_SCATTER] = t.reduce_scatters,
                           [WF_ALL_TO_ALL] = t.all_to_alls},
                          {[WF_ALL_REDUCE] = t.all_reduce_bytes,
                           [WF_ALL_GATHER] = t.all_gather_bytes,
                           [WF_REDUCE_SCATTER] = t.reduce_scatter_bytes,
                           [WF_ALL_TO_ALL] = t.all_to_all_bytes},
                          t.control_calls};
}

#endif
