/* Where an engine's time goes. Both calls need run.profile=true, wait for the queue, and may be
 * made any number of times. On a mesh every rank makes them. docs/profiling.md explains the
 * figures. */
#ifndef WEFT_PROFILE_H
#define WEFT_PROFILE_H

#include <weft/engine.h>

enum {
    WEFT_PROFILE_JSON = 1 /* in place of a table for people */
};

/* This rank's time, calls, arithmetic and bytes for each op, over the finished steps but the first
 * since the engine opened. `*out` is the caller's to weft_free. */
WEFT_API weft_status weft_engine_get_profile(char **out, weft_engine *engine, unsigned flags);

/* Rank 0 writes every rank's latest events, as Chrome trace JSON. It replaces what is at `path`,
 * for which NULL means profile.trace.json in run.dir. */
WEFT_API weft_status weft_engine_write_trace(weft_engine *engine, const char *path);

#endif
