/* All of Weft's MPI calls. This file is libweft-mpi.so, and no part of libweft. */
#include "spmd/mpi/module.h"

#include <limits.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#ifdef OPEN_MPI
#define MPI_NAME "Open MPI"
#else
#define MPI_NAME "MPICH"
#endif

/* MPI's handles are pointers in one implementation and ints in another. */
typedef union any_handle {
    wf_mpi_handle opaque;
    MPI_Comm communicator;
    MPI_Request request;
} any_handle;

_Static_assert(sizeof(any_handle) == sizeof(wf_mpi_handle), "MPI's handles must fit");

static MPI_Comm communicator_of(wf_mpi_handle handle) {
    return (any_handle){.opaque = handle}.communicator;
}

static bool is_foreign(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING + 8192] = ""; /* room for either MPI's */
    int length;
    MPI_Get_library_version(version, &length);
    return (strstr(version, "Open MPI") != NULL) != (strcmp(MPI_NAME, "Open MPI") == 0);
}

static wf_mpi_state state(void) {
    if (is_foreign())
        return WF_MPI_FOREIGN;
    int started = 0, finished = 0, level = MPI_THREAD_SINGLE;
    MPI_Finalized(&finished);
    MPI_Initialized(&started);
    if (finished || !started)
        return finished ? WF_MPI_FINISHED : WF_MPI_UNSTARTED;
    MPI_Query_thread(&level);
    return level >= MPI_THREAD_SERIALIZED ? WF_MPI_RUNNING : WF_MPI_SINGLE_THREADED;
}

/* Some network plug-ins take over the signals that ask a program to stop. They stay the host's. */
static int start(void) {
    static const int stops[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};
    enum {
        STOPS = sizeof stops / sizeof stops[0]
    };
    struct sigaction handlers[STOPS];
    for (int i = 0; i < STOPS; i++)
        sigaction(stops[i], NULL, &handlers[i]);
    int level, code = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
    for (int i = 0; i < STOPS; i++)
        sigaction(stops[i], &handlers[i], NULL);
    return code ? code : MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
}

static int finish(void) {
    return MPI_Finalize();
}

static void abort_job(int exit_status) {
    MPI_Abort(MPI_COMM_WORLD, exit_status);
}

static void explain(char *out, size_t size, int code) {
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    snprintf(out, size, "%s", text);
}

static int64_t fortran_world(void) {
    return MPI_Comm_c2f(MPI_COMM_WORLD);
}

static int describe(wf_mpi_communicator *out, MPI_Comm communicator) {
    out->handle = (any_handle){.communicator = communicator}.opaque;
    int code = MPI_Comm_rank(communicator, &out->rank);
    return code ? code : MPI_Comm_size(communicator, &out->size);
}

static bool find(wf_mpi_communicator *out, int64_t fortran_communicator) {
    if (fortran_communicator < INT_MIN || fortran_communicator > UINT_MAX)
        return false;
    MPI_Comm communicator = MPI_Comm_f2c((MPI_Fint)fortran_communicator);
    if (!communicator || communicator == MPI_COMM_NULL)
        return false;
    /* A bad handle is reported to the world's handler, which by default ends the job. */
    MPI_Errhandler hosts;
    if (MPI_Comm_get_errhandler(MPI_COMM_WORLD, &hosts) != MPI_SUCCESS)
        return false;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int between_groups = 0, code = MPI_Comm_test_inter(communicator, &between_groups);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, hosts);
    MPI_Errhandler_free(&hosts);
    return code == MPI_SUCCESS && !between_groups && describe(out, communicator) == MPI_SUCCESS;
}

static int split(wf_mpi_communicator *out, wf_mpi_handle parent, int colour) {
    MPI_Comm from = communicator_of(parent), made;
    int code = colour == WF_MPI_SAME_HOST
                   ? MPI_Comm_split_type(from, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made)
                   : MPI_Comm_split(from, colour, 0, &made);
    code = code ? code : MPI_Comm_set_errhandler(made, MPI_ERRORS_RETURN);
    return code ? code : describe(out, made);
}

static int release(wf_mpi_handle handle) {
    MPI_Comm communicator = communicator_of(handle);
    return MPI_Comm_free(&communicator);
}

static int begin_on(MPI_Request *request, MPI_Comm on, const wf_mpi_operation *operation) {
    /* An empty buffer may be NULL, which not every MPI allows. */
    static float nothing[2];
    const void *send = operation->send ? operation->send : &nothing[0];
    void *receive = operation->receive ? operation->receive : &nothing[1];
    void *in_place = MPI_IN_PLACE; /* NOLINT(performance-no-int-to-ptr): inside MPI's macro */
    wf_mpi_parts from = operation->send_parts, to = operation->receive_parts;
    MPI_Datatype type = operation->kind == WF_MPI_GATHER_BYTES ? MPI_BYTE
                        : operation->in_halves                 ? MPI_UINT16_T
                                                               : MPI_FLOAT;
    switch (operation->kind) {
    case WF_MPI_GATHER_BYTES:
    case WF_MPI_GATHER_NUMBERS:
        return MPI_Iallgatherv(in_place, 0, type, receive, to.counts, to.offsets, type, on,
                               request);
    case WF_MPI_EXCHANGE_NUMBERS:
        return MPI_Ialltoallv(send, from.counts, from.offsets, type, receive, to.counts, to.offsets,
                              type, on, request);
    case WF_MPI_BROADCAST_BYTES:
        return MPI_Ibcast(receive, operation->count, MPI_BYTE, operation->root, on, request);
    case WF_MPI_MAX_INTS:
        return MPI_Iallreduce(in_place, receive, operation->count, MPI_INT, MPI_MAX, on, request);
    }
    return MPI_ERR_ARG;
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): a request outlives the call that begins it */
static int begin(wf_mpi_handle *request, wf_mpi_handle communicator,
                 const wf_mpi_operation *operation) {
    any_handle begun = {.request = MPI_REQUEST_NULL};
    int code = begin_on(&begun.request, communicator_of(communicator), operation);
    *request = begun.opaque;
    return code;
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static int test(bool *done, wf_mpi_handle *request) {
    any_handle tested = {.opaque = *request};
    int flag = 0, code = MPI_Test(&tested.request, &flag, MPI_STATUS_IGNORE);
    *request = tested.opaque;
    *done = flag != 0;
    return code;
}

__attribute__((visibility("default"))) const wf_mpi_module weft_mpi_module_1 = {
    .name = MPI_NAME,
    .state = state,
    .start = start,
    .finish = finish,
    .abort = abort_job,
    .explain = explain,
    .fortran_world = fortran_world,
    .find = find,
    .split = split,
    .release = release,
    .begin = begin,
    .test = test,
};
