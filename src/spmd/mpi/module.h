/* What libweft-mpi.so offers. It alone is compiled against an MPI, so libweft starts without one,
 * and serves Open MPI and MPICH although their binary interfaces differ. */
#ifndef WF_SPMD_MPI_MODULE_H
#define WF_SPMD_MPI_MODULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The module's one symbol. Its number changes with anything in this file. */
#define WF_MPI_MODULE_SYMBOL "weft_mpi_module_1"

/* A communicator or a request. */
typedef struct wf_mpi_handle {
    unsigned char bytes[8];
} wf_mpi_handle;

typedef enum wf_mpi_state {
    WF_MPI_UNSTARTED,
    WF_MPI_RUNNING,
    WF_MPI_SINGLE_THREADED, /* running, below MPI_THREAD_SERIALIZED */
    WF_MPI_FINISHED,
    WF_MPI_FOREIGN /* the process is linked with another MPI, which would get the calls */
} wf_mpi_state;

typedef struct wf_mpi_communicator {
    wf_mpi_handle handle;
    int rank, size;
} wf_mpi_communicator;

typedef enum wf_mpi_operation_kind {
    WF_MPI_GATHER_BYTES,     /* in place, by `receive_parts` */
    WF_MPI_GATHER_NUMBERS,   /* likewise */
    WF_MPI_EXCHANGE_NUMBERS, /* all-to-all, by `send_parts` and `receive_parts` */
    WF_MPI_BROADCAST_BYTES,  /* `count` of them, from `root` */
    WF_MPI_MAX_INTS          /* `count` of them, in place */
} wf_mpi_operation_kind;

/* Each is [size], in elements, and must last until the operation is done. */
typedef struct wf_mpi_parts {
    int *counts, *offsets;
} wf_mpi_parts;

typedef struct wf_mpi_operation {
    wf_mpi_operation_kind kind;
    const void *send;
    void *receive;
    wf_mpi_parts send_parts, receive_parts;
    int count, root;
    bool in_halves; /* the numbers take 16 bits, not 32 */
} wf_mpi_operation;

enum {
    WF_MPI_SAME_HOST = -1 /* a colour for `split` */
};

/* An int result is MPI's error code, 0 for success. */
typedef struct wf_mpi_module {
    const char *name; /* "Open MPI" */
    wf_mpi_state (*state)(void);
    int (*start)(void);
    int (*finish)(void);
    void (*abort)(int exit_status);
    void (*explain)(char *out, size_t size, int code);

    int64_t (*fortran_world)(void);
    /* False unless it is an intracommunicator. */
    bool (*find)(wf_mpi_communicator *out, int64_t fortran_communicator);
    /* Blocks until all ranks call it. Those of one colour stay in order. */
    int (*split)(wf_mpi_communicator *out, wf_mpi_handle parent, int colour);
    int (*release)(wf_mpi_handle communicator);

    int (*begin)(wf_mpi_handle *request, wf_mpi_handle communicator,
                 const wf_mpi_operation *operation);
    int (*test)(bool *done, wf_mpi_handle *request);
} wf_mpi_module;

#endif
