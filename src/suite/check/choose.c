/* Which cases run. */
#include "suite/check/suite.h"

#include "base/memory.h"
#include "base/text.h"

#include <fnmatch.h>
#include <string.h>

static weft_status refuse_pattern(const wf_suite *suite, const char *pattern) {
    wf_buffer names = {0};
    weft_status status;
    for (size_t i = 0; i < suite->case_count; i++)
        WF_CHECK(wf_buffer_format(&names, "%s%s", i > 0 ? ", " : "", suite->cases[i].name));
    status = wf_fail(WEFT_ERROR_SETTINGS, "check.cases: \"%s\" matches no case of %s, which has %s",
                     pattern, suite->path, names.data);
done:
    wf_buffer_release(&names);
    return status;
}

static weft_status choose_matches(wf_suite *suite, const char *pattern) {
    bool found = false;
    for (size_t i = 0; i < suite->case_count; i++) {
        wf_case *candidate = &suite->cases[i];
        if (strcmp(pattern, candidate->name) == 0 || fnmatch(pattern, candidate->name, 0) == 0)
            found = candidate->is_chosen = candidate->is_needed = true;
    }
    return found ? WEFT_OK : refuse_pattern(suite, pattern);
}

/* "a,b" or "[a, b]", which it cuts up. */
static weft_status choose_list(wf_suite *suite, char *list) {
    if (list[0] == '[' && wf_text_ends_with(list, "]")) {
        list[strlen(list) - 1] = '\0';
        list++;
    }
    for (char *item = list; item;) {
        char *next = strchr(item, ',');
        if (next)
            *next++ = '\0';
        WF_TRY(choose_matches(suite, item + strspn(item, " ")));
        item = next;
    }
    return WEFT_OK;
}

weft_status wf_suite_choose(wf_suite *suite, const char *patterns) {
    char *list;
    WF_TRY(wf_text_copy(&list, patterns ? patterns : "*"));
    weft_status status = choose_list(suite, list);
    wf_free(list);
    /* A case is only ever compared with earlier ones. */
    for (size_t i = suite->case_count; i-- > 0;) {
        const wf_case *owner = &suite->cases[i];
        for (size_t j = 0; owner->is_needed && j < owner->check_count; j++)
            if (wf_check_uses_case(&owner->checks[j]))
                suite->cases[owner->checks[j].other].is_needed = true;
    }
    return status;
}
