#include "model/rope.h"

#include "base/memory.h"
#include "io/json_fields.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char *const number_keys[WF_ROPE_NUMBERS] = {
    [WF_ROPE_FACTOR] = "factor",
    [WF_ROPE_LOW_FREQUENCY_FACTOR] = "low_freq_factor",
    [WF_ROPE_HIGH_FREQUENCY_FACTOR] = "high_freq_factor",
    [WF_ROPE_ORIGINAL_POSITIONS] = "original_max_position_embeddings",
    [WF_ROPE_ATTENTION_FACTOR] = "attention_factor",
    [WF_ROPE_BETA_FAST] = "beta_fast",
    [WF_ROPE_BETA_SLOW] = "beta_slow",
    [WF_ROPE_MSCALE] = "mscale",
    [WF_ROPE_MSCALE_ALL_DIM] = "mscale_all_dim"};
static const char *const list_keys[] = {"short_factor", "long_factor"};
static const char share_key[] = "partial_rotary_factor";

#define NUMBER(name) (1U << WF_ROPE_##name)

struct wf_rope_kind {
    const char *name;
    unsigned required, optional; /* NUMBER bits */
    bool has_lists;
    double (*scale)(const wf_rope *rope, int64_t pair, double frequency); /* NULL for none */
    double (*amplitude)(const wf_rope *rope);                             /* NULL for 1 */
};

/* ---- The kinds of scaling ---- */

static double number_or(const wf_rope *rope, wf_rope_number number, double otherwise) {
    return rope->numbers[number] > 0 ? rope->numbers[number] : otherwise;
}

/* Between the frequency itself and its stretched self. */
static double blend(const wf_rope *rope, double frequency, double kept) {
    kept = fmin(fmax(kept, 0), 1);
    return frequency * (kept + (1 - kept) / rope->numbers[WF_ROPE_FACTOR]);
}

static double linear(const wf_rope *rope, int64_t pair, double frequency) {
    (void)pair;
    return frequency / rope->numbers[WF_ROPE_FACTOR];
}

/* Slow waves are stretched, fast ones are kept, and those between are blended. */
static double llama3(const wf_rope *rope, int64_t pair, double frequency) {
    (void)pair;
    double turns = rope->numbers[WF_ROPE_ORIGINAL_POSITIONS] * frequency / (2 * M_PI);
    double low = rope->numbers[WF_ROPE_LOW_FREQUENCY_FACTOR];
    double high = rope->numbers[WF_ROPE_HIGH_FREQUENCY_FACTOR];
    return blend(rope, frequency, (turns - low) / (high - low));
}

/* The pair whose wave turns this often within the original positions. */
static double pair_with_turns(const wf_rope *rope, double turns) {
    double wavelength = rope->numbers[WF_ROPE_ORIGINAL_POSITIONS] / (turns * 2 * M_PI);
    return (double)rope->width * log(wavelength) / (2 * log(rope->theta));
}

/* As llama3, but blended by the pair's index. */
static double yarn(const wf_rope *rope, int64_t pair, double frequency) {
    double first = floor(pair_with_turns(rope, number_or(rope, WF_ROPE_BETA_FAST, 32)));
    double last = ceil(pair_with_turns(rope, number_or(rope, WF_ROPE_BETA_SLOW, 1)));
    first = fmax(first, 0);
    last = fmin(last, (double)rope->width - 1);
    return blend(rope, frequency,
                 1 - ((double)pair - first) / (last == first ? 1e-3 : last - first));
}

static double yarn_amplitude(const wf_rope *rope) {
    double growth = 0.1 * fmax(log(rope->numbers[WF_ROPE_FACTOR]), 0);
    double above = rope->numbers[WF_ROPE_MSCALE], below = rope->numbers[WF_ROPE_MSCALE_ALL_DIM];
    return number_or(rope, WF_ROPE_ATTENTION_FACTOR,
                     above > 0 && below > 0 ? (1 + above * growth) / (1 + below * growth)
                                            : 1 + growth);
}

/* transformers changes to the long factors for a whole batch once any of it passes the original
 * positions. A token's result would then depend on its neighbours, so wf_rope_limit stops there. */
static double longrope(const wf_rope *rope, int64_t pair, double frequency) {
    return frequency /
           (float)json_number_value(json_array_get(rope->factor_lists[0], (size_t)pair));
}

static double longrope_amplitude(const wf_rope *rope) {
    double original = rope->numbers[WF_ROPE_ORIGINAL_POSITIONS];
    double stretch = (double)rope->max_positions / original;
    return stretch <= 1 ? 1 : sqrt(1 + log(stretch) / log(original));
}

