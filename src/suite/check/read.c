/* A suite's file: its defaults and its cases. */
#include "suite/check/read.h"

#include "base/format_version.h"
#include "base/memory.h"
#include "io/file.h"

#include <string.h>

enum {
    FORMAT_VERSION = 1,
    LARGEST_FILE = 16 << 20,
    LONGEST_NAME = 128
};

/* What the defaults have, and then what only a case has. */
#define DEFAULT_FIELDS                                                                             \
    WF_SETUP_FIELDS, {"steps"}, {                                                                  \
        "checks"                                                                                   \
    }
enum {
    STEPS = WF_SETUP_FIELD_COUNT,
    CHECKS,
    LIKE
};

static const unsigned STEP_COMMANDS = WEFT_COMMAND_TRAIN | WEFT_COMMAND_EVAL;

typedef struct reader {
    wf_source source;
    wf_suite *suite;
    const char *const *overrides;
    wf_setup defaults;
    wf_source_field default_steps, default_checks;
    bool took_default_steps;
} reader;

weft_status wf_read_earlier_case(size_t *out, const wf_suite *suite, const wf_source *in,
                                 wf_source_field field) {
    const char *name = "";
    WF_TRY(wf_source_name(&name, in, field));
    for (*out = 0; *out + 1 < suite->case_count; ++*out)
        if (strcmp(suite->cases[*out].name, name) == 0)
            return WEFT_OK;
    return wf_fail_at(in->path, field.line,
                      "%s must name a case that comes before %s, and %s does not", field.key,
                      suite->cases[*out].name, name);
}

/* It names a folder and a file, and is chosen from a list. */
static weft_status check_case_name(const wf_source *in, wf_source_field pair) {
    if (strcmp(pair.key, WF_BASELINE) == 0)
        return wf_fail_at(in->path, pair.line,
                          "a case cannot be called " WF_BASELINE ", which means the stored one");
    if (pair.key[0] == '.' || strpbrk(pair.key, "/,") || strlen(pair.key) > LONGEST_NAME)
        return wf_fail_at(in->path, pair.line,
                          "a case's name has no slash or comma, no dot first, and at most %d bytes",
                          LONGEST_NAME);
    return WEFT_OK;
}

static weft_status read_case(reader *from, wf_source_field pair) {
    const wf_source *in = &from->source;
    wf_suite *suite = from->suite;
    WF_TRY(check_case_name(in, pair));
    wf_case *added = &suite->cases[suite->case_count++];
    added->line = pair.line;
    WF_TRY(wf_text_copy(&added->name, pair.key));

    wf_source_field fields[] = {DEFAULT_FIELDS, {"like"}};
    pair.key = "a case";
    WF_TRY(wf_source_fields(fields, WF_COUNT(fields), in, pair));
    const wf_setup *inherited = &from->defaults;
    if (fields[LIKE].node) {
        size_t other;
        WF_TRY(wf_read_earlier_case(&other, suite, in, fields[LIKE]));
        inherited = &suite->cases[other].setup;
    }
    WF_TRY(wf_setup_copy(&added->setup, inherited));
    WF_TRY(wf_setup_read(&added->setup, in, fields, STEP_COMMANDS));
    from->took_default_steps = from->took_default_steps || !fields[STEPS].node;
    WF_TRY(wf_read_steps(added, in, fields[STEPS].node ? fields[STEPS] : from->default_steps,
                         from->overrides));
    WF_TRY(wf_read_checks(suite, in, from->default_checks));
    return wf_read_checks(suite, in, fields[CHECKS]);
}

static weft_status read_defaults(reader *from, wf_source_field mapping) {
    wf_source_field fields[] = {DEFAULT_FIELDS};
    WF_TRY(wf_source_fields(fields, WF_COUNT(fields), &from->source, mapping));
    from->default_steps = fields[STEPS];
    from->default_checks = fields[CHECKS];
    WF_TRY(wf_setup_new(&from->defaults));
    return wf_setup_read(&from->defaults, &from->source, fields, STEP_COMMANDS);
}

/* Before anything else, since a later version may have other keys. */
static weft_status check_version(const wf_source *in, wf_source_field root) {
    size_t count;
    WF_TRY(wf_source_count_pairs(&count, in, root));
    for (size_t i = 0; i < count; i++) {
        wf_source_field pair;
        int64_t version = FORMAT_VERSION;
        WF_TRY(wf_source_pair(&pair, in, root, i));
        if (strcmp(pair.key, "version") == 0)
            WF_TRY(wf_source_count(&version, in, pair, "an integer from 1"));
        if (wf_check_format_version("this suite", version, FORMAT_VERSION) != WEFT_OK)
            return wf_fail_within(WEFT_ERROR_SETTINGS, "%s:%zu", in->path, pair.line);
    }
    return WEFT_OK;
}

