#include "suite/check/setup.h"

#include "base/memory.h"
#include "suite/slurm.h"

#include <inttypes.h>
#include <string.h>

#define RESOURCES "slurm"

enum {
    SETTINGS,
    RANKS,
    TIMEOUT,
    ENVIRONMENT,
    RESOURCE_FIELD
};

static const double DEFAULT_TIMEOUT = 3600;

weft_status wf_setup_new(wf_setup *out) {
    *out = (wf_setup){.timeout = DEFAULT_TIMEOUT};
    WF_TRY(WF_NEW(out->lines, wf_setting_table_size));
    return weft_settings_new(&out->settings);
}

weft_status wf_setup_copy(wf_setup *out, const wf_setup *setup) {
    *out = (wf_setup){
        .ranks = setup->ranks, .timeout = setup->timeout, .has_resources = setup->has_resources};
    WF_TRY(WF_NEW(out->lines, wf_setting_table_size));
    memcpy(out->lines, setup->lines, wf_setting_table_size * sizeof *out->lines);
    for (size_t i = 0; i < setup->environment.count; i++)
        WF_TRY(wf_names_add(&out->environment, setup->environment.items[i]));
    return weft_settings_copy(&out->settings, setup->settings);
}

void wf_setup_release(wf_setup *setup) {
    weft_settings_free(setup->settings);
    wf_free(setup->lines);
    wf_names_release(&setup->environment);
    *setup = (wf_setup){0};
}

size_t wf_setup_line(const wf_setup *setup, const char *key, size_t otherwise) {
    for (size_t i = 0; i < wf_setting_table_size; i++)
        if (setup->lines[i] && strcmp(wf_setting_table[i].key, key) == 0)
            return setup->lines[i];
    return otherwise;
}

/* ---- One layer of settings: `given` is not 0 for each row of the table that it set ---- */

static bool is_resource(const wf_setting *setting) {
    return wf_text_starts_with(setting->key, RESOURCES ".");
}

static weft_status check_use(const wf_setting *setting, unsigned commands) {
    if (setting->offset == offsetof(weft_settings, run.dir))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "run.dir is chosen for each case; check.dir says where they all go");
    if (setting->offset == offsetof(weft_settings, slurm.tasks))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "a step has a task for each rank; give `ranks` instead");
    if (setting->offset == offsetof(weft_settings, slurm.environment))
        return wf_fail(WEFT_ERROR_SETTINGS, "`environment` goes beside `resources` in a suite");
    if (setting->commands & commands)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_SETTINGS, "%s is not a setting of %s%s", setting->key,
                   !(commands & WEFT_COMMAND_EVAL)    ? "train"
                   : !(commands & WEFT_COMMAND_TRAIN) ? "eval"
                                                      : "train or eval",
                   is_resource(setting) ? "; give it under `resources`" : "");
}

/* A later layer wins also over an earlier one's other way of deciding the same thing. */
static weft_status settle(wf_setup *setup, const wf_setting *setting, const size_t *given,
                          const char *folder) {
    WF_TRY(wf_setting_anchor(setting, setup->settings, folder));
    const wf_setting *rival = wf_setting_rival(setting, setup->settings);
    if (rival && !given[rival - wf_setting_table] && wf_setting_rival(rival, setup->settings))
        WF_TRY(wf_setting_parse(rival, setup->settings, NULL));
    return rival ? wf_settings_check(setup->settings) : WEFT_OK;
}

static weft_status read_layer(wf_setup *setup, const wf_source *in, wf_source_field mapping,
                              const char *section, unsigned commands) {
    size_t pairs, *given;
    WF_TRY(wf_source_count_pairs(&pairs, in, mapping));
    if (pairs == 0)
        return WEFT_OK;
    WF_TRY(WF_NEW(given, wf_setting_table_size));
    weft_status status = wf_yaml_read_settings(setup->settings, given, in->path, in->document,
                                               mapping.node, section);
    for (size_t i = 0; status == WEFT_OK && i < wf_setting_table_size; i++) {
        if (!given[i])
            continue;
        setup->lines[i] = given[i];
        status = check_use(&wf_setting_table[i], commands);
        if (status == WEFT_OK)
            status = settle(setup, &wf_setting_table[i], given, in->folder);
        if (status != WEFT_OK)
            wf_error_prefix("%s:%zu", in->path, given[i]);
    }
    wf_free(given);
    return status;
}

