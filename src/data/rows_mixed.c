/* A weighted mixture. Each source is tokenized, packed and divided on its own, and the mixture
 * numbers their rows one source after another.
 *
 * Training draws from an endless sequence, of which an epoch is as many places as there are rows.
 * Halving the list of sources again and again sends each place to one of them, and tells how many
 * earlier places went there too: which is how far that source is through its own passes. */
#include "data/rows.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"

#include <math.h>
#include <string.h>

enum {
    FRACTION_BITS = 32
};

__extension__ typedef unsigned __int128 wide_count;

typedef struct part {
    wf_rows *rows;
    int64_t first_row;
    double share;
    uint64_t split; /* of the halving just before this part: the earlier half's fraction */
} part;

typedef struct mixture {
    wf_rows rows;
    part *parts;
    size_t count;
} mixture;

static double total_share(const part *parts, size_t count) {
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += parts[i].share;
    return total;
}

static void plan_halves(part *parts, size_t count) {
    if (count < 2)
        return;
    size_t half = count / 2;
    double fraction = total_share(parts, half) / total_share(parts, count);
    parts[half].split = (uint64_t)llround(ldexp(fraction, FRACTION_BITS));
    plan_halves(parts, half);
    plan_halves(parts + half, count - half);
}

/* How many of the first `places` go to the earlier half: its fraction of them, rounded. */
static wide_count earlier_places(wide_count places, uint64_t split) {
    return (places * split + (1ULL << (FRACTION_BITS - 1))) >> FRACTION_BITS;
}

static int64_t choose_row(const wf_rows *rows, const uint64_t *key, int64_t epoch, int64_t place) {
    const mixture *self = (const mixture *)rows;
    const part *parts = self->parts;
    wide_count draw = (wide_count)epoch * (uint64_t)rows->info.rows + (uint64_t)place;
    for (size_t count = self->count; count > 1;) {
        size_t half = count / 2;
        wide_count before = earlier_places(draw, parts[half].split);
        bool is_earlier = earlier_places(draw + 1, parts[half].split) > before;
        draw = is_earlier ? before : draw - before;
        parts += is_earlier ? 0 : half;
        count = is_earlier ? half : count - half;
    }
    uint64_t size = (uint64_t)parts->rows->info.rows;
    uint64_t own_key = key ? wf_random_bits(*key, (uint64_t)(parts - self->parts)) : 0;
    return parts->first_row + wf_rows_permute(parts->rows, key ? &own_key : NULL,
                                              (int64_t)(draw / size), (int64_t)(draw % size));
}

static const part *owner_of(const wf_rows *rows, int64_t index) {
    const mixture *self = (const mixture *)rows;
    const part *owner = self->parts + self->count - 1;
    while (owner->first_row > index)
        owner--;
    return owner;
}

static void fill_row(const wf_row *out, wf_rows *rows, int64_t index) {
    const part *owner = owner_of(rows, index);
    owner->rows->fill(out, owner->rows, index - owner->first_row);
}

static const char *record_of(const wf_rows *rows, int64_t index) {
    const part *owner = owner_of(rows, index);
    return owner->rows->record ? owner->rows->record(owner->rows, index - owner->first_row) : NULL;
}

static void close_rows(wf_rows *rows) {
    mixture *self = (mixture *)rows;
    for (size_t i = 0; i < self->count; i++)
        if (self->parts[i].rows)
            self->parts[i].rows->close(self->parts[i].rows);
    wf_free(self->parts);
    wf_free(self);
}

static void add_info(weft_loader_info *info, const weft_loader_info *own) {
    info->packing =
        !info->packing || strcmp(info->packing, own->packing) == 0 ? own->packing : "auto";
    info->documents += own->documents;
    info->tokens += own->tokens;
    info->targets += own->targets;
    info->rows += own->rows;
    info->has_chats |= own->has_chats;
    info->fingerprint = wf_random_bits(info->fingerprint, own->fingerprint);
}

static void announce(const mixture *self, const wf_paths *paths) {
    double total = total_share(self->parts, self->count), rows = (double)self->rows.info.rows;
    wf_log_info("A mixture, with %s rows to an epoch:", wf_label_count(self->rows.info.rows).text);
    for (size_t i = 0; i < self->count; i++) {
        const weft_loader_info *own = &self->parts[i].rows->info;
        double share = self->parts[i].share / total, passes = share * rows / (double)own->rows;
        wf_log_info("  %.3g%% from %s: %.4g pass%s an epoch over its %s rows, packed by %s",
                    100 * share, paths->items[i].path, passes, passes == 1 ? "" : "es",
                    wf_label_count(own->rows).text, own->packing);
    }
}

weft_status wf_rows_open_mixed(wf_rows **out, const wf_rows_request *request,
                               const wf_paths *paths) {
    *out = NULL;
    mixture *self;
    WF_TRY(WF_NEW(self, 1));
    self->rows = (wf_rows){.info = {.row_length = request->row_length},
                           .fill = fill_row,
                           .close = close_rows,
                           .record = record_of};
    *out = &self->rows;
    WF_TRY(WF_NEW(self->parts, paths->count));
    self->count = paths->count;
    for (size_t i = 0; i < self->count; i++) {
        wf_rows_request own = *request;
        own.path = paths->items[i].path;
        self->parts[i] = (part){.first_row = self->rows.info.rows, .share = paths->items[i].weight};
        WF_TRY(wf_rows_open_files(&self->parts[i].rows, &own));
        add_info(&self->rows.info, &self->parts[i].rows->info);
    }
    if (request->split == WEFT_SPLIT_TRAIN) {
        plan_halves(self->parts, self->count);
        self->rows.choose = choose_row;
        announce(self, paths);
    } else if (request->fraction == 0) {
        wf_log_info("Weights do not apply to evaluation, which reads each source's rows once");
    }
    return WEFT_OK;
}
