/* What a run reads: its model's description, its tokenizer and its data. */
#ifndef WF_RECIPE_INPUTS_H
#define WF_RECIPE_INPUTS_H

#include "config/settings.h"

#include <weft/loader.h>
#include <weft/model.h>
#include <weft/run.h>

/* Zeroed, it holds nothing. */
typedef struct wf_inputs {
    weft_model *model;
    weft_model_info model_info;
    char *tokenizer_path;      /* NULL for one that was just learned, or none */
    weft_tokenizer *tokenizer; /* NULL until some text needs it */
} wf_inputs;

/* Opens the model's description and finds the tokenizer, without reading it or any data. */
weft_status wf_inputs_open(wf_inputs *out, const weft_settings *settings);
void wf_inputs_close(wf_inputs *inputs);

/* Takes the tokenizer that a run learned and keeps in run.dir, if there is no other. */
weft_status wf_inputs_adopt_run_tokenizer(wf_inputs *inputs, const weft_settings *settings);

/* Reads or learns the tokenizer first, if the split holds text. */
weft_status wf_inputs_open_loader(weft_loader **out, wf_inputs *inputs,
                                  const weft_settings *settings, weft_split split);

/* A default data.packing is the training data's, for the validation data too. */
weft_status wf_adopt_packing(weft_settings *settings, const weft_loader *train);

bool wf_inputs_learned_tokenizer(const wf_inputs *inputs);

bool wf_names_a_model(const weft_settings *settings);
bool wf_has_validation(const weft_settings *settings);

/* A copy of settings that can train, which names a model. Free `*out` even after a failure. */
weft_status wf_settings_for_training(weft_settings **out, const weft_settings *given,
                                     const weft_train_options *options);

/* Of data.path or eval.path, which may be NULL. It fails if the files cannot be found. */
weft_status wf_data_holds_text(bool *out, const weft_settings *settings, const char *path);

#endif
