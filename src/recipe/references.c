#include "recipe/references.h"

#include "base/format_version.h"
#include "base/log.h"
#include "base/memory.h"
#include "io/path.h"
#include "io/publish.h"

#include <string.h>
#include <xxhash.h>

enum {
    FORMAT_VERSION = 1
};

/* The file is this, then `firsts`, then `scores`, all little-endian. Every later format keeps the
 * first two fields. */
typedef struct heading {
    char magic[8];
    int64_t format;
    uint64_t checksum; /* of all that follows, seeded with the data's fingerprint */
} heading;

static const heading own_format = {{'W', 'E', 'F', 'T', 'R', 'E', 'F', 'S'}, FORMAT_VERSION};

struct wf_references {
    weft_loader *loader;
    weft_loader_info data;
    int64_t *firsts; /* [rows]: one more than the index of the row's first score; 0 if unknown */
    float *scores;
    size_t score_count, score_capacity;
    float *grid; /* [rows, row_length] of one batch */
    size_t grid_capacity;
    const float *arrays[1];
};

float wf_document_score(const float *logprobs, int64_t first, int64_t end) {
    double sum = 0;
    for (int64_t cell = first; cell < end; cell++)
        sum += logprobs[cell];
    return (float)sum;
}

static size_t index_bytes(const wf_references *r) {
    return (size_t)r->data.rows * sizeof *r->firsts;
}

static heading heading_for(const wf_references *r, const wf_buffer *file) {
    heading h = own_format;
    h.checksum =
        XXH3_64bits_withSeed(file->data + sizeof h, file->length - sizeof h, r->data.fingerprint);
    return h;
}

static weft_status check_file(bool *is_whole, const wf_references *r, const wf_buffer *file,
                              const char *path) {
    heading found;
    *is_whole = false;
    if (file->length < sizeof found)
        return WEFT_OK;
    memcpy(&found, file->data, sizeof found);
    if (memcmp(found.magic, own_format.magic, sizeof found.magic) != 0)
        return WEFT_OK;
    WF_TRY(wf_check_format_version(path, found.format, FORMAT_VERSION));
    *is_whole = found.format == FORMAT_VERSION && file->length >= sizeof found + index_bytes(r) &&
                found.checksum == heading_for(r, file).checksum;
    return WEFT_OK;
}

static weft_status load(wf_references *r, const char *path) {
    wf_buffer file = {0};
    size_t head = sizeof(heading) + index_bytes(r);
    bool is_whole;
    weft_status status;
    WF_CHECK(wf_file_load(&file, path, SIZE_MAX));
    WF_CHECK(check_file(&is_whole, r, &file, path));
    if (!is_whole) {
        wf_log_warning("%s is damaged, so its scores are computed again", path);
        goto done;
    }
    size_t count = (file.length - head) / sizeof(float);
    WF_CHECK(WF_RESERVE(r->scores, r->score_capacity, count + 1));
    memcpy(r->firsts, file.data + sizeof(heading), index_bytes(r));
    memcpy(r->scores, file.data + head, count * sizeof(float));
    r->score_count = count;
done:
    wf_buffer_release(&file);
    return status;
}

static weft_status store(const wf_references *r, const char *path) {
    wf_buffer file = {0};
    weft_status status;
    WF_CHECK(wf_buffer_append(&file, &own_format, sizeof own_format));
    WF_CHECK(wf_buffer_append(&file, r->firsts, index_bytes(r)));
    WF_CHECK(wf_buffer_append(&file, r->scores, r->score_count * sizeof(float)));
    heading sealed = heading_for(r, &file);
    memcpy(file.data, &sealed, sizeof sealed);
    status = wf_publish_file(path, file.data, file.length);
done:
    wf_buffer_release(&file);
    return status;
}

