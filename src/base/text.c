#include "base/text.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static weft_status append_formatted(wf_buffer *buffer, const char *format, va_list arguments)
    WF_PRINTF(2, 0);
static weft_status append_formatted(wf_buffer *buffer, const char *format, va_list arguments) {
    va_list measured;
    va_copy(measured, arguments);
    int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    if (length < 0)
        return wf_fail(WEFT_ERROR_MEMORY, "a text is too long to format");
    WF_TRY(WF_RESERVE(buffer->data, buffer->capacity, buffer->length + (size_t)length + 1));
    vsnprintf(buffer->data + buffer->length, (size_t)length + 1, format, arguments);
    buffer->length += (size_t)length;
    return WEFT_OK;
}

weft_status wf_text_copy(char **out, const char *text) {
    *out = NULL;
    return text ? wf_text_format(out, "%s", text) : WEFT_OK;
}

weft_status wf_text_format(char **out, const char *format, ...) {
    wf_buffer buffer = {0};
    va_list arguments;
    va_start(arguments, format);
    weft_status status = append_formatted(&buffer, format, arguments);
    va_end(arguments);
    *out = buffer.data;
    return status;
}

bool wf_text_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool wf_text_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

weft_status wf_buffer_append(wf_buffer *buffer, const void *bytes, size_t length) {
    WF_TRY(WF_RESERVE(buffer->data, buffer->capacity, buffer->length + length + 1));
    if (length > 0)
        memcpy(buffer->data + buffer->length, bytes, length);
    buffer->length += length;
    buffer->data[buffer->length] = '\0';
    return WEFT_OK;
}

weft_status wf_buffer_format(wf_buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    weft_status status = append_formatted(buffer, format, arguments);
    va_end(arguments);
    return status;
}

void wf_buffer_release(wf_buffer *buffer) {
    wf_free(buffer->data);
    *buffer = (wf_buffer){0};
}

wf_label wf_label_bytes(int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < WF_COUNT(units); unit++)
        value /= 1024;
    wf_label label;
    snprintf(label.text, sizeof label.text, "%.*f %s", unit > 0 && value < 100, value, units[unit]);
    return label;
}

wf_label wf_label_count(int64_t count) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRId64, count);
    wf_label label = {{0}};
    for (int from = 0, to = 0; from < length; from++) {
        label.text[to++] = digits[from];
        int left = length - 1 - from;
        if (left > 0 && left % 3 == 0 && digits[from] != '-')
            label.text[to++] = ',';
    }
    return label;
}
