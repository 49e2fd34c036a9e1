#include "spmd/group_private.h"

#include "base/log.h"
#include "base/memory.h"
#include "spmd/host.h"
#include "spmd/mpi/launch.h"

#include <string.h>

static const double default_timeout = 30 * 60;

struct weft_world {
    wf_group *group;
    int local_rank, local_size;
    wf_core_share share;
    bool joined; /* it is one of MPI's users */
};

static weft_status keep(weft_world **out, const weft_world *world) {
    WF_TRY(WF_NEW(*out, 1));
    **out = *world;
    return WEFT_OK;
}

/* Collective over the host's ranks. */
static weft_status share_host(weft_world *world, wf_group *host) {
    world->local_rank = wf_group_rank(host);
    world->local_size = wf_group_size(host);
    wf_system_share_memory(world->local_size);
    wf_core_set own = wf_system_cores(), *bindings;
    wf_core_set launcher = wf_launch_detect().variable ? wf_system_parent_cores() : own;
    weft_status status;
    WF_CHECK(wf_group_agree(host, WF_NEW(bindings, world->local_size)));
    WF_CHECK(wf_group_gather_bytes(bindings, host, &own, sizeof own, NULL));
    world->share = wf_share_cores(bindings, world->local_size, world->local_rank, &launcher,
                                  wf_system_core_quota());
done:
    wf_free(bindings);
    return status;
}

static weft_status find_neighbours(weft_world *world) {
    wf_group *host;
    WF_TRY(wf_group_split(&host, world->group, WF_MPI_SAME_HOST));
    weft_status status = share_host(world, host);
    wf_group_close(host);
    return wf_group_agree(world->group, status);
}

static weft_status open_alone(weft_world **out) {
    weft_world world = {.group = wf_group_alone()};
    WF_TRY(share_host(&world, world.group));
    return keep(out, &world);
}

/* What ranks exchange has no version, and belongs to one release. So every release must begin with
 * this same exchange. */
static weft_status require_one_release(wf_group *group) {
    int other;
    WF_TRY(wf_group_compare(&other, group, weft_version(), strlen(weft_version())));
    if (other < 0)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "ranks 0 and %d run different releases of Weft, and rank %d has %s; install the "
                   "same on every host",
                   other, wf_group_rank(group), weft_version());
}

/* Takes over the caller's place among MPI's users. */
static weft_status open_on(weft_world **out, wf_mpi_communicator communicator) {
    wf_group given = {communicator, communicator.rank, default_timeout};
    weft_world world = {.joined = true};
    weft_status status;
    WF_CHECK(wf_group_duplicate(&world.group, &given));
    WF_CHECK(require_one_release(world.group));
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
        return open_alone(out);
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

int wf_world_threads(const weft_world *world, int64_t requested) {
    if (!world)
        return wf_system_threads(requested);
    wf_core_share share = world->share;
    int asked = wf_system_threads_asked(requested), ranks = world->local_size;
    bool binding_is_tight = share.idle >= ranks;
    if (binding_is_tight && (asked == 0 || asked > share.cores))
        wf_log_warning("the launcher binds this rank to %d core%s and leaves %d idle on its host; "
                       "use `mpirun --map-by slot:PE=%d` or `mpirun --bind-to none`, or `srun "
                       "--cpus-per-task=%d`",
                       share.cores, share.cores == 1 ? "" : "s", share.idle,
                       share.cores + share.idle / ranks, share.cores + share.idle / ranks);
    else if (ranks > 1 && asked > share.cores)
        wf_log_warning("%d ranks of %d threads are more than this host has cores for; leave "
                       "run.threads and OMP_NUM_THREADS unset, and each takes %d",
                       ranks, asked, share.cores);
    return asked > 0 ? asked : share.cores;
}

weft_status weft_world_set_timeout(weft_world *world, double seconds) {
    if (!(seconds > 0))
        return wf_fail(WEFT_ERROR_ARGUMENT, "a time-out must be more than 0 seconds, not %g",
                       seconds);
    if (weft_world_size(world) > 1)
        world->group->timeout = seconds;
    return WEFT_OK;
}

void weft_world_abort(weft_world *world, int exit_status) {
    if (weft_world_size(world) > 1)
        wf_mpi_abort(exit_status);
}
