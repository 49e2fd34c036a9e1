/* Each stretch of a run gets a new file, since a TensorBoard that is already watching never goes
 * back in one. The files are cut as well, since not every reader forgets the steps before a
 * restart. */
#include "io/events.h"

#include "base/memory.h"
#include "io/path.h"
#include "io/publish.h"
#include "io/step_file.h"
#include "io/tfrecord.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NAME_PREFIX "events.out.tfevents."
#define NAME_SUFFIX ".weft"
#define FILE_VERSION "brain.Event:2"

/* Protobuf keys, a field's number and its wire type, from TensorBoard's event and summary
 * messages. */
enum {
    EVENT_WALL_TIME = 1 << 3 | 1,
    EVENT_STEP = 2 << 3 | 0,
    EVENT_FILE_VERSION = 3 << 3 | 2,
    EVENT_SUMMARY = 5 << 3 | 2,
    EVENT_SESSION_LOG = 7 << 3 | 2,
    SUMMARY_VALUE = 1 << 3 | 2,
    VALUE_TAG = 1 << 3 | 2,
    VALUE_SIMPLE = 2 << 3 | 5,
    SESSION_STATUS = 1 << 3 | 0,
    SESSION_START = 1
};

enum {
    NAME_DIGITS = 10,
    STEP_OFFSET = 1 + sizeof(double) + 1, /* in an event as put_event writes it */
    NO_STEP = -1
};

struct wf_events {
    char *folder;
    wf_file file; /* closed until a write needs it */
    int64_t size;
    bool unlisted; /* the folder has not been flushed since the file was made */
    int64_t step;
    wf_buffer tags; /* those written for `step`, each with its terminator */
    wf_buffer value, summary, event, records; /* scratch, from the innermost message out */
};

/* ---- Encoding ---- */

static weft_status put_varint(wf_buffer *out, uint64_t number) {
    unsigned char bytes[10];
    size_t length = 0;
    for (; number >= 0x80; number >>= 7)
        bytes[length++] = (unsigned char)(number | 0x80);
    bytes[length++] = (unsigned char)number;
    return wf_buffer_append(out, bytes, length);
}

static weft_status put_fixed(wf_buffer *out, unsigned key, const void *bytes, size_t size) {
    WF_TRY(put_varint(out, key));
    return wf_buffer_append(out, bytes, size);
}

static weft_status put_delimited(wf_buffer *out, unsigned key, const void *bytes, size_t size) {
    WF_TRY(put_varint(out, key));
    WF_TRY(put_varint(out, size));
    return wf_buffer_append(out, bytes, size);
}

static weft_status put_scalar(wf_events *events, const wf_scalar *scalar) {
    float number = (float)scalar->value;
    events->value.length = 0;
    WF_TRY(put_delimited(&events->value, VALUE_TAG, scalar->tag, strlen(scalar->tag)));
    WF_TRY(put_fixed(&events->value, VALUE_SIMPLE, &number, sizeof number));
    return put_delimited(&events->summary, SUMMARY_VALUE, events->value.data, events->value.length);
}

/* Adds to `records` an event of the time, the step and one more field. */
static weft_status put_event(wf_events *events, int64_t step, unsigned key, const void *bytes,
                             size_t size) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
    wf_buffer *event = &events->event;
    event->length = 0;
    WF_TRY(put_fixed(event, EVENT_WALL_TIME, &seconds, sizeof seconds));
    WF_TRY(put_varint(event, EVENT_STEP));
    WF_TRY(put_varint(event, (uint64_t)step));
    WF_TRY(put_delimited(event, key, bytes, size));
    return wf_tfrecord_append(&events->records, event->data, event->length);
}

/* ---- Trimming ---- */

/* The events that open a file hold no scalars, and count as before every step. */
static int64_t step_of(const wf_buffer *event) {
    const unsigned char *bytes = (const unsigned char *)event->data;
    uint64_t step = 0;
    for (size_t at = STEP_OFFSET, shift = 0; at + 1 < event->length && shift < 63;
         at++, shift += 7) {
        step |= (uint64_t)(bytes[at] & 0x7f) << shift;
        if (bytes[at] < 0x80)
            return bytes[at + 1] == EVENT_SUMMARY ? (int64_t)step : NO_STEP;
    }
    return NO_STEP;
}

static weft_status find_event(wf_step_record *out, const wf_file *file, int64_t size, int64_t from,
                              int64_t before) {
    wf_buffer event = {0};
    int64_t begin;
    weft_status status = wf_tfrecord_find(&begin, &event, file, size, from, before);
    if (status == WEFT_OK && begin >= 0)
        *out = (wf_step_record){.begin = begin,
                                .end = begin + WF_TFRECORD_HEAD + (int64_t)event.length +
                                       WF_TFRECORD_TAIL,
                                .step = step_of(&event)};
    wf_buffer_release(&event);
    return status;
}

static weft_status trim_file(const char *folder, const char *name, int64_t step) {
    char *path;
    WF_TRY(wf_path_join(&path, folder, name));
    wf_file file;
    wf_step_record last;
    weft_status status;
    WF_CHECK(wf_file_open(&file, path, WF_FILE_UPDATE));
    WF_CHECK(wf_step_file_search(&last, &file, step, find_event));
    bool has_scalars = last.end > 0 && last.step != NO_STEP;
    status = has_scalars ? wf_step_file_cut(&file, last.end) : wf_path_remove(path);
done:
    wf_file_close(&file);
    wf_free(path);
    return status;
}

