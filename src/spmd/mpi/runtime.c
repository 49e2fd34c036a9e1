#include "spmd/mpi/runtime.h"

#include "base/system.h"
#include "base/thread.h"
#include "spmd/mpi/launch.h"
#include "spmd/mpi/patience.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

/* The lock guards every call into the module, and all that follows it here. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const wf_mpi_module *module;
static int users;
static bool started_here;
static _Atomic(wf_mpi_pending *) outstanding; /* a list; tested for NULL without the lock */
static atomic_bool lost;
static wf_failure loss; /* constant, and read without the lock, once `lost` is set */

/* ---- Losing a rank ---- */

weft_status wf_mpi_health(void) {
    return lost ? wf_fail(WEFT_ERROR_RANK_LOST, "%s", loss.message) : WEFT_OK;
}

static void record_loss(void) {
    wf_failure_keep(&loss, WEFT_ERROR_RANK_LOST);
    outstanding = NULL;
    lost = true;
}

weft_status wf_mpi_give_up(void) {
    pthread_mutex_lock(&lock);
    record_loss();
    pthread_mutex_unlock(&lock);
    return wf_mpi_health();
}

/* After an error MPI promises nothing, so any error ends its use. */
static bool succeeded(int code) {
    if (code == 0)
        return true;
    char reason[512];
    module->explain(reason, sizeof reason, code);
    wf_error_set("lost touch with the other ranks: %s", reason);
    record_loss();
    return false;
}

void wf_mpi_abort(int exit_status) {
    /* A thread that is stuck inside MPI must not keep the job alive. */
    bool locked = false;
    for (int i = 0; i < 1000 && !(locked = pthread_mutex_trylock(&lock) == 0); i++)
        wf_patience_sleep(1e-3);
    module->abort(exit_status);
    if (locked)
        pthread_mutex_unlock(&lock);
}

/* ---- Starting and finishing ---- */

static weft_status load(void *unused) {
    (void)unused;
    return module ? WEFT_OK : wf_launch_load(&module);
}

static weft_status load_and_start(void *unused) {
    WF_TRY(load(unused));
    if (module->state() == WF_MPI_UNSTARTED)
        started_here = succeeded(module->start());
    return wf_mpi_health();
}

static weft_status check_state(void) {
    switch (module->state()) {
    case WF_MPI_RUNNING:
        break;
    case WF_MPI_UNSTARTED:
        return wf_fail(WEFT_ERROR_STATE,
                       "%s, which Weft was built against, has not been initialised in this "
                       "process; call its MPI_Init_thread before handing over a communicator",
                       module->name);
    case WF_MPI_SINGLE_THREADED:
        return wf_fail(WEFT_ERROR_STATE,
                       "Weft calls MPI from its own threads; initialise MPI with MPI_Init_thread "
                       "and MPI_THREAD_MULTIPLE");
    case WF_MPI_FINISHED:
        return wf_fail(WEFT_ERROR_STATE, "MPI has been finalised and cannot start again; keep one "
                                         "world open for as long as more may be opened");
    case WF_MPI_FOREIGN:
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "Weft was built against %s, and this program against another MPI; build "
                       "Weft with -DMPI_C_COMPILER set to this program's mpicc",
                       module->name);
    }
    return WEFT_OK;
}

static weft_status find(wf_mpi_communicator *out, int64_t fortran_communicator) {
    WF_TRY(check_state());
    if (!module->find(out, fortran_communicator))
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "%" PRId64 " is not an intracommunicator of %s; pass the result of "
                       "MPI_Comm_c2f",
                       fortran_communicator, module->name);
    return WEFT_OK;
}

static weft_status find_launched(wf_mpi_communicator *out) {
    WF_TRY(wf_mpi_health());
    wf_launch launch = wf_launch_detect();
    weft_status status = wf_without_signals(load_and_start, NULL);
    if (status != WEFT_OK)
        return wf_fail_within(status, "%s says that this is one of several ranks", launch.variable);
    WF_TRY(check_state());
    WF_TRY(find(out, module->fortran_world()));
    if (out->size < launch.least_ranks)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "%s says that there are at least %ld ranks, but %s sees %d, so the launcher "
                       "is another MPI's; use the mpirun of %s (or srun's --mpi option), or build "
                       "Weft with -DMPI_C_COMPILER set to the launcher's mpicc",
                       launch.variable, launch.least_ranks, module->name, out->size, module->name);
    return WEFT_OK;
}

static void finish_if_unused(void) {
    if (users == 0 && started_here && !lost && module->state() != WF_MPI_FINISHED)
        module->finish(); /* nothing is left that a failure could spoil */
}

weft_status wf_mpi_join_launched(wf_mpi_communicator *out) {
    pthread_mutex_lock(&lock);
    weft_status status = find_launched(out);
    users += status == WEFT_OK;
    finish_if_unused();
    pthread_mutex_unlock(&lock);
    return status;
}

