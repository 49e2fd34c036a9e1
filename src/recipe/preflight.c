/* What can be known against a run before it has its ranks. */
#include "base/abi.h"
#include "base/log.h"
#include "base/memory.h"
#include "recipe/folder.h"
#include "recipe/same_run.h"

#include <weft/engine.h>
#include <weft/run.h>

#include <inttypes.h>

static weft_status check_folder(weft_settings *settings, int ranks) {
    wf_run_folder folder;
    weft_status status = wf_run_folder_open(&folder, settings->run.dir);
    if (status == WEFT_OK)
        status = wf_settings_adopt(settings, folder.stored, ranks);
    wf_run_folder_close(&folder, status);
    return status;
}

static weft_status check_data(const weft_settings *settings) {
    bool has_text;
    WF_TRY(wf_data_holds_text(&has_text, settings, settings->data.path));
    return wf_data_holds_text(&has_text, settings, settings->eval.path);
}

static weft_status check_mesh(weft_settings *settings, int ranks) {
    wf_mesh_settings *mesh = &settings->mesh;
    if (wf_island_ranks(mesh) == 0)
        mesh->fsdp = wf_divide_up(ranks, mesh->diloco);
    int64_t needed = wf_size_multiply(wf_island_ranks(mesh), mesh->diloco);
    if (needed != ranks)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "the sizes of mesh.* multiply to %" PRId64
                       ", but the job has %d task%s; change one or the other",
                       needed, ranks, ranks == 1 ? "" : "s");
    settings->plan.format = WF_PLAN_JSON;
    char *text;
    WF_TRY(weft_plan(&text, settings));
    json_t *plan = json_loads(text, 0, NULL);
    weft_free(text);
    if (!plan)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    const json_t *memory = json_object_get(plan, "memory");
    if (settings->plan.memory_gib != WF_AUTO && json_is_false(json_object_get(plan, "fits")))
        wf_log_warning(
            "a rank needs about %s and will have %s; `weft plan` shows what would fit",
            wf_label_bytes(json_integer_value(json_object_get(memory, "total"))).text,
            wf_label_bytes(json_integer_value(json_object_get(memory, "available"))).text);
    json_decref(plan);
    return WEFT_OK;
}

weft_status weft_train_check(const weft_settings *settings, const weft_train_options *options,
                             int ranks) {
    WF_REQUIRE(settings);
    if (ranks < 1)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a run needs at least one rank, not %d", ranks);
    weft_train_options own_options;
    WF_TRY(WF_STRUCT_IN(own_options, options));
    weft_settings *own = NULL;
    weft_status status;
    WF_CHECK(wf_settings_for_training(&own, settings, &own_options));
    WF_CHECK(check_folder(own, ranks));
    WF_CHECK(check_data(own));
    status = check_mesh(own, ranks);
done:
    weft_settings_free(own);
    return status;
}