static const wf_rope_kind kinds[] = {
    {"default"},
    {"linear", NUMBER(FACTOR), .scale = linear},
    {"llama3", NUMBER(FACTOR) | NUMBER(LOW_FREQUENCY_FACTOR) | NUMBER(HIGH_FREQUENCY_FACTOR),
     NUMBER(ORIGINAL_POSITIONS), .scale = llama3},
    {"yarn", NUMBER(FACTOR),
     NUMBER(ORIGINAL_POSITIONS) | NUMBER(ATTENTION_FACTOR) | NUMBER(BETA_FAST) | NUMBER(BETA_SLOW) |
         NUMBER(MSCALE) | NUMBER(MSCALE_ALL_DIM),
     .scale = yarn, .amplitude = yarn_amplitude},
    {"longrope", 0, NUMBER(ORIGINAL_POSITIONS), true, longrope, longrope_amplitude},
};

int64_t wf_rope_limit(const wf_rope *rope) {
    return rope->kind->has_lists ? (int64_t)rope->numbers[WF_ROPE_ORIGINAL_POSITIONS] : 0;
}

/* Frequencies and angles are rounded to fp32 where transformers rounds them: at long range that
 * rounding is part of what a pretrained model learned. */
void wf_rope_fill(float *table, const wf_rope *rope, int64_t positions) {
    const wf_rope_kind *kind = rope->kind;
    int64_t half = rope->width / 2;
    float amplitude = kind->amplitude ? (float)kind->amplitude(rope) : 1;
    for (int64_t i = 0; i < half; i++) {
        float frequency = 1 / (float)pow(rope->theta, (float)(2 * i) / (float)rope->width);
        if (kind->scale)
            frequency = (float)kind->scale(rope, i, frequency);
        for (int64_t position = 0; position < positions; position++) {
            float angle = (float)position * frequency;
            table[position * rope->width + i] = cosf(angle) * amplitude;
            table[position * rope->width + half + i] = sinf(angle) * amplitude;
        }
    }
}

/* ---- Reading ---- */

/* Where one table's settings are. */
typedef struct rope_keys {
    const char *theta, *scaling; /* in transformers 4; the second may be NULL */
    const char *layer_type;      /* within rope_parameters; NULL where there is one table */
} rope_keys;

static const rope_keys shared_keys = {"rope_theta", "rope_scaling"};
static const rope_keys full_keys = {"rope_theta", "rope_scaling", "full_attention"};
static const rope_keys local_keys = {"rope_local_base_freq", NULL, "sliding_attention"};

static bool takes(const wf_rope_kind *kind, int number) {
    return (kind->required | kind->optional) & (1U << number);
}

static bool is_known(const wf_rope_kind *kind, const json_t *config, const char *key,
                     const json_t *value) {
    if (strcmp(key, share_key) == 0)
        return json_object_get(config, share_key) || json_number_value(value) == 1;
    bool known = strcmp(key, "rope_type") == 0 || strcmp(key, "type") == 0 ||
                 strcmp(key, "rope_theta") == 0 ||
                 (strcmp(key, "truncate") == 0 && json_is_true(value));
    for (int i = 0; i < WF_ROPE_NUMBERS; i++)
        known = known || (takes(kind, i) && strcmp(key, number_keys[i]) == 0);
    for (size_t i = 0; i < WF_COUNT(list_keys); i++)
        known = known || (kind->has_lists && strcmp(key, list_keys[i]) == 0);
    return known;
}

static weft_status read_kind(wf_rope *out, const json_t *config, const json_t *parameters) {
    const char *name = "default", *key;
    WF_TRY(wf_field_text(&name, parameters, "type"));
    WF_TRY(wf_field_text(&name, parameters, "rope_type"));
    out->kind = NULL;
    for (size_t i = 0; i < WF_COUNT(kinds); i++)
        if (strcmp(kinds[i].name, name) == 0)
            out->kind = &kinds[i];
    if (!out->kind)
        return wf_fail(
            WEFT_ERROR_UNSUPPORTED,
            "rope_type \"%s\" is not supported; default, linear, llama3, yarn and longrope are",
            name);
    json_t *value;
    json_object_foreach((json_t *)parameters, key, value) {
        if (!json_is_null(value) && !is_known(out->kind, config, key, value))
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "\"%s\" is not supported with %s rotary positions", key, name);
    }
    return WEFT_OK;
}

