/* weft_report: from paths to the runs in them, and from those to a page. */
#include "base/memory.h"
#include "config/settings.h"
#include "io/metrics_file.h"
#include "io/path.h"
#include "report/page.h"
#include "report/run_summary.h"

#include <weft/report.h>

#define DEFAULT_NAME "report.html"

static weft_status add_runs_inside(wf_names *runs, const char *path) {
    wf_names entries;
    weft_status status = wf_folder_list(&entries, path);
    for (size_t i = 0; status == WEFT_OK && i < entries.count; i++) {
        char *entry = NULL;
        status = wf_path_join(&entry, path, entries.items[i]);
        if (status == WEFT_OK && wf_is_run_folder(entry))
            status = wf_names_add(runs, entry);
        wf_free(entry);
    }
    wf_names_release(&entries);
    return status;
}

static weft_status add_runs(wf_names *runs, const char *path) {
    WF_REQUIRE(path);
    if (!wf_path_exists(path))
        return wf_fail(WEFT_ERROR_NOT_FOUND, "%s does not exist; name a run's folder", path);
    if (!wf_path_is_folder(path))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "%s is a file; name a run's folder, and the page to write with out=FILE",
                       path);
    if (wf_is_run_folder(path))
        return wf_names_add(runs, path);
    size_t before = runs->count;
    WF_TRY(add_runs_inside(runs, path));
    if (runs->count > before)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_NOT_FOUND,
                   "%s holds no run: neither it nor a folder directly in it has " WF_METRICS_FILE,
                   path);
}

static weft_status format_data(wf_buffer *out, const wf_names *runs) {
    WF_TRY(wf_buffer_format(out, "{\"version\":\"%s\",\"runs\":[", weft_version()));
    for (size_t i = 0; i < runs->count; i++) {
        WF_TRY(wf_buffer_format(out, "%s\n", i ? "," : ""));
        WF_TRY(wf_run_summary_format(out, runs->items[i]));
    }
    return wf_buffer_format(out, "]}");
}

weft_status weft_report(char **written, const weft_settings *settings, const char *const *paths,
                        size_t path_count) {
    if (written)
        *written = NULL;
    WF_REQUIRE(paths);
    if (path_count == 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a report needs at least one run");
    wf_names runs = {0};
    wf_buffer data = {0};
    char *page = NULL;
    weft_status status;
    for (size_t i = 0; i < path_count; i++)
        WF_CHECK(add_runs(&runs, paths[i]));
    const char *given = settings ? settings->out : NULL;
    WF_CHECK(!given && path_count == 1 ? wf_path_join(&page, paths[0], DEFAULT_NAME)
                                       : wf_text_copy(&page, given ? given : DEFAULT_NAME));
    WF_CHECK(wf_page_check_path(page));
    WF_CHECK(format_data(&data, &runs));
    WF_CHECK(wf_page_publish(page, data.data));
    if (written)
        WF_SWAP(*written, page);
done:
    wf_free(page);
    wf_buffer_release(&data);
    wf_names_release(&runs);
    return status;
}
