/* Finding the weights in a Hugging Face folder. */
#include "io/safetensors_set.h"

#include "base/memory.h"
#include "io/path.h"

#include <string.h>

enum {
    LARGEST_INDEX = 100 << 20
};

static weft_status add_named(wf_safetensors *tensors, const char *folder, const char *name) {
    char *path;
    WF_TRY(wf_path_join(&path, folder, name));
    weft_status status = wf_safetensors_add(tensors, path);
    wf_free(path);
    return status;
}

/* Adds a shard, and checks that the index puts each of its tensors in it. */
static weft_status add_shard(wf_safetensors *tensors, const char *folder, const char *shard,
                             const json_t *weight_map) {
    size_t first = tensors->count;
    weft_status status = add_named(tensors, folder, shard);
    if (status == WEFT_ERROR_NOT_FOUND)
        return wf_fail(status, "%s lacks %s, which its index names; finish downloading the model",
                       folder, shard);
    WF_TRY(status);
    for (size_t i = first; i < tensors->count; i++) {
        const char *name = tensors->stored[i].entry.name;
        const char *listed = json_string_value(json_object_get(weight_map, name));
        if (!listed || strcmp(listed, shard) != 0)
            return wf_fail(WEFT_ERROR_FORMAT,
                           "%s: %s holds tensor %s, but the index puts it in %s; download or save "
                           "the model again",
                           folder, shard, name, listed ? listed : "no file");
    }
    return WEFT_OK;
}

static weft_status add_shards(wf_safetensors *tensors, const char *folder, json_t *weight_map,
                              const char *index_path) {
    if (json_object_size(weight_map) == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "%s has no \"weight_map\" that names tensors",
                       index_path);
    const char *name;
    json_t *value;
    json_object_foreach(weight_map, name, value) {
        const char *shard = json_string_value(value);
        if (!shard || !wf_path_is_plain_name(shard))
            return wf_fail(WEFT_ERROR_FORMAT,
                           "%s must give tensor %s the name of a file in its own folder",
                           index_path, name);
        if (!wf_safetensors_find(tensors, name))
            WF_TRY(add_shard(tensors, folder, shard, weight_map));
        if (!wf_safetensors_find(tensors, name))
            return wf_fail(WEFT_ERROR_FORMAT,
                           "%s puts tensor %s in %s, which does not hold it; download or save the "
                           "model again",
                           index_path, name, shard);
    }
    return WEFT_OK;
}

static weft_status add_indexed(wf_safetensors *tensors, const char *folder) {
    char *path;
    WF_TRY(wf_path_join(&path, folder, WF_WEIGHTS_INDEX));
    wf_buffer text = {0};
    json_t *index = NULL;
    weft_status status;
    WF_CHECK(wf_file_load(&text, path, LARGEST_INDEX));
    WF_CHECK(wf_json_parse_strict(&index, text.data, text.length, path));
    status = add_shards(tensors, folder, json_object_get(index, "weight_map"), path);
done:
    json_decref(index);
    wf_buffer_release(&text);
    wf_free(path);
    return status;
}

bool wf_is_pickled_weights(const char *name) {
    /* A Trainer leaves training_args.bin beside the weights. */
    return (wf_text_ends_with(name, ".bin") && strstr(name, "model")) ||
           wf_text_ends_with(name, ".pt") || wf_text_ends_with(name, ".pth") ||
           wf_text_ends_with(name, ".ckpt");
}

weft_status wf_refuse_pickled_weights(const char *model, const char *name) {
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "%s has only pickled weights (%s), which can run code when read; convert "
                   "them to safetensors with transformers: "
                   "AutoModelForCausalLM.from_pretrained(\"%s\").save_pretrained(\"NEW\")",
                   model, name, model);
}

static weft_status explain_absence(const char *folder) {
    wf_names names;
    WF_TRY(wf_folder_list(&names, folder));
    const char *pickle = NULL;
    bool has_shards = false;
    for (size_t i = 0; i < names.count; i++) {
        has_shards |= wf_text_ends_with(names.items[i], ".safetensors");
        if (!pickle && wf_is_pickled_weights(names.items[i]))
            pickle = names.items[i];
    }
    weft_status status;
    if (pickle && !has_shards)
        status = wf_refuse_pickled_weights(folder, pickle);
    else
        status = wf_fail(WEFT_ERROR_NOT_FOUND,
                         "%s has no weights: it needs " WF_WEIGHTS_FILE
                         ", or shards with " WF_WEIGHTS_INDEX,
                         folder);
    wf_names_release(&names);
    return status;
}

weft_status wf_safetensors_open_folder(wf_safetensors **out, const char *folder) {
    WF_TRY(wf_safetensors_new(out));
    weft_status status;
    /* Where a folder has both, transformers takes the single file too. */
    if (wf_folder_has(folder, WF_WEIGHTS_FILE))
        status = add_named(*out, folder, WF_WEIGHTS_FILE);
    else if (wf_folder_has(folder, WF_WEIGHTS_INDEX))
        status = add_indexed(*out, folder);
    else
        status = explain_absence(folder);
    if (status != WEFT_OK) {
        wf_safetensors_close(*out);
        *out = NULL;
    }
    return status;
}