static weft_status score_batch(weft_engine *engine, const weft_batch *batch, void *references) {
    wf_references *r = references;
    const int64_t *rows = weft_loader_row_numbers(r->loader);
    bool is_known = true;
    for (int64_t i = 0; i < batch->rows; i++)
        is_known = is_known && r->firsts[rows[i]] > 0;
    if (is_known)
        return WEFT_OK;
    int64_t cells = batch->rows * batch->row_length;
    WF_TRY(WF_RESERVE(r->grid, r->grid_capacity, cells));
    WF_TRY(weft_engine_score(&(weft_scores){sizeof(weft_scores), r->grid}, engine, batch, 1));
    for (int64_t first = 0, end; first < cells; first = end) {
        end = weft_batch_document_end(batch, first);
        if (first % batch->row_length == 0)
            r->firsts[rows[first / batch->row_length]] = (int64_t)r->score_count + 1;
        WF_TRY(WF_RESERVE(r->scores, r->score_capacity, r->score_count + 1));
        r->scores[r->score_count++] = wf_document_score(r->grid, first, end);
    }
    return WEFT_OK;
}

static bool knows_every_row(const wf_references *r) {
    for (int64_t row = 0; row < r->data.rows; row++)
        if (r->firsts[row] == 0)
            return false;
    return true;
}

/* One epoch has every row, except in a mixture, whose lighter sources take several. */
static weft_status score_steps(wf_references *r, wf_feed *feed, int64_t steps) {
    for (int64_t reach = r->data.steps_per_epoch;; reach = wf_size_multiply(reach, 2)) {
        WF_TRY(wf_feed_each(feed, r->loader, wf_min(steps, reach),
                            "scoring with the starting model", score_batch, r));
        if (reach >= steps || feed->stopped || knows_every_row(r))
            return WEFT_OK;
    }
}

static weft_status fill(wf_references *r, wf_feed *feed, int64_t steps, const char *path,
                        bool is_new_run) {
    WF_TRY(weft_loader_get_info(&r->data, r->loader));
    WF_TRY(WF_NEW(r->firsts, r->data.rows));
    if (!is_new_run && wf_path_exists(path))
        WF_TRY(load(r, path));
    size_t stored = r->score_count;
    WF_TRY(score_steps(r, feed, steps));
    bool has_news = is_new_run || r->score_count > stored;
    return has_news && wf_team_leads(feed->team) ? store(r, path) : WEFT_OK;
}

weft_status wf_references_open(wf_references **out, wf_feed *feed, weft_loader *loader,
                               int64_t steps, const char *path, bool is_new_run) {
    WF_TRY(WF_NEW(*out, 1));
    **out = (wf_references){.loader = loader, .data = WEFT_INIT(weft_loader_info)};
    weft_status status = fill(*out, feed, steps, path, is_new_run);
    if (status != WEFT_OK) {
        wf_references_close(*out);
        *out = NULL;
    }
    return status;
}

void wf_references_close(wf_references *references) {
    if (!references)
        return;
    wf_free(references->firsts);
    wf_free(references->scores);
    wf_free(references->grid);
    wf_free(references);
}

weft_status wf_references_attach(weft_batch *batch, wf_references *r) {
    static const char *const names[] = {WF_REFERENCE_ARRAY};
    const int64_t *rows = weft_loader_row_numbers(r->loader);
    int64_t cells = batch->rows * batch->row_length, next = 0;
    WF_TRY(WF_RESERVE(r->grid, r->grid_capacity, cells));
    memset(r->grid, 0, (size_t)cells * sizeof(float));
    for (int64_t first = 0; first < cells; first = weft_batch_document_end(batch, first)) {
        if (first % batch->row_length == 0)
            next = r->firsts[rows[first / batch->row_length]] - 1;
        if (next < 0 || next >= (int64_t)r->score_count)
            return wf_fail(WEFT_ERROR_INTERNAL, "a row has no score from the starting model");
        r->grid[first] = r->scores[next++];
    }
    r->arrays[0] = r->grid;
    batch->array_count = 1;
    batch->array_names = names;
    batch->arrays = r->arrays;
    return WEFT_OK;
}