weft_status wf_mpi_join_host(wf_mpi_communicator *out, int64_t fortran_communicator) {
    pthread_mutex_lock(&lock);
    weft_status status;
    WF_CHECK(wf_mpi_health());
    WF_CHECK(wf_without_signals(load, NULL));
    WF_CHECK(find(out, fortran_communicator));
    users++;
done:
    pthread_mutex_unlock(&lock);
    return status;
}

void wf_mpi_leave(void) {
    pthread_mutex_lock(&lock);
    users--;
    finish_if_unused();
    pthread_mutex_unlock(&lock);
}

/* ---- Operations ---- */

void wf_mpi_begin(wf_mpi_pending *pending, const wf_mpi_communicator *communicator,
                  const wf_mpi_operation *operation) {
    pthread_mutex_lock(&lock);
    pending->active = true;
    if (!lost && succeeded(module->begin(&pending->request, communicator->handle, operation))) {
        pending->next = outstanding;
        outstanding = pending;
    }
    pthread_mutex_unlock(&lock);
}

static void test_outstanding(void) {
    wf_mpi_pending *first = outstanding;
    for (wf_mpi_pending **link = &first; *link;) {
        bool done;
        if (!succeeded(module->test(&done, &(*link)->request)))
            return;
        if (done) {
            (*link)->active = false;
            *link = (*link)->next;
        } else {
            link = &(*link)->next;
        }
    }
    outstanding = first;
}

void wf_mpi_progress(void) {
    /* Whoever holds the lock is already inside MPI. */
    if (outstanding && pthread_mutex_trylock(&lock) == 0) {
        test_outstanding();
        pthread_mutex_unlock(&lock);
    }
}

static bool poll_once(const wf_mpi_pending *pending) {
    pthread_mutex_lock(&lock);
    if (pending->active)
        test_outstanding();
    bool done = !pending->active;
    pthread_mutex_unlock(&lock);
    return done;
}

static weft_status time_out(double seconds) {
    wf_error_set("another rank has not answered for %g seconds; it may have stopped, or be slower "
                 "than the time-out allows",
                 seconds);
    return wf_mpi_give_up();
}

weft_status wf_mpi_wait(wf_mpi_pending *pending, int64_t bytes, double timeout) {
    wf_patience patience = wf_patience_begin(bytes);
    while (!poll_once(pending)) {
        WF_TRY(wf_mpi_health());
        if (wf_patience_pause(&patience) > timeout)
            return time_out(timeout);
    }
    return WEFT_OK;
}

weft_status wf_mpi_run(const wf_mpi_communicator *communicator, const wf_mpi_operation *operation,
                       int64_t bytes, double timeout) {
    wf_mpi_pending pending;
    wf_mpi_begin(&pending, communicator, operation);
    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): the wait takes it off the list */
    return wf_mpi_wait(&pending, bytes, timeout);
}

/* ---- Communicators ---- */

/* MPI can split only by blocking, which holds the lock and knows no time-out. So a split begins
 * once every rank has arrived and has claimed its process's turn: otherwise two threads could take
 * the lock in opposite orders on two ranks, and each wait for the other. */
static atomic_flag splitting = ATOMIC_FLAG_INIT;

/* Only the ranks below the first that lacks its turn keep theirs. Taking turns in the order of the
 * ranks, rivals cannot each hold what the other needs. */
static weft_status claim_turn(const wf_mpi_communicator *parent, double timeout) {
    int lacking = 0; /* the first rank that does, counted from the end */
    wf_mpi_operation vote = {.kind = WF_MPI_MAX_INTS, .receive = &lacking, .count = 1};
    weft_status status = wf_mpi_run(parent, &vote, 0, timeout);
    double began = wf_system_seconds();
    bool claimed = false, stuck = false;
    for (int first = -1; status == WEFT_OK && first < parent->size;) {
        if (!claimed && (!stuck || parent->rank == first))
            claimed = !atomic_flag_test_and_set(&splitting);
        lacking = claimed ? 0 : parent->size - parent->rank;
        status = wf_mpi_run(parent, &vote, 0, timeout);
        stuck = parent->size - lacking == first;
        first = parent->size - lacking;
        if (status == WEFT_OK && stuck && wf_system_seconds() - began > timeout)
            status = time_out(timeout);
        if (claimed && (status != WEFT_OK || parent->rank > first)) {
            atomic_flag_clear(&splitting);
            claimed = false;
        }
        if (stuck)
            wf_patience_sleep(1e-3);
    }
    return status;
}

weft_status wf_mpi_split(wf_mpi_communicator *out, const wf_mpi_communicator *parent, int colour,
                         double timeout) {
    WF_TRY(claim_turn(parent, timeout));
    pthread_mutex_lock(&lock);
    if (!lost)
        succeeded(module->split(out, parent->handle, colour));
    pthread_mutex_unlock(&lock);
    atomic_flag_clear(&splitting);
    return wf_mpi_health();
}

void wf_mpi_release(const wf_mpi_communicator *communicator) {
    pthread_mutex_lock(&lock);
    if (!lost && module->state() != WF_MPI_FINISHED)
        succeeded(module->release(communicator->handle));
    pthread_mutex_unlock(&lock);
}
