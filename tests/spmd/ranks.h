/* The tests in this folder pass on any number of ranks. CTest runs them as one process, and
 * test_ranks.py runs them under mpirun. */
#ifndef WF_TESTS_SPMD_RANKS_H
#define WF_TESTS_SPMD_RANKS_H

#include "support/test.h"

#include "spmd/group.h"

extern weft_world *world;
extern wf_device *device;
extern int rank, ranks;

/* A group's set-up and tear-down. */
int ranks_join(void **state);
int ranks_leave(void **state);

#endif
