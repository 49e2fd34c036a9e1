#include "data/remarks.h"

#include "base/log.h"
#include "data/reader.h"
#include "text/unicode.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char *const descriptions[WF_REMARK_KINDS] = {
    [WF_REMARK_LEGACY] = "files read as Windows-1252, since they are not UTF-8",
    [WF_REMARK_TITLE] = "rows passed over for lying above the header",
    [WF_REMARK_HEADER] = "rows passed over for repeating the header",
    [WF_REMARK_UNFILLED] = "rows passed over for having nothing in the columns that are read",
    [WF_REMARK_SKIPPED] = "bad records skipped",
    [WF_REMARK_PAIR] = "preference pairs of which the chosen answer alone is learned, since "
                       "train.objective is lm and not dpo",
    [WF_REMARK_TOOLS] = "chats with tools or tool calls, which the chat template has no place for "
                        "(it leaves them out, but a message that has only calls gets them as text)",
    [WF_REMARK_ROLE] = "chats with a role other than system, user, assistant and tool, which is "
                       "left to the chat template",
};

void wf_remarks_add(wf_remarks *remarks, wf_remark_kind kind, size_t source, int64_t line) {
    struct wf_remark *remark = &remarks->kinds[kind];
    if (remark->count++ == 0)
        *remark = (struct wf_remark){1, (int64_t)source, line};
}

void wf_remarks_add_skipped(wf_remarks *remarks, const wf_record *record, const char *reason) {
    char *kept = remarks->skip_reason;
    if (remarks->kinds[WF_REMARK_SKIPPED].count == 0) {
        snprintf(kept, sizeof remarks->skip_reason, "%s", reason);
        kept[wf_utf8_valid_length((wf_bytes){kept, strlen(kept)})] = '\0';
    }
    wf_remarks_add(remarks, WF_REMARK_SKIPPED, record->source, record->line);
}

void wf_remarks_merge(wf_remarks *remarks, const wf_remarks *later) {
    if (remarks->kinds[WF_REMARK_SKIPPED].count == 0)
        memcpy(remarks->skip_reason, later->skip_reason, sizeof later->skip_reason);
    for (size_t kind = 0; kind < WF_REMARK_KINDS; kind++) {
        if (remarks->kinds[kind].count == 0)
            remarks->kinds[kind] = later->kinds[kind];
        else
            remarks->kinds[kind].count += later->kinds[kind].count;
    }
}

void wf_remarks_report(const wf_remarks *remarks, const wf_sources *sources) {
    for (size_t kind = 0; kind < WF_REMARK_KINDS; kind++) {
        const struct wf_remark *remark = &remarks->kinds[kind];
        if (remark->count == 0)
            continue;
        const wf_source *file = &sources->items[remark->source];
        bool has_reason = kind == WF_REMARK_SKIPPED;
        wf_log_warning("%s: %s: %s (first at %s, %s %" PRId64 "%s%s)", sources->path,
                       descriptions[kind], wf_label_count(remark->count).text, file->path,
                       file->format->unit, remark->line, has_reason ? ": " : "",
                       has_reason ? remarks->skip_reason : "");
    }
}

weft_status wf_remarks_explain_nothing(const wf_remarks *remarks, const wf_sources *sources) {
    const struct wf_remark *skipped = &remarks->kinds[WF_REMARK_SKIPPED];
    if (skipped->count == 0 && remarks->kinds[WF_REMARK_UNFILLED].count > 0)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s has no row with anything in the columns that are read; data.columns.* "
                       "names others",
                       sources->path);
    if (skipped->count == 0)
        return WEFT_OK;
    wf_error_set("%s (skipping bad records, %s in all, leaves no data)", remarks->skip_reason,
                 wf_label_count(skipped->count).text);
    return wf_record_blame(WEFT_ERROR_FORMAT, sources, (size_t)skipped->source, skipped->line);
}
