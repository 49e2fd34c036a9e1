#include "text/template/value.h"

#include "base/memory.h"
#include "text/unicode.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    BLOCK_SIZE = 16 << 10,
    ALIGNMENT = sizeof(int64_t)
};

typedef struct wf_work_block {
    struct wf_work_block *next;
    size_t used, size;
    char bytes[];
} block;

static wf_value fail(wf_work *work, weft_status status, const char *message) {
    if (wf_work_ok(work))
        wf_failure_keep(&work->failure,
                        wf_fail(status, "%s, line %d: %s", work->name, work->line, message));
    return wf_undefined(wf_bytes_of(""));
}

wf_value wf_work_fail(wf_work *work, const char *format, ...) {
    char message[WF_MESSAGE_SIZE / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return fail(work, WEFT_ERROR_FORMAT, message);
}

wf_value wf_work_unsupported(wf_work *work, const char *what, wf_bytes name) {
    char message[WF_MESSAGE_SIZE / 4];
    snprintf(message, sizeof message, "the %s '%.*s' is not supported", what, WF_BYTES(name));
    return fail(work, WEFT_ERROR_UNSUPPORTED, message);
}

bool wf_work_check(wf_work *work, weft_status status) {
    wf_failure_keep(&work->failure, status);
    return wf_work_ok(work);
}

bool wf_work_spend(wf_work *work, size_t steps) {
    work->steps += (int64_t)steps;
    if (work->steps > WF_TEMPLATE_MOST_STEPS)
        wf_work_fail(work, "it takes more than the limit of %s steps",
                     wf_label_count(WF_TEMPLATE_MOST_STEPS).text);
    return wf_work_ok(work);
}

bool wf_work_enter(wf_work *work) {
    if (work->depth == WF_TEMPLATE_MOST_DEPTH)
        wf_work_fail(work, "it nests deeper than the limit of %d levels", WF_TEMPLATE_MOST_DEPTH);
    if (!wf_work_spend(work, 1))
        return false;
    work->depth++;
    return true;
}

/* A large allocation has a block to itself, behind the one that is being filled. */
static block *add_block(wf_work *work, size_t size) {
    bool is_large = size > BLOCK_SIZE / 4;
    size = is_large ? size : BLOCK_SIZE;
    block *added = wf_alloc(1, sizeof *added + size);
    if (!added) {
        wf_work_check(work, WEFT_ERROR_MEMORY);
        return NULL;
    }
    block **link = is_large && work->blocks ? &work->blocks->next : &work->blocks;
    added->next = *link;
    added->size = size;
    *link = added;
    return added;
}

void *wf_work_alloc(wf_work *work, size_t count, size_t size) {
    if (wf_work_ok(work) && count > (WF_TEMPLATE_MOST_MEMORY - work->allocated) / size)
        wf_work_fail(work, "it needs more than the limit of %s of memory",
                     wf_label_bytes(WF_TEMPLATE_MOST_MEMORY).text);
    if (!wf_work_ok(work))
        return NULL;
    size = (count * size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    work->allocated += size;
    block *from = work->blocks;
    if ((!from || from->size - from->used < size) && !(from = add_block(work, size)))
        return NULL;
    from->used += size;
    return from->bytes + from->used - size;
}

void wf_work_release(wf_work *work) {
    for (block *next; work->blocks; work->blocks = next) {
        next = work->blocks->next;
        wf_free(work->blocks);
    }
    wf_buffer_release(&work->text);
}

void wf_work_write(wf_work *work, wf_bytes bytes) {
    if (bytes.length > WF_TEMPLATE_LARGEST_OUTPUT - work->text.length)
        wf_work_fail(work, "it writes more than the limit of %s",
                     wf_label_bytes(WF_TEMPLATE_LARGEST_OUTPUT).text);
    if (wf_work_ok(work) && bytes.length > 0)
        wf_work_check(work, wf_buffer_append(&work->text, bytes.data, bytes.length));
}

void wf_work_put(wf_work *work, const char *text) {
    wf_work_write(work, wf_bytes_of(text));
}

void wf_work_put_character(wf_work *work, int32_t code) {
    wf_utf8 character = wf_utf8_of(code);
    wf_work_write(work, (wf_bytes){character.data, character.length});
}

wf_value wf_work_take(wf_work *work, size_t start) {
    size_t length = work->text.length - start;
    char *copy = wf_work_alloc(work, length + 1, 1);
    work->text.length = start;
    if (!copy || length == 0)
        return wf_string(wf_bytes_of(""));
    memcpy(copy, work->text.data + start, length);
    work->text.data[start] = '\0';
    return wf_string((wf_bytes){copy, length});
}