/* The config may give this among its own keys instead, and else the model was never stretched. */
static weft_status read_original_positions(wf_rope *out, const json_t *config,
                                           const json_t *parameters) {
    const char *key = number_keys[WF_ROPE_ORIGINAL_POSITIONS];
    int64_t outer = out->max_positions;
    WF_TRY(wf_field_integer(&outer, config, key, 2, INT32_MAX));
    int64_t inner = outer;
    WF_TRY(wf_field_integer(&inner, parameters, key, 2, INT32_MAX));
    if (wf_field(config, key) && inner != outer)
        return wf_fail(WEFT_ERROR_FORMAT, "its \"%s\" and the model's disagree", key);
    out->numbers[WF_ROPE_ORIGINAL_POSITIONS] = (double)inner;
    return WEFT_OK;
}

/* `out` arrives with the theta and the share to use if `parameters` has none. */
static weft_status read_parameters(wf_rope *out, const json_t *config, const json_t *parameters) {
    if (!json_is_object(parameters))
        return wf_fail(WEFT_ERROR_FORMAT, "it must be an object");
    WF_TRY(read_kind(out, config, parameters));
    WF_TRY(wf_field_positive(&out->theta, parameters, "rope_theta"));
    WF_TRY(wf_field_positive(&out->share, parameters, share_key));
    double *numbers = out->numbers;
    for (int i = 0; i < WF_ROPE_NUMBERS; i++) {
        if (out->kind->required & (1U << i))
            WF_TRY(wf_field_require(parameters, number_keys[i]));
        numbers[i] = 0;
        WF_TRY(wf_field_positive(&numbers[i], parameters, number_keys[i]));
    }
    for (size_t i = 0; i < WF_COUNT(list_keys); i++)
        out->factor_lists[i] = wf_field(parameters, list_keys[i]);
    if (takes(out->kind, WF_ROPE_ORIGINAL_POSITIONS))
        WF_TRY(read_original_positions(out, config, parameters));
    if (out->kind->scale == llama3 &&
        numbers[WF_ROPE_HIGH_FREQUENCY_FACTOR] <= numbers[WF_ROPE_LOW_FREQUENCY_FACTOR])
        return wf_fail(WEFT_ERROR_FORMAT, "high_freq_factor must be above low_freq_factor");
    return WEFT_OK;
}

static weft_status read_form(wf_rope *out, const json_t *config, const char *key,
                             const json_t *parameters) {
    weft_status status = parameters ? read_parameters(out, config, parameters) : WEFT_OK;
    return status == WEFT_OK ? WEFT_OK : wf_fail_within(status, "\"%s\"", key);
}

static bool scale_alike(const wf_rope *a, const wf_rope *b) {
    bool alike = a->kind == b->kind;
    for (int i = 0; i < WF_ROPE_NUMBERS; i++)
        alike = alike && a->numbers[i] == b->numbers[i];
    for (size_t i = 0; a->kind->has_lists && i < WF_COUNT(list_keys); i++)
        alike = alike && (a->factor_lists[i] == b->factor_lists[i] ||
                          json_equal(a->factor_lists[i], b->factor_lists[i]));
    return alike;
}

static weft_status settle_width(wf_rope *out, int64_t head_size) {
    if (out->share > 1)
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" must be at most 1", share_key);
    out->width = (int64_t)((double)head_size * out->share);
    if (out->width % 2 != 0 || out->width == 0)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "rotary positions need an even head_dim%s, and this model's is %" PRId64,
                       out->share < 1 ? " times partial_rotary_factor" : "", out->width);
    for (size_t i = 0; out->kind->has_lists && i < WF_COUNT(list_keys); i++) {
        size_t count = json_array_size(out->factor_lists[i]);
        bool fits = (int64_t)count == out->width / 2;
        for (size_t pair = 0; pair < count; pair++)
            fits = fits && json_number_value(json_array_get(out->factor_lists[i], pair)) > 0;
        if (!fits)
            return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" must list %" PRId64 " positive numbers",
                           list_keys[i], out->width / 2);
    }
    return WEFT_OK;
}

static weft_status read_table(wf_rope *out, const json_t *config, const rope_keys *keys,
                              double theta, const wf_rope_context *context) {
    wf_rope older = {&kinds[0], theta, .share = 1, .max_positions = context->max_positions};
    const json_t *scaling = keys->scaling ? wf_field(config, keys->scaling) : NULL;
    const json_t *newer = wf_field(config, "rope_parameters");
    WF_TRY(wf_field_positive(&older.theta, config, keys->theta));
    WF_TRY(wf_field_positive(&older.share, config, share_key));
    WF_TRY(read_form(&older, config, keys->scaling, scaling));
    *out = older;
    WF_TRY(read_form(out, config, "rope_parameters",
                     keys->layer_type ? wf_field(newer, keys->layer_type) : newer));
    const char *disputed = NULL;
    if (wf_field(config, keys->theta) && out->theta != older.theta)
        disputed = keys->theta;
    if (wf_field(config, share_key) && out->share != older.share)
        disputed = share_key;
    if (scaling && !scale_alike(out, &older))
        disputed = keys->scaling;
    if (disputed)
        return wf_fail(WEFT_ERROR_FORMAT, "\"rope_parameters\" and \"%s\" disagree; remove one",
                       disputed);
    return settle_width(out, context->head_size);
}