static weft_status place_baselines(wf_suite *suite, const wf_source *in, wf_source_field field) {
    const char *given = NULL;
    WF_TRY(wf_source_name(&given, in, field));
    /* Not absolute, so that messages about baselines stay short. */
    const char *slash = strrchr(suite->path, '/');
    int length = slash ? (int)(slash + 1 - suite->path) : 0;
    if (!given)
        return wf_text_format(&suite->baselines, "%.*s%s.baselines", length, suite->path,
                              suite->name);
    if (given[0] == '/' || wf_text_starts_with(given, "~/"))
        return wf_setting_expand_home(&suite->baselines, given);
    return wf_text_format(&suite->baselines, "%.*s%s", length, suite->path, given);
}

static weft_status read_root(reader *from) {
    enum {
        BASELINES = 1,
        DEFAULTS,
        CASES
    };
    const wf_source *in = &from->source;
    wf_source_field root = {"a suite", yaml_document_get_root_node(in->document), 1};
    wf_source_field fields[] = {{"version"}, {"baselines"}, {"defaults"}, {"cases", .line = 1}};
    WF_TRY(check_version(in, root));
    WF_TRY(wf_source_fields(fields, WF_COUNT(fields), in, root));
    WF_TRY(place_baselines(from->suite, in, fields[BASELINES]));
    WF_TRY(read_defaults(from, fields[DEFAULTS]));
    size_t count;
    WF_TRY(wf_source_count_pairs(&count, in, fields[CASES]));
    if (count == 0)
        return wf_fail_at(in->path, fields[CASES].line,
                          "the suite has no cases; name each under `cases`");
    WF_TRY(WF_NEW(from->suite->cases, count));
    for (size_t i = 0; i < count; i++) {
        wf_source_field pair;
        WF_TRY(wf_source_pair(&pair, in, fields[CASES], i));
        WF_TRY(read_case(from, pair));
    }
    if (from->default_steps.node && !from->took_default_steps)
        return wf_fail_at(in->path, from->default_steps.line,
                          "every case has steps of its own, so none takes these; leave them out");
    return WEFT_OK;
}

static weft_status name_suite(wf_suite *suite) {
    const char *slash = strrchr(suite->path, '/'), *name = slash ? slash + 1 : suite->path;
    const char *dot = strrchr(name + strspn(name, "."), '.');
    return wf_text_format(&suite->name, "%.*s", (int)(dot ? (size_t)(dot - name) : strlen(name)),
                          name);
}

weft_status wf_suite_read(wf_suite *out, const char *path, const char *const *overrides) {
    *out = (wf_suite){.path = path};
    yaml_document_t document;
    reader from = {{path, .document = &document}, out, overrides};
    wf_buffer bytes = {0};
    char *parent = NULL, *folder = NULL;
    weft_status status = wf_file_load(&bytes, path, LARGEST_FILE);
    if (status != WEFT_OK)
        WF_CHECK(status == WEFT_ERROR_MEMORY ? status : WEFT_ERROR_SETTINGS);
    WF_CHECK(name_suite(out));
    WF_CHECK(wf_path_parent(&parent, path));
    WF_CHECK(wf_path_absolute(&folder, parent));
    from.source.folder = folder;
    WF_CHECK(wf_yaml_load(&document, bytes.data ? bytes.data : "", bytes.length, path));
    status = read_root(&from);
    yaml_document_delete(&document);
done:
    wf_setup_release(&from.defaults);
    wf_free(parent);
    wf_free(folder);
    wf_buffer_release(&bytes);
    return status;
}

static void release_case(wf_case *owner) {
    for (size_t i = 0; i < owner->step_count; i++) {
        wf_setup_release(&owner->steps[i].setup);
        wf_free(owner->steps[i].name);
    }
    for (size_t i = 0; i < owner->check_count; i++)
        wf_free(owner->checks[i].metric);
    wf_free(owner->steps);
    wf_free(owner->checks);
    wf_setup_release(&owner->setup);
    wf_free(owner->name);
}

void wf_suite_release(wf_suite *suite) {
    for (size_t i = 0; i < suite->case_count; i++)
        release_case(&suite->cases[i]);
    wf_free(suite->cases);
    wf_free(suite->name);
    wf_free(suite->baselines);
    *suite = (wf_suite){0};
}
