#include "spmd/group_private.h"

#include "base/memory.h"
#include "spmd/mpi/launch.h"

static const double default_timeout = 30 * 60;

struct weft_world {
    wf_group *group;
    int local_rank, local_size;
    bool joined; /* it is one of MPI's users */
};

static weft_status keep(weft_world **out, const weft_world *world) {
    WF_TRY(WF_NEW(*out, 1));
    **out = *world;
    return WEFT_OK;
}

static weft_status find_neighbours(weft_world *world) {
    wf_group *host;
    WF_TRY(wf_group_split(&host, world->group, WF_MPI_SAME_HOST));
    world->local_rank = wf_group_rank(host);
    world->local_size = wf_group_size(host);
    wf_group_close(host);
    return WEFT_OK;
}

/* Takes over the caller's place among MPI's users. */
static weft_status open_on(weft_world **out, wf_mpi_communicator communicator) {
    wf_group given = {communicator, communicator.rank, default_timeout};
    weft_world world = {.joined = true};
    weft_status status;
    WF_CHECK(wf_group_duplicate(&world.group, &given));
    WF_CHECK(find_neighbours(&world));
    WF_CHECK(wf_group_agree(world.group, keep(out, &world)));
    return WEFT_OK;
done:
    wf_free(*out);
    *out = NULL;
    wf_group_close(world.group);
    wf_mpi_leave();
    return status;
}

weft_status weft_world_open(weft_world **out) {
    WF_REQUIRE(out);
    *out = NULL;
    if (!wf_launch_detect().several)
        return keep(out, &(weft_world){.group = wf_group_alone(), .local_size = 1});
    wf_mpi_communicator communicator;
    WF_TRY(wf_mpi_join_launched(&communicator));
    return open_on(out, communicator);
}

weft_status weft_world_from_mpi(weft_world **out, int64_t fortran_communicator) {
    WF_REQUIRE(out);
    *out = NULL;
    wf_mpi_communicator communicator;
    WF_TRY(wf_mpi_join_host(&communicator, fortran_communicator));
    return open_on(out, communicator);
}

void weft_world_close(weft_world *world) {
    if (!world)
        return;
    /* Finalising waits for the other ranks with no time-out, so see first that they have come.
     * Whatever failure led here keeps its message. */
    wf_failure earlier = {0};
    wf_failure_keep(&earlier, WEFT_ERROR_STATE);
    wf_group_agree(world->group, WEFT_OK);
    wf_group_close(world->group);
    if (world->joined)
        wf_mpi_leave();
    wf_failure_take(&earlier);
    wf_free(world);
}

wf_group *wf_world_group(weft_world *world) {
    return world ? world->group : wf_group_alone();
}

int weft_world_rank(const weft_world *world) {
    return world ? wf_group_rank(world->group) : 0;
}

int weft_world_size(const weft_world *world) {
    return world ? wf_group_size(world->group) : 1;
}

int wf_world_local_rank(const weft_world *world) {
    return world ? world->local_rank : 0;
}

int wf_world_local_size(const weft_world *world) {
    return world ? world->local_size : 1;
}

weft_status weft_world_set_timeout(weft_world *world, double seconds) {
    if (!(seconds > 0))
        return wf_fail(WEFT_ERROR_ARGUMENT, "a time-out must be more than 0 seconds, not %g",
                       seconds);
    if (weft_world_size(world) > 1)
        world->group->timeout = seconds;
    return WEFT_OK;
}

weft_status weft_world_agree(weft_world *world, weft_status status) {
    return wf_group_agree(wf_world_group(world), status);
}

void weft_world_abort(weft_world *world, int exit_status) {
    if (weft_world_size(world) > 1)
        wf_mpi_abort(exit_status);
}
