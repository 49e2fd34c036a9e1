#include "model/lora.h"

#include "base/memory.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Takes "a,b" and "[a, b]" alike, with or without quotes around the names. */
static weft_status split_targets(wf_names *out, const char *list) {
    static const char separators[] = "[], \"'";
    for (size_t length; *(list += strspn(list, separators)); list += length) {
        length = strcspn(list, separators);
        char *name;
        WF_TRY(wf_text_format(&name, "%.*s", (int)length, list));
        weft_status status = wf_names_add(out, name);
        wf_free(name);
        WF_TRY(status);
    }
    if (out->count == 0)
        return wf_fail(WEFT_ERROR_SETTINGS, "model.lora.targets names no layer");
    if (out->count == 1 && strcmp(out->items[0], "all-linear") == 0)
        wf_names_release(out);
    return WEFT_OK;
}

static weft_status check_against_adapter(const wf_lora *lora, const wf_lora_settings *settings) {
    if ((settings->rank == 0 || settings->rank == lora->rank) && !settings->targets &&
        (settings->alpha == WF_AUTO || settings->alpha == lora->alpha) &&
        (!settings->train_embeddings || lora->trains_embeddings))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "model.path is an adapter, of rank %" PRId64
                   " and alpha %g, which goes on training as it is; leave model.lora.* out, or "
                   "start a new adapter on the merged model",
                   lora->rank, lora->alpha);
}

weft_status wf_lora_apply_settings(wf_lora *lora, const wf_lora_settings *settings) {
    if (lora->rank > 0)
        return check_against_adapter(lora, settings);
    if (settings->rank == 0) {
        if (settings->alpha != WF_AUTO || settings->targets || settings->train_embeddings)
            return wf_fail(
                WEFT_ERROR_SETTINGS,
                "model.lora.* has no effect without model.lora.rank; set that, to 16 say");
        return WEFT_OK;
    }
    lora->rank = settings->rank;
    lora->alpha = settings->alpha == WF_AUTO ? 2 * (double)settings->rank : settings->alpha;
    lora->trains_embeddings = settings->train_embeddings;
    if (settings->targets)
        WF_TRY(split_targets(&lora->targets, settings->targets));
    if (lora->trains_embeddings && wf_lora_adapts(lora, WF_HEAD_NAME))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "model.lora.train_embeddings trains the head in full, so leave lm_head out "
                       "of model.lora.targets");
    return WEFT_OK;
}

/* Whether `target` is the last words of the module, which is the first `length` bytes of `name`. */
static bool matches(const char *target, const char *name, size_t length) {
    size_t size = strlen(target);
    return size <= length && memcmp(name + length - size, target, size) == 0 &&
           (size == length || name[length - size - 1] == '.');
}

bool wf_lora_adapts(const wf_lora *lora, const char *weight) {
    bool adapts = lora->targets.count == 0 && strcmp(weight, WF_HEAD_NAME) != 0 &&
                  !wf_text_ends_with(weight, ".gate.weight");
    for (size_t i = 0; !adapts && i < lora->targets.count; i++)
        adapts = matches(lora->targets.items[i], weight, strlen(weight) - strlen(".weight"));
    return lora->rank > 0 && adapts;
}

weft_status wf_lora_adapts_stack(bool *out, const wf_lora *lora, const char *stack,
                                 int64_t experts) {
    *out = false;
    int64_t adapted = 0;
    for (int64_t expert = 0; expert < experts; expert++) {
        char *weight;
        WF_TRY(wf_expert_name(&weight, stack, expert));
        adapted += wf_lora_adapts(lora, weight);
        wf_free(weight);
    }
    *out = adapted == experts;
    if (*out || adapted == 0)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "the LoRA targets take %" PRId64 " of the %" PRId64
                   " matrices %s; Weft adapts all of a layer's experts or none",
                   adapted, experts, stack);
}

/* The length of the module's name if `tensor` has this role in it, else 0. */
static size_t module_length(const wf_stored_tensor *tensor, const char *role) {
    size_t length = strlen(tensor->name) - strlen(role) - 1;
    return wf_text_ends_with(tensor->name, role) ? length : 0;
}

