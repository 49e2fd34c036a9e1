/* Times what a training step of a small model asks of the ranks: 18 MiB in buckets of 3 MiB.
 *
 *   cmake --build build --target bench_collectives && mpirun -n 2 build/bin/bench_collectives [MS]
 *
 * With MS, rank 0 comes that many milliseconds late to each step, and the time is its own: this
 * shows what it costs that the others have gone to sleep. */
#include "base/memory.h"
#include "base/system.h"
#include "spmd/group.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    BUCKETS = 6,
    BUCKET = (3 << 20) / sizeof(float),
    STEPS = 21
};

typedef struct bench {
    wf_group *group;
    wf_request *requests[BUCKETS];
    float *whole, *shards, *scratch; /* each [BUCKETS, BUCKET] */
    int64_t *counts;
    double late;
} bench;

static weft_status time_step(double *seconds, const bench *b, wf_collective_kind kind) {
    WF_TRY(wf_group_agree(b->group, WEFT_OK));
    double began = wf_system_seconds() + (wf_group_rank(b->group) == 0 ? b->late : 0);
    while (wf_system_seconds() < began)
        continue;
    for (int64_t i = 0; i < BUCKETS; i++) {
        float *whole = b->whole + i * BUCKET, *shard = b->shards + i * BUCKET;
        bool scatters = kind == WF_REDUCE_SCATTER;
        wf_request_start(b->requests[i],
                         &(wf_collective){kind, scatters ? whole : shard, scatters ? shard : whole,
                                          BUCKET, b->counts, b->counts, b->scratch + i * BUCKET});
    }
    for (int i = 0; i < BUCKETS; i++)
        WF_TRY(wf_request_wait(b->requests[i]));
    *seconds = wf_system_seconds() - began;
    return WEFT_OK;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static weft_status time_kinds(const bench *b) {
    static const char *const names[] = {"all-reduce", "all-gather", "reduce-scatter", "all-to-all"};
    for (wf_collective_kind kind = 0; kind < WF_COLLECTIVE_KINDS; kind++) {
        double seconds[STEPS];
        for (int step = 0; step < STEPS; step++)
            WF_TRY(time_step(&seconds[step], b, kind));
        qsort(seconds, STEPS, sizeof seconds[0], compare);
        if (wf_group_rank(b->group) == 0)
            printf("%-15s %6.2f ms\n", names[kind], seconds[STEPS / 2] * 1e3);
    }
    return WEFT_OK;
}

/* What it allocates lasts until the program ends. */
static weft_status run(bench *b) {
    weft_world *world;
    wf_device *device;
    void *memory;
    const int64_t elements = (int64_t)BUCKETS * BUCKET;
    WF_TRY(weft_world_open(&world));
    WF_TRY(wf_cpu_open(&device, 1, NULL));
    WF_TRY(device->methods->allocate(&memory, device, 3 * elements * (int64_t)sizeof(float)));
    b->group = wf_world_group(world);
    b->whole = memory;
    b->shards = b->whole + elements;
    b->scratch = b->shards + elements;
    WF_TRY(WF_NEW(b->counts, weft_world_size(world)));
    for (int i = 0; i < weft_world_size(world); i++)
        b->counts[i] = BUCKET / weft_world_size(world);
    for (int i = 0; i < BUCKETS; i++)
        WF_TRY(wf_request_open(&b->requests[i], b->group, device));
    WF_TRY(time_kinds(b));
    weft_world_close(world);
    return WEFT_OK;
}

int main(int count, char **arguments) {
    static bench b;
    b.late = count > 1 ? strtod(arguments[1], NULL) * 1e-3 : 0;
    if (run(&b) == WEFT_OK)
        return 0;
    fprintf(stderr, "%s\n", weft_last_error());
    return 1;
}
