/* The processes that work together. A call marked "collective" must be made by every rank, in the
 * same order.
 *
 * A collective cannot be cancelled. So when a rank is lost or stops answering, calls return
 * WEFT_ERROR_RANK_LOST, everything made on any world of several ranks can only be closed, and the
 * program should end the job with weft_world_abort. */
#ifndef WEFT_WORLD_H
#define WEFT_WORLD_H

#include <weft/settings.h>

/* It must outlive what is made on it. Wherever a world is an argument, NULL is this process alone.
 */
typedef struct weft_world weft_world;

/* Collective. The processes that mpirun or srun started. Without a launcher it is this process
 * alone, and MPI is neither loaded nor initialised. */
WEFT_API weft_status weft_world_open(weft_world **out);

/* Collective. A duplicate of the host program's communicator, given as MPI_Comm_c2f(communicator).
 * MPI must have been initialised with MPI_THREAD_MULTIPLE, or with MPI_THREAD_SERIALIZED if the
 * host makes no MPI call while Weft has work in flight. */
WEFT_API weft_status weft_world_from_mpi(weft_world **out, int64_t fortran_communicator);

/* Collective. The last world to close finalises MPI if Weft initialised it. MPI cannot start
 * twice, so keep one world open for as long as more may be opened. */
WEFT_API void weft_world_close(weft_world *world);

WEFT_API int weft_world_rank(const weft_world *world);
WEFT_API int weft_world_size(const weft_world *world);

/* How long a wait for other ranks may last, here and in what is made on this world afterwards.
 * The default is 30 minutes. */
WEFT_API weft_status weft_world_set_timeout(weft_world *world, double seconds);

/* Collective. Gives every rank the status and message of the lowest rank whose `status` is a
 * failure, so that all go on or all stop. Unless every rank failed, the message names that rank. */
WEFT_API weft_status weft_world_agree(weft_world *world, weft_status status);

/* Collective. Replaces each value with the largest that any rank has there: a way to decide
 * together what one rank alone may know, such as that a signal has come. */
WEFT_API weft_status weft_world_max(weft_world *world, double *values, size_t count);

/* Collective. Gives every rank rank 0's bytes. */
WEFT_API weft_status weft_world_broadcast(weft_world *world, void *bytes, size_t size);

/* Collective. WEFT_ERROR_SETTINGS, naming `what`, unless every rank has the same text or NULL. */
WEFT_API weft_status weft_world_check_same(weft_world *world, const char *text, const char *what);

/* Collective. The same for each setting but run.threads and data.cache_dir, which suit a host. */
WEFT_API weft_status weft_world_check_settings(weft_world *world, const weft_settings *settings);

/* Ends every process of the job with this exit status. It is the one function that does not return,
 * and the library never calls it. In a world of one it does nothing. */
WEFT_API void weft_world_abort(weft_world *world, int exit_status);

#endif
