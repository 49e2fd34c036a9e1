#include "recipe/untrained.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

#include <math.h>

enum {
    STEPS_READ = 16,
    MOST_TOKENS = 32
};

static const double SMALLEST_NORM = 0.05; /* of the mean row's */
static const double COPY_DISTANCE = 0.05; /* of the row's own norm */

typedef struct suspects {
    int32_t ids[MOST_TOKENS];
    bool is_untrained[MOST_TOKENS];
    int count;
} suspects;

static void consider(suspects *s, const weft_tokenizer *tokenizer, int32_t id) {
    char *text;
    size_t length;
    /* Ready-made ids may lie beyond the tokenizer, and are then no special token. */
    if (s->count == MOST_TOKENS ||
        weft_tokenizer_decode(&text, &length, tokenizer, &id, 1, true) != WEFT_OK)
        return;
    weft_free(text);
    if (length == 0)
        s->ids[s->count++] = id;
}

static weft_status find_special_tokens(suspects *out, weft_loader *loader,
                                       const weft_tokenizer *tokenizer, int64_t vocab_size) {
    bool *seen;
    weft_status status;
    WF_CHECK(WF_NEW(seen, vocab_size));
    for (int64_t step = 1; step <= STEPS_READ; step++) {
        weft_batch batch = WEFT_INIT(weft_batch);
        WF_CHECK(weft_loader_read(&batch, loader, step, 0, 4));
        for (int64_t cell = 0; cell < batch.rows * batch.row_length; cell++) {
            int32_t id = batch.input_ids[cell];
            if (batch.segment_ids[cell] == 0 || seen[id])
                continue;
            seen[id] = true;
            consider(out, tokenizer, id);
        }
    }
done:
    wf_free(seen);
    return status;
}

/* From `other`, or from zero if that is NULL. It may stop counting beyond `limit`. */
static double distance(const float *row, const float *other, int64_t width, double limit) {
    double squares = 0;
    for (int64_t i = 0; i < width && squares <= limit * limit; i++) {
        double difference = row[i] - (other ? other[i] : 0);
        squares += difference * difference;
    }
    return sqrt(squares);
}

static void judge(suspects *s, const float *table, int64_t rows, int64_t width) {
    double mean_norm = 0;
    for (int64_t row = 0; row < rows; row++)
        mean_norm += distance(table + row * width, NULL, width, INFINITY) / (double)rows;
    for (int i = 0; i < s->count; i++) {
        const float *own = table + s->ids[i] * width;
        double norm = distance(own, NULL, width, INFINITY), limit = COPY_DISTANCE * norm;
        s->is_untrained[i] |= norm < SMALLEST_NORM * mean_norm;
        for (int64_t row = 0; !s->is_untrained[i] && row < rows; row++)
            s->is_untrained[i] =
                row != s->ids[i] && distance(own, table + row * width, width, limit) <= limit;
    }
}

static weft_status report(const suspects *s, const weft_tokenizer *tokenizer) {
    wf_buffer names = {0};
    weft_status status = WEFT_OK;
    for (int i = 0; status == WEFT_OK && i < s->count; i++) {
        char *text = NULL;
        size_t length;
        if (s->is_untrained[i])
            status = weft_tokenizer_decode(&text, &length, tokenizer, &s->ids[i], 1, false);
        if (text)
            status = wf_buffer_format(&names, "%s%s", names.length > 0 ? ", " : "", text);
        weft_free(text);
    }
    if (status == WEFT_OK && names.length > 0)
        wf_log_warning("the data uses %s, whose rows in the model look untrained, and LoRA leaves "
                       "them frozen; set model.lora.train_embeddings=true to train them",
                       names.data);
    wf_buffer_release(&names);
    return status;
}

weft_status wf_warn_of_untrained_tokens(weft_engine *engine, weft_loader *loader,
                                        const weft_tokenizer *tokenizer) {
    weft_parameter_info tables[] = {WEFT_INIT(weft_parameter_info), WEFT_INIT(weft_parameter_info)};
    WF_TRY(weft_engine_parameter_at(&tables[0], engine, 0));
    WF_TRY(weft_engine_parameter_find(&tables[1], engine, "lm_head.weight"));
    if (!tokenizer || !tables[0].frozen)
        return WEFT_OK;
    suspects s = {0};
    float *values = NULL;
    weft_status status;
    WF_CHECK(find_special_tokens(&s, loader, tokenizer, tables[0].shape[0]));
    WF_CHECK(WF_NEW(values, s.count > 0 ? tables[0].elements : 0));
    int distinct = tables[0].name == tables[1].name ? 1 : 2;
    for (int t = 0; s.count > 0 && t < distinct; t++) {
        WF_CHECK(
            weft_engine_read_parameter(values, (size_t)tables[t].elements, engine, tables[t].name));
        judge(&s, values, tables[t].shape[0], tables[t].shape[1]);
    }
    status = report(&s, tokenizer);
done:
    wf_free(values);
    return status;
}
