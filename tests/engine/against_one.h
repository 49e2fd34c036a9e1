/* Comparing a mesh with one process. Each rank computes the lone reference for itself. */
#ifndef WF_TESTS_ENGINE_AGAINST_ONE_H
#define WF_TESTS_ENGINE_AGAINST_ONE_H

#include "support/small_engine.h"

extern weft_world *world;

/* A group's set-up and tear-down, between which `world` is open. */
int open_world(void **state);
int close_world(void **state);

typedef void mesh_check(weft_engine *alone, weft_engine *meshed);

weft_status open_on_world(weft_engine **out, const char *assignments);
void write_waves(weft_engine *engine);

/* Opens the model of `config` alone with the settings `shared`, and on the world with `settings`.
 */
void compare_with_one(mesh_check *check, const char *config, const char *shared,
                      const char *settings);

void assert_same_gradients(weft_engine *alone, weft_engine *meshed);
void train_steps(weft_engine *alone, weft_engine *meshed, uint64_t steps);
void use_the_rest_of_the_api(weft_engine *alone, weft_engine *meshed);

#endif
