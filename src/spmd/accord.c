/* What a program needs to keep its ranks in step: sharing a decision, and comparing their inputs.
 */
#include "spmd/group.h"

#include "base/memory.h"
#include "config/table.h"

#include <limits.h>
#include <string.h>

weft_status weft_world_agree(weft_world *world, weft_status status) {
    return wf_group_agree(wf_world_group(world), status);
}

weft_status weft_world_max(weft_world *world, double *values, size_t count) {
    WF_REQUIRE(values);
    if (count > INT_MAX)
        return wf_fail(WEFT_ERROR_ARGUMENT, "cannot take the maximum of %zu values at once", count);
    return wf_group_max(wf_world_group(world), values, (int)count);
}

weft_status weft_world_broadcast(weft_world *world, void *bytes, size_t size) {
    WF_REQUIRE(bytes);
    return wf_group_broadcast(wf_world_group(world), bytes, (int64_t)size, 0);
}

weft_status weft_world_check_same(weft_world *world, const char *text, const char *what) {
    WF_REQUIRE(what);
    int other;
    WF_TRY(wf_group_compare(&other, wf_world_group(world), text ? text : "",
                            text ? strlen(text) + 1 : 0));
    if (other < 0)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "ranks 0 and %d differ in %s; start every rank with the same", other, what);
}

/* Each host may have its own cores and its own cache. */
static bool may_differ(const wf_setting *setting) {
    return setting->offset == offsetof(weft_settings, run.threads) ||
           setting->offset == offsetof(weft_settings, data.cache_dir);
}

weft_status weft_world_check_settings(weft_world *world, const weft_settings *settings) {
    WF_REQUIRE(settings);
    for (size_t i = 0; weft_world_size(world) > 1 && i < wf_setting_table_size; i++) {
        const wf_setting *setting = &wf_setting_table[i];
        if (may_differ(setting))
            continue;
        char *text;
        weft_status status = weft_world_agree(world, wf_setting_format(&text, setting, settings));
        if (status == WEFT_OK)
            status = weft_world_check_same(world, text, setting->key);
        wf_free(text);
        WF_TRY(status);
    }
    return WEFT_OK;
}
