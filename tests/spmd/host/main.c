/* A program with an MPI of its own, which hands Weft a communicator. test_world.py runs it.
 * Given an argument, it starts MPI without support for threads. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/weft.h>

#define EXPECT(condition) expect(condition, #condition)

static void expect(bool holds, const char *condition) {
    if (!holds) {
        fprintf(stderr, "not so: %s\nthe last error: %s\n", condition, weft_last_error());
        exit(1);
    }
}

static bool refuses(int64_t communicator, weft_status status, const char *words) {
    weft_world *world;
    return weft_world_from_mpi(&world, communicator) == status && !world &&
           strstr(weft_last_error(), words);
}

/* Weft's sum over the communicator must be MPI's, and its ranks the communicator's. */
static void sum_over(MPI_Comm communicator, float mine) {
    int rank, size;
    float expected, sum;
    MPI_Comm_rank(communicator, &rank);
    MPI_Comm_size(communicator, &size);
    MPI_Allreduce(&mine, &expected, 1, MPI_FLOAT, MPI_SUM, communicator);

    weft_world *world;
    weft_mesh *mesh;
    weft_tensor *terms;
    weft_spec spec = {.struct_size = sizeof spec, .partial = "x"};
    EXPECT(weft_world_from_mpi(&world, MPI_Comm_c2f(communicator)) == WEFT_OK);
    MPI_Comm_free(&communicator);
    EXPECT(weft_world_rank(world) == rank && weft_world_size(world) == size);
    EXPECT(weft_mesh_open(&mesh, world, 1, (const char *[]){"x"}, (int64_t[]){-1}) == WEFT_OK);
    EXPECT(weft_tensor_from_local(&terms, mesh, &mine, 1, 0, NULL, &spec) == WEFT_OK);
    EXPECT(weft_tensor_gather(&sum, 1, terms) == WEFT_OK);
    EXPECT(sum == expected);
    weft_tensor_free(terms);
    weft_mesh_close(mesh);
    weft_world_close(world);
}

static void use_halves(void) {
    int rank;
    MPI_Comm half;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    sum_over(half, (float)(1 << rank));
    EXPECT(refuses(MPI_Comm_c2f(MPI_COMM_NULL), WEFT_ERROR_ARGUMENT, "MPI_Comm_c2f"));
    EXPECT(refuses(123456, WEFT_ERROR_ARGUMENT, "MPI_Comm_c2f"));

    weft_world *everyone;
    EXPECT(weft_world_open(&everyone) == WEFT_OK);
    EXPECT(weft_world_rank(everyone) == rank);
    weft_world_close(everyone);
}

int main(int count, char **arguments) {
    int level, finished;
    EXPECT(refuses(0, WEFT_ERROR_STATE, "MPI_Init_thread"));
    MPI_Init_thread(&count, &arguments, count > 1 ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE,
                    &level);
    if (count > 1)
        EXPECT(refuses(MPI_Comm_c2f(MPI_COMM_WORLD), WEFT_ERROR_STATE, "MPI_THREAD_MULTIPLE"));
    else
        use_halves();
    MPI_Finalized(&finished);
    EXPECT(!finished);
    MPI_Finalize();
    EXPECT(refuses(0, WEFT_ERROR_STATE, "finalised"));
    puts("PASSED");
    return 0;
}
