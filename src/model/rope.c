#include "model/rope.h"

#include "base/memory.h"
#include "model/fields.h"

#include <math.h>
#include <string.h>

typedef struct rope_field {
    const char *key;
    size_t offset; /* of a double in wf_rope */
    bool is_integer;
} rope_field;

static const rope_field fields[] = {
    {"factor", offsetof(wf_rope, factor), false},
    {"low_freq_factor", offsetof(wf_rope, low_frequency_factor), false},
    {"high_freq_factor", offsetof(wf_rope, high_frequency_factor), false},
    {"original_max_position_embeddings", offsetof(wf_rope, original_positions), true},
};

struct wf_rope_kind {
    const char *name;
    size_t field_count; /* it requires this many of `fields` */
    double (*scale)(const wf_rope *rope, double frequency);
};

static double unscaled(const wf_rope *rope, double frequency) {
    (void)rope;
    return frequency;
}

static double linear(const wf_rope *rope, double frequency) {
    return frequency / rope->factor;
}

/* Slow waves are stretched, fast ones are kept, and those between are blended. */
static double llama3(const wf_rope *rope, double frequency) {
    double turns = rope->original_positions * frequency / (2 * M_PI);
    double kept = (turns - rope->low_frequency_factor) /
                  (rope->high_frequency_factor - rope->low_frequency_factor);
    kept = fmin(fmax(kept, 0), 1);
    return frequency * (kept + (1 - kept) / rope->factor);
}

static const wf_rope_kind kinds[] = {
    {"default", 0, unscaled},
    {"linear", 1, linear},
    {"llama3", 4, llama3},
};

static double field_value(const wf_rope *rope, const rope_field *field) {
    return *(const double *)((const char *)rope + field->offset);
}

static weft_status refuse_unknown_keys(const wf_rope_kind *kind, const json_t *parameters) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)parameters, key, value) {
        bool known = json_is_null(value) || strcmp(key, "rope_type") == 0 ||
                     strcmp(key, "type") == 0 || strcmp(key, "rope_theta") == 0 ||
                     (strcmp(key, "partial_rotary_factor") == 0 && json_number_value(value) == 1);
        for (size_t i = 0; i < kind->field_count; i++)
            known = known || strcmp(key, fields[i].key) == 0;
        if (!known)
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "\"%s\" is not supported with %s rotary positions", key, kind->name);
    }
    return WEFT_OK;
}

/* `out` arrives with the theta to use if `parameters` has none. */
static weft_status read_parameters(wf_rope *out, const json_t *parameters) {
    if (!json_is_object(parameters))
        return wf_fail(WEFT_ERROR_FORMAT, "it must be an object");
    const char *name = "default";
    WF_TRY(wf_field_text(&name, parameters, "type"));
    WF_TRY(wf_field_text(&name, parameters, "rope_type"));
    out->kind = NULL;
    for (size_t i = 0; i < WF_COUNT(kinds); i++)
        if (strcmp(kinds[i].name, name) == 0)
            out->kind = &kinds[i];
    if (!out->kind)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "rope_type \"%s\" is not supported; default, linear and llama3 are", name);
    WF_TRY(refuse_unknown_keys(out->kind, parameters));
    WF_TRY(wf_field_positive(&out->theta, parameters, "rope_theta"));
    for (size_t i = 0; i < out->kind->field_count; i++) {
        WF_TRY(wf_field_require(parameters, fields[i].key));
        WF_TRY(wf_field_positive((double *)((char *)out + fields[i].offset), parameters,
                                 fields[i].key));
    }
    if (out->kind->scale == llama3 && out->high_frequency_factor <= out->low_frequency_factor)
        return wf_fail(WEFT_ERROR_FORMAT, "high_freq_factor must be above low_freq_factor");
    return WEFT_OK;
}

static weft_status read_form(wf_rope *out, const json_t *config, const char *key) {
    const json_t *parameters = wf_field(config, key);
    weft_status status = parameters ? read_parameters(out, parameters) : WEFT_OK;
    return status == WEFT_OK ? WEFT_OK : wf_fail_within(status, "\"%s\"", key);
}

static bool scale_alike(const wf_rope *a, const wf_rope *b) {
    bool alike = a->kind == b->kind;
    for (size_t i = 0; alike && i < a->kind->field_count; i++)
        alike = field_value(a, &fields[i]) == field_value(b, &fields[i]);
    return alike;
}

weft_status wf_rope_read(wf_rope *out, const json_t *config) {
    wf_rope older = {.kind = &kinds[0], .theta = 10000};
    WF_TRY(wf_field_positive(&older.theta, config, "rope_theta"));
    WF_TRY(read_form(&older, config, "rope_scaling"));
    *out = older;
    WF_TRY(read_form(out, config, "rope_parameters"));
    const char *disputed = NULL;
    if (wf_field(config, "rope_theta") && out->theta != older.theta)
        disputed = "rope_theta";
    if (wf_field(config, "rope_scaling") && !scale_alike(out, &older))
        disputed = "rope_scaling";
    if (disputed)
        return wf_fail(WEFT_ERROR_FORMAT, "\"rope_parameters\" and \"%s\" disagree; remove one",
                       disputed);
    return WEFT_OK;
}

static weft_status write_form(json_t *config, const char *key, const wf_rope *rope) {
    json_t *parameters = json_object();
    WF_TRY(wf_json_set(config, key, parameters));
    WF_TRY(wf_json_set(parameters, "rope_type", json_string(rope->kind->name)));
    for (size_t i = 0; i < rope->kind->field_count; i++) {
        double value = field_value(rope, &fields[i]);
        bool is_integer = fields[i].is_integer && value < INT32_MAX && value == floor(value);
        WF_TRY(wf_json_set(parameters, fields[i].key,
                           is_integer ? json_integer((json_int_t)value) : json_real(value)));
    }
    return WEFT_OK;
}

weft_status wf_rope_write(json_t *config, const wf_rope *rope) {
    WF_TRY(wf_json_set(config, "rope_theta", json_real(rope->theta)));
    if (rope->kind == &kinds[0])
        json_object_del(config, "rope_scaling");
    else
        WF_TRY(write_form(config, "rope_scaling", rope));
    WF_TRY(write_form(config, "rope_parameters", rope));
    return wf_json_set(json_object_get(config, "rope_parameters"), "rope_theta",
                       json_real(rope->theta));
}

/* Frequencies and angles are rounded to fp32 where transformers rounds them: at long range that
 * rounding is part of what a pretrained model learned. */
void wf_rope_fill(float *table, const wf_rope *rope, int64_t positions, int64_t head_size) {
    int64_t half = head_size / 2;
    for (int64_t i = 0; i < half; i++) {
        float exponent = (float)(2 * i) / (float)head_size;
        float frequency = (float)rope->kind->scale(rope, 1 / (float)pow(rope->theta, exponent));
        for (int64_t position = 0; position < positions; position++) {
            float angle = (float)position * frequency;
            table[position * head_size + i] = cosf(angle);
            table[position * head_size + half + i] = sinf(angle);
        }
    }
}
