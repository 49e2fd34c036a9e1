#include "engine/checkpoint_crew.h"

#include "base/memory.h"
#include "io/path.h"

#include <limits.h>
#include <stdio.h>

typedef enum order_kind {
    LOAD,
    STORE,
    DISMISS
} order_kind;

/* Of a fixed size, so that hearing one cannot fail on some ranks only. */
typedef struct order {
    order_kind kind;
    char path[PATH_MAX]; /* absolute, since ranks may have different working folders */
    wf_failure outcome;
} order;

/* To a rank without the folder it would look damaged, which it is not. */
static weft_status check_visible(const char *path) {
    if (wf_path_is_folder(path))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_IO,
                   "%s is not there, though rank 0 sees it; keep checkpoints on storage that all "
                   "hosts share",
                   path);
}

static weft_status give_order(const wf_crew *crew, order_kind kind, const char *path) {
    if (wf_group_size(crew->ranks) == 1)
        return WEFT_OK;
    order given = {.kind = kind};
    char *absolute;
    WF_TRY(wf_path_absolute(&absolute, path));
    int length = snprintf(given.path, sizeof given.path, "%s", absolute);
    wf_free(absolute);
    if (length >= (int)sizeof given.path)
        return wf_fail(WEFT_ERROR_IO, "the path is too long: %s", path);
    WF_TRY(wf_group_broadcast(crew->ranks, &given, sizeof given, 0));
    return wf_group_agree(crew->ranks, WEFT_OK);
}

weft_status wf_crew_load(wf_checkpoint **out, const wf_crew *crew, const char *path) {
    *out = NULL;
    WF_TRY(give_order(crew, LOAD, path));
    return wf_checkpoint_load(out, crew->ranks, path);
}

weft_status wf_crew_store(wf_manifest_stamp *stamp, const wf_crew *crew, const char *draft) {
    WF_TRY(give_order(crew, STORE, draft));
    return wf_checkpoint_store(stamp, crew->ranks, draft, crew->contents, crew->copies);
}

weft_status wf_crew_dismiss(const wf_crew *crew, weft_status status) {
    order last = {.kind = DISMISS};
    wf_failure_keep(&last.outcome, status);
    WF_TRY(wf_group_broadcast(crew->ranks, &last, sizeof last, 0));
    return wf_failure_take(&last.outcome);
}

/* How it went is for rank 0 to judge, which hears of every failure. */
static void obey(wf_checkpoint **loaded, const wf_crew *crew, const order *heard) {
    if (wf_group_agree(crew->ranks, check_visible(heard->path)) != WEFT_OK)
        return;
    if (heard->kind == STORE) {
        (void)wf_checkpoint_store(&(wf_manifest_stamp){0}, crew->ranks, heard->path, crew->contents,
                                  crew->copies);
        return;
    }
    wf_checkpoint *checkpoint;
    (void)wf_checkpoint_load(&checkpoint, crew->ranks, heard->path);
    wf_checkpoint_close(loaded ? *loaded : checkpoint);
    if (loaded)
        *loaded = checkpoint;
}

weft_status wf_crew_follow(wf_checkpoint **loaded, const wf_crew *crew) {
    for (;;) {
        order heard = {.kind = DISMISS};
        WF_TRY(wf_group_broadcast(crew->ranks, &heard, sizeof heard, 0));
        if (heard.kind == DISMISS)
            return wf_failure_take(&heard.outcome);
        obey(loaded, crew, &heard);
    }
}