/* The number in the name of one of Weft's files, or -1. */
static int64_t number_in(const char *name) {
    if (!wf_text_starts_with(name, NAME_PREFIX))
        return -1;
    const char *digits = name + strlen(NAME_PREFIX);
    if (strspn(digits, "0123456789") != NAME_DIGITS ||
        strcmp(digits + NAME_DIGITS, NAME_SUFFIX) != 0)
        return -1;
    return strtoll(digits, NULL, 10);
}

/* Also gives the highest number that a file had. */
static weft_status trim_folder(int64_t *highest, const char *folder, int64_t step) {
    *highest = 0;
    if (!wf_path_exists(folder))
        return WEFT_OK;
    wf_names names;
    weft_status status = wf_folder_list(&names, folder);
    for (size_t i = 0; status == WEFT_OK && i < names.count; i++) {
        int64_t number = number_in(names.items[i]);
        *highest = wf_max(*highest, number);
        if (number >= 0)
            status = trim_file(folder, names.items[i], step);
    }
    wf_names_release(&names);
    return status;
}

weft_status wf_events_trim(wf_events *events, int64_t step) {
    WF_TRY(wf_events_sync(events));
    wf_file_close(&events->file);
    int64_t highest;
    return trim_folder(&highest, events->folder, step);
}

/* ---- Writing ---- */

weft_status wf_events_open(wf_events **out, const char *folder) {
    WF_TRY(WF_NEW(*out, 1));
    weft_status status = wf_text_copy(&(*out)->folder, folder);
    if (status != WEFT_OK) {
        wf_events_close(*out);
        *out = NULL;
    }
    return status;
}

void wf_events_close(wf_events *events) {
    if (!events)
        return;
    wf_file_close(&events->file);
    wf_buffer_release(&events->tags);
    wf_buffer_release(&events->value);
    wf_buffer_release(&events->summary);
    wf_buffer_release(&events->event);
    wf_buffer_release(&events->records);
    wf_free(events->folder);
    wf_free(events);
}

/* TensorBoard reads files in the order of their names, so the number rises even if the clock does
 * not. */
static weft_status start_file(wf_events *events, int64_t step) {
    int64_t highest;
    WF_TRY(trim_folder(&highest, events->folder, step - 1));
    WF_TRY(wf_folder_make(events->folder));
    char *path;
    WF_TRY(wf_text_format(&path, "%s/" NAME_PREFIX "%0*" PRId64 NAME_SUFFIX, events->folder,
                          NAME_DIGITS, wf_max(time(NULL), highest + 1)));
    weft_status status = wf_file_open(&events->file, path, WF_FILE_CREATE);
    wf_free(path);
    events->size = 0;
    events->step = NO_STEP;
    events->unlisted = true;
    return status;
}

/* The start of a session tells a TensorBoard that is watching to forget from `step` on. */
static weft_status put_opening(wf_events *events, int64_t step) {
    static const unsigned char start[] = {SESSION_STATUS, SESSION_START};
    WF_TRY(put_event(events, 0, EVENT_FILE_VERSION, FILE_VERSION, strlen(FILE_VERSION)));
    return put_event(events, step, EVENT_SESSION_LOG, start, sizeof start);
}

static bool is_among(const char *tag, const char *tags, size_t size) {
    for (size_t at = 0; at < size; at += strlen(tags + at) + 1)
        if (strcmp(tags + at, tag) == 0)
            return true;
    return false;
}

static weft_status write_new_tags(wf_events *events, const wf_scalar *scalars, size_t count) {
    size_t known = events->tags.length;
    events->summary.length = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_among(scalars[i].tag, events->tags.data, known))
            continue;
        WF_TRY(put_scalar(events, &scalars[i]));
        WF_TRY(wf_buffer_append(&events->tags, scalars[i].tag, strlen(scalars[i].tag) + 1));
    }
    if (events->summary.length == 0)
        return WEFT_OK;
    events->records.length = 0;
    if (events->size == 0)
        WF_TRY(put_opening(events, events->step));
    WF_TRY(put_event(events, events->step, EVENT_SUMMARY, events->summary.data,
                     events->summary.length));
    WF_TRY(wf_file_write_at(&events->file, events->records.data, events->records.length,
                            events->size));
    events->size += (int64_t)events->records.length;
    return WEFT_OK;
}

weft_status wf_events_write(wf_events *events, int64_t step, const wf_scalar *scalars,
                            size_t count) {
    if (!events->file.path)
        WF_TRY(start_file(events, step));
    if (step != events->step)
        events->tags.length = 0;
    events->step = step;
    size_t known = events->tags.length;
    weft_status status = write_new_tags(events, scalars, count);
    if (status == WEFT_OK)
        return WEFT_OK;
    wf_failure failure = {0};
    wf_failure_keep(&failure, status);
    events->tags.length = known;
    wf_failure_keep(&failure, wf_file_truncate(&events->file, events->size));
    return wf_failure_take(&failure);
}

weft_status wf_events_sync(wf_events *events) {
    if (!events->file.path)
        return WEFT_OK;
    WF_TRY(wf_file_sync(&events->file));
    if (events->unlisted)
        WF_TRY(wf_folder_sync(events->folder));
    events->unlisted = false;
    return WEFT_OK;
}