static weft_status add_last_word(wf_names *names, const char *name, size_t length) {
    size_t start = length;
    while (start > 0 && name[start - 1] != '.')
        start--;
    char word[128];
    snprintf(word, sizeof word, "%.*s", (int)(length - start), name + start);
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i], word) == 0)
            return WEFT_OK;
    return wf_names_add(names, word);
}

weft_status wf_lora_list_modules(wf_names *out, const wf_stored_tensors *stored) {
    for (size_t i = 0; i < stored->count; i++) {
        size_t length = module_length(&stored->items[i], WF_LORA_A);
        if (length > 0)
            WF_TRY(add_last_word(out, stored->items[i].name, length));
    }
    return WEFT_OK;
}

static weft_status refuse_target(const char *target, const wf_stored_tensors *stored) {
    wf_names words = {0};
    wf_buffer list = {0};
    weft_status status;
    for (const wf_stored_tensor *t = stored->items; t < stored->items + stored->count; t++)
        if (t->shape.rank == 2 && !t->is_adapter && strstr(t->name, ".0."))
            WF_CHECK(add_last_word(&words, t->name, module_length(t, "weight")));
    for (size_t i = 0; i < words.count; i++)
        WF_CHECK(wf_buffer_format(&list, "%s, ", words.items[i]));
    WF_CHECK(wf_buffer_format(&list, "lm_head"));
    status = wf_fail(WEFT_ERROR_SETTINGS,
                     "model.lora.targets: this model has no linear layer \"%s\"; it has %s", target,
                     list.data);
done:
    wf_names_release(&words);
    wf_buffer_release(&list);
    return status;
}

weft_status wf_lora_check_targets(const wf_lora *lora, const wf_stored_tensors *stored) {
    for (size_t t = 0; t < lora->targets.count; t++) {
        char whole_name[256]; /* as an adapter's targets are, of which there may be thousands */
        snprintf(whole_name, sizeof whole_name, "%s." WF_LORA_A, lora->targets.items[t]);
        bool is_used = wf_stored_find(stored, whole_name) != NULL;
        for (size_t i = 0; !is_used && i < stored->count; i++)
            is_used = matches(lora->targets.items[t], stored->items[i].name,
                              module_length(&stored->items[i], WF_LORA_A));
        if (!is_used)
            return refuse_target(lora->targets.items[t], stored);
    }
    return WEFT_OK;
}

bool wf_lora_find_pair(const wf_stored_tensor *out[2], const wf_stored_tensors *stored,
                       const char *weight) {
    static const char *const roles[] = {WF_LORA_A, WF_LORA_B};
    out[0] = out[1] = NULL;
    if (!wf_text_ends_with(weight, ".weight"))
        return false;
    for (int i = 0; i < 2; i++) {
        char name[256];
        snprintf(name, sizeof name, "%.*s%s", (int)(strlen(weight) - strlen("weight")), weight,
                 roles[i]);
        out[i] = wf_stored_find(stored, name);
    }
    return out[0] && out[1];
}

void wf_lora_merge(float *weight, const float *a, const float *b, const wf_stored_tensor *stored,
                   const wf_lora *lora, int threads) {
    enum {
        BLOCK = 256
    };
    int64_t outputs = stored->shape.dims[stored->transposed];
    int64_t inputs = stored->shape.dims[!stored->transposed], rank = lora->rank;
    int64_t output_step = stored->transposed ? 1 : inputs;
    int64_t input_step = stored->transposed ? outputs : 1;
    float scale = (float)(lora->alpha / (double)rank);
#pragma omp parallel for num_threads(threads)
    for (int64_t output = 0; output < outputs; output++) {
        for (int64_t first = 0; first < inputs; first += BLOCK) {
            /* Summed apart, so that the weight is rounded once. */
            float change[BLOCK] = {0};
            int64_t count = wf_min(BLOCK, inputs - first);
            for (int64_t r = 0; r < rank; r++) {
#pragma omp simd
                for (int64_t i = 0; i < count; i++)
                    change[i] += b[output * rank + r] * a[r * inputs + first + i];
            }
            for (int64_t i = 0; i < count; i++)
                weight[output * output_step + (first + i) * input_step] += scale * change[i];
        }
    }
}