weft_status wf_rope_read(wf_rope *out, wf_rope *local, const json_t *config,
                         const wf_rope_context *context) {
    *local = (wf_rope){0};
    if (context->local_theta == 0)
        return read_table(out, config, &shared_keys, context->theta, context);
    const json_t *both = wf_field(config, "rope_parameters");
    size_t tables = (size_t)(json_object_get(both, full_keys.layer_type) != NULL) +
                    (json_object_get(both, local_keys.layer_type) != NULL);
    if (both && (!json_is_object(both) || json_object_size(both) != tables))
        return wf_fail(WEFT_ERROR_FORMAT, "\"rope_parameters\" may hold only \"%s\" and \"%s\"",
                       full_keys.layer_type, local_keys.layer_type);
    WF_TRY(read_table(out, config, &full_keys, context->theta, context));
    WF_TRY(read_table(local, config, &local_keys, context->local_theta, context));
    if (local->kind != &kinds[0])
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "\"rope_parameters\": rope_type \"%s\" is not supported for \"%s\"",
                       local->kind->name, local_keys.layer_type);
    return WEFT_OK;
}

/* ---- Writing ---- */

static json_t *number_value(const wf_rope *rope, int number) {
    double value = rope->numbers[number];
    return number == WF_ROPE_ORIGINAL_POSITIONS ? json_integer((json_int_t)value)
                                                : json_real(value);
}

/* Puts the kind under `kind_key` and its lists in `scaling`, and its numbers in `numbers`. */
static weft_status write_scaling(json_t *scaling, json_t *numbers, const char *kind_key,
                                 const wf_rope *rope) {
    WF_TRY(wf_json_set(scaling, kind_key, json_string(rope->kind->name)));
    for (int i = 0; i < WF_ROPE_NUMBERS; i++)
        if (rope->numbers[i] > 0)
            WF_TRY(wf_json_set(numbers, number_keys[i], number_value(rope, i)));
    for (size_t i = 0; rope->kind->has_lists && i < WF_COUNT(list_keys); i++)
        WF_TRY(wf_json_set(scaling, list_keys[i], json_deep_copy(rope->factor_lists[i])));
    return WEFT_OK;
}

static weft_status write_older(json_t *config, const rope_keys *keys, const wf_rope *rope) {
    WF_TRY(wf_json_set(config, keys->theta, json_real(rope->theta)));
    if (rope->share < 1)
        WF_TRY(wf_json_set(config, share_key, json_real(rope->share)));
    if (!keys->scaling)
        return WEFT_OK;
    json_object_del(config, keys->scaling);
    if (rope->kind == &kinds[0])
        return WEFT_OK;
    json_t *scaling = json_object();
    WF_TRY(wf_json_set(config, keys->scaling, scaling));
    /* With longrope, transformers 4 insists on "type" and the two lists, and nothing else. */
    if (rope->kind->has_lists)
        return write_scaling(scaling, config, "type", rope);
    return write_scaling(scaling, scaling, "rope_type", rope);
}

static weft_status write_table(json_t *config, const rope_keys *keys, const wf_rope *rope) {
    WF_TRY(write_older(config, keys, rope));
    json_t *newer = json_object();
    if (keys->layer_type)
        WF_TRY(wf_json_set(json_object_get(config, "rope_parameters"), keys->layer_type, newer));
    else
        WF_TRY(wf_json_set(config, "rope_parameters", newer));
    WF_TRY(write_scaling(newer, newer, "rope_type", rope));
    if (rope->share < 1)
        WF_TRY(wf_json_set(newer, share_key, json_real(rope->share)));
    return wf_json_set(newer, "rope_theta", json_real(rope->theta));
}

weft_status wf_rope_write(json_t *config, const wf_rope *rope, const wf_rope *local) {
    if (!local->kind)
        return write_table(config, &shared_keys, rope);
    WF_TRY(wf_json_set(config, "rope_parameters", json_object()));
    WF_TRY(write_table(config, &full_keys, rope));
    return write_table(config, &local_keys, local);
}
