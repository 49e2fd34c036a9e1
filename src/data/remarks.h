/* What the user should hear about how the files were read. It is plain data, kept with the cached
 * tokens, so that every run says it again. */
#ifndef WF_DATA_REMARKS_H
#define WF_DATA_REMARKS_H

#include "data/sources.h"

typedef enum wf_remark_kind {
    WF_REMARK_LEGACY,
    WF_REMARK_TITLE,
    WF_REMARK_HEADER,
    WF_REMARK_UNFILLED,
    WF_REMARK_SKIPPED,
    WF_REMARK_PAIR,
    WF_REMARK_TOOLS,
    WF_REMARK_ROLE,
    WF_REMARK_KINDS
} wf_remark_kind;

/* Zeroed, it is empty. */
typedef struct wf_remarks {
    struct wf_remark {
        int64_t count;
        int64_t source, line; /* of the first */
    } kinds[WF_REMARK_KINDS];
    char skip_reason[512]; /* of the first record that was skipped */
} wf_remarks;

void wf_remarks_add(wf_remarks *remarks, wf_remark_kind kind, size_t source, int64_t line);
void wf_remarks_add_skipped(wf_remarks *remarks, const wf_record *record, const char *reason);

/* `later` is about records that come after those of `remarks`. */
void wf_remarks_merge(wf_remarks *remarks, const wf_remarks *later);

void wf_remarks_report(const wf_remarks *remarks, const wf_sources *sources);

/* For data that gave nothing: fails if that is because its records were skipped. */
weft_status wf_remarks_explain_nothing(const wf_remarks *remarks, const wf_sources *sources);

#endif