static weft_status apply_override(wf_setup *setup, size_t *given, const char *text) {
    size_t length = strcspn(text, "=");
    if (!text[length])
        return wf_fail(WEFT_ERROR_SETTINGS, "%s is not written as key=value", text);
    char *key;
    WF_TRY(wf_text_format(&key, "%.*s", (int)length, text));
    const wf_setting *setting;
    weft_status status = wf_setting_find(&setting, key);
    wf_free(key);
    WF_TRY(status);
    WF_TRY(check_use(setting, is_resource(setting) ? WEFT_COMMAND_SUBMIT
                                                   : WEFT_COMMAND_TRAIN | WEFT_COMMAND_EVAL));
    WF_TRY(weft_settings_set(setup->settings, setting->key, text + length + 1));
    given[setting - wf_setting_table] = 1;
    setup->lines[setting - wf_setting_table] = 0;
    setup->has_resources = setup->has_resources || is_resource(setting);
    return settle(setup, setting, given, NULL);
}

weft_status wf_setup_override(wf_setup *setup, const char *const *overrides) {
    size_t *given;
    weft_status status = WF_NEW(given, wf_setting_table_size);
    for (; status == WEFT_OK && overrides && *overrides; overrides++)
        status = apply_override(setup, given, *overrides);
    wf_free(given);
    return status;
}

/* ---- The other fields ---- */

static weft_status read_variable(wf_setup *setup, const wf_source *in, wf_source_field pair) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    if (pair.key[strspn(pair.key, letters)] || (pair.key[0] >= '0' && pair.key[0] <= '9'))
        return wf_fail_at(in->path, pair.line, "%s cannot be the name of a variable", pair.key);
    const char *value = wf_yaml_scalar(pair.node);
    if (!value || wf_yaml_is_null(pair.node))
        return wf_fail_at(in->path, pair.line, "%s takes text; write \"\" for none", pair.key);
    char *change;
    WF_TRY(wf_text_format(&change, "%s=%s", pair.key, value));
    weft_status status = wf_names_add(&setup->environment, change);
    wf_free(change);
    return status;
}

static weft_status read_resources(wf_setup *setup, const wf_source *in, wf_source_field mapping) {
    if (!mapping.node)
        return WEFT_OK;
    setup->has_resources = !wf_yaml_is_null(mapping.node);
    WF_TRY(read_layer(setup, in, mapping, RESOURCES, WEFT_COMMAND_SUBMIT));
    weft_status status = wf_slurm_check(&setup->settings->slurm);
    return status == WEFT_OK ? status : wf_fail_within(status, "%s:%zu", in->path, mapping.line);
}

weft_status wf_setup_read(wf_setup *setup, const wf_source *in, const wf_source_field *fields,
                          unsigned commands) {
    WF_TRY(read_layer(setup, in, fields[SETTINGS], "", commands));
    WF_TRY(read_resources(setup, in, fields[RESOURCE_FIELD]));
    WF_TRY(wf_source_count(&setup->ranks, in, fields[RANKS], "an integer from 1"));
    WF_TRY(wf_source_number(&setup->timeout, in, fields[TIMEOUT], "seconds, above 0",
                            (wf_range){0, 1e8, .least_excluded = true}));
    size_t variables;
    WF_TRY(wf_source_count_pairs(&variables, in, fields[ENVIRONMENT]));
    for (size_t i = 0; i < variables; i++) {
        wf_source_field pair;
        WF_TRY(wf_source_pair(&pair, in, fields[ENVIRONMENT], i));
        WF_TRY(read_variable(setup, in, pair));
    }
    return WEFT_OK;
}

/* With no size given, the ranks of each island go to fsdp. Only training has islands. */
static weft_status count_ranks(wf_setup *setup, bool trains) {
    const wf_mesh_settings *mesh = &setup->settings->mesh;
    int64_t island = wf_island_ranks(mesh);
    int64_t product = wf_size_multiply(wf_max(island, 1), trains ? mesh->diloco : 1);
    if (setup->ranks == 0)
        setup->ranks = product;
    if (island > 0 ? setup->ranks != product : setup->ranks % product != 0)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "ranks is %" PRId64 ", but the mesh has %" PRId64
                       "; leave ranks out, and the mesh decides it",
                       setup->ranks, product);
    return WEFT_OK;
}

weft_status wf_setup_complete(wf_setup *setup, bool trains) {
    WF_TRY(count_ranks(setup, trains));
    wf_slurm_settings *resources = &setup->settings->slurm;
    resources->tasks = setup->ranks;
    if (resources->cpus_per_task == WF_AUTO)
        resources->cpus_per_task = setup->settings->run.threads;
    return wf_slurm_check(resources);
}
