#include "report/page.h"

#include "io/own_file.h"
#include "io/publish.h"

#include <string.h>

/* From cmake/Page.cmake: page.html with its styles and scripts in place. */
extern const unsigned char wf_page_template[];

/* How page.html begins, in every version. */
#define SIGNATURE "<!doctype html><!-- weft report -->"
#define DATA_MARK "<!-- data -->"

weft_status wf_page_check_path(const char *path) {
    bool may_replace;
    WF_TRY(wf_may_replace(&may_replace, path, SIGNATURE));
    if (may_replace)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "%s is not a report, and would be overwritten; name another file with out=FILE",
                   path);
}

/* JSON has a < only inside strings, and with none the text cannot end its script element. */
static weft_status append_data(wf_buffer *page, const char *data) {
    for (;;) {
        size_t plain = strcspn(data, "<");
        WF_TRY(wf_buffer_append(page, data, plain));
        if (!data[plain])
            return WEFT_OK;
        WF_TRY(wf_buffer_format(page, "\\u003c"));
        data += plain + 1;
    }
}

weft_status wf_page_publish(const char *path, const char *data) {
    const char *template = (const char *)wf_page_template;
    const char *mark = strstr(template, DATA_MARK);
    wf_buffer page = {0};
    weft_status status;
    WF_CHECK(wf_buffer_append(&page, template, (size_t)(mark - template)));
    WF_CHECK(append_data(&page, data));
    WF_CHECK(wf_buffer_format(&page, "%s", mark + strlen(DATA_MARK)));
    status = wf_publish_file(path, page.data, page.length);
done:
    wf_buffer_release(&page);
    return status;
}
