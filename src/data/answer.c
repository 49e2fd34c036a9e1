#include "data/answer.h"

#include "config/settings.h"
#include "data/fields.h"

#include <string.h>

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

/* Whether the digits that start at `at` follow a digit and one of `marks`. */
static bool follows(const char *text, size_t at, const char *marks) {
    return at >= 2 && strchr(marks, text[at - 1]) && is_digit(text[at - 2]);
}

/* The last number of 1,5 or of 2e-05 would be taken for 5. */
static weft_status check_last_number(const char *text) {
    size_t end = strlen(text);
    while (end > 0 && !is_digit(text[end - 1]))
        end--;
    if (end == 0)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "the answer has no number, which reward.match=last_number needs");
    size_t start = end;
    while (start > 0 && is_digit(text[start - 1]))
        start--;
    bool has_sign = start > 0 && strchr("+-", text[start - 1]);
    bool has_exponent = follows(text, start - has_sign, "eE");
    if (!has_exponent && !(follows(text, start, ",") && end - start != 3))
        return WEFT_OK;
    size_t first = start;
    while (first > 0 && strchr("0123456789.,eE+-", text[first - 1]))
        first--;
    return wf_fail(WEFT_ERROR_FORMAT,
                   "the answer ends in %.*s, of which reward.match=last_number would see only the "
                   "last digits; write it %s",
                   (int)(end - first), text + first,
                   has_exponent ? "as a string with no exponent" : "with a decimal point");
}

weft_status wf_answer_check(const json_t *answer, int match) {
    if (!json_is_string(answer) && !json_is_number(answer))
        return wf_fail(WEFT_ERROR_FORMAT,
                       "the record has no string or number as its \"answer\", which reward.match "
                       "needs; set data.columns.completion to the field that holds it");
    wf_buffer text = {0};
    weft_status status;
    WF_CHECK(wf_fields_append_text(&text, answer, "answer"));
    if (text.length == 0 || !text.data[strspn(text.data, " \t\r\n")])
        status = wf_fail(WEFT_ERROR_FORMAT, "the answer is empty, and reward.match needs one");
    else if (match == WF_MATCH_LAST_NUMBER)
        status = check_last_number(text.data);
done:
    wf_buffer_release(&text);
    return status;
}
