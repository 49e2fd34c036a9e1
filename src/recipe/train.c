/* A run from start to end. Everything that can be refused is read before the folder is touched.
 *
 * Rank 0 prepares the folder, the tokenizer and the cache as a single process would. Only then do
 * the others read them. */
#include "base/abi.h"
#include "base/log.h"
#include "base/memory.h"
#include "io/hub.h"
#include "io/path.h"
#include "recipe/folder.h"
#include "recipe/grpo/options.h"
#include "recipe/plan.h"
#include "recipe/profile.h"
#include "recipe/same_run.h"
#include "recipe/untrained.h"

#include <weft/report.h>

#include <inttypes.h>
#include <stdio.h>

typedef struct training {
    weft_settings *settings; /* the caller's, with defaults filled in as they become known */
    wf_run_folder folder;
    wf_inputs inputs;
    json_t *fingerprints;
    wf_loop loop;
} training;

/* What rank 0 found, for the other ranks. */
typedef struct briefing {
    bool is_finished;
    bool has_checkpoint;
    int64_t steps;
    char default_folder[128];          /* the one that it named, if run.dir is not set */
    char commit[WF_COMMIT_LENGTH + 1]; /* of a model on the hub, so that only one rank asks */
} briefing;

static weft_status read_inputs(training *run) {
    weft_settings *settings = run->settings;
    wf_inputs *inputs = &run->inputs;
    wf_loop *loop = &run->loop;
    WF_TRY(wf_inputs_open(inputs, settings));
    /* The engine would judge the mesh only after the data is tokenized, which may take hours. A run
     * that has finished needs no engine. */
    if (!run->folder.stored || !wf_run_folder_is_finished(&run->folder, settings->train.steps))
        WF_TRY(weft_model_check_mesh(inputs->model, settings, weft_world_size(loop->team.world)));
    /* A claim that never started is another's, unless rank 0 has just made it. */
    bool is_own_folder = run->folder.stored || !wf_team_leads(&loop->team);
    if (is_own_folder && wf_run_folder_keeps_tokenizer(&run->folder))
        WF_TRY(wf_inputs_adopt_run_tokenizer(inputs, settings));
    if (settings->data.seq_len == WF_AUTO)
        settings->data.seq_len = inputs->model_info.default_row_length;
    /* A reward reads text, even where the prompts are token ids. */
    if (settings->train.objective == WF_OBJECTIVE_GRPO && inputs->tokenizer_path)
        WF_TRY(weft_tokenizer_open(&inputs->tokenizer, inputs->tokenizer_path));
    WF_TRY(wf_inputs_open_loader(&loop->train, inputs, settings, WEFT_SPLIT_TRAIN));
    WF_TRY(wf_adopt_packing(settings, loop->train));
    if (wf_has_validation(settings))
        WF_TRY(wf_inputs_open_loader(&loop->eval, inputs, settings, WEFT_SPLIT_EVAL));

    WF_TRY(wf_fingerprints_take(&run->fingerprints, settings, inputs, loop->train, loop->eval));
    if (run->folder.stored)
        WF_TRY(wf_fingerprints_check_same(
            run->fingerprints, wf_run_folder_fingerprints(&run->folder), run->folder.path));
    return wf_plan_length(settings, run->folder.stored, inputs, loop->train);
}

static weft_status take_folder(training *run) {
    wf_inputs *inputs = &run->inputs;
    if (!run->folder.stored)
        WF_TRY(wf_run_folder_claim(&run->folder, run->fingerprints,
                                   wf_inputs_learned_tokenizer(inputs)));
    if (wf_inputs_learned_tokenizer(inputs)) {
        WF_TRY(wf_run_folder_keep_tokenizer(&run->folder, inputs->tokenizer));
        WF_TRY(wf_path_join(&inputs->tokenizer_path, run->folder.path, WF_RUN_TOKENIZER));
    }
    return run->settings->run.dir ? WEFT_OK
                                  : weft_settings_set(run->settings, "run.dir", run->folder.path);
}

static weft_status lead(briefing *out, training *run, const weft_settings *given) {
    WF_TRY(wf_run_folder_open(&run->folder, given->run.dir));
    WF_TRY(wf_settings_adopt(run->settings, run->folder.stored,
                             weft_world_size(run->loop.team.world)));
    WF_TRY(read_inputs(run));
    if (wf_hub_is_commit(run->settings->model.revision))
        snprintf(out->commit, sizeof out->commit, "%s", run->settings->model.revision);
    out->steps = run->settings->train.steps;
    out->is_finished = wf_run_folder_is_finished(&run->folder, out->steps);
    if (out->is_finished)
        return WEFT_OK;
    WF_TRY(take_folder(run));
    if (!given->run.dir)
        snprintf(out->default_folder, sizeof out->default_folder, "%s", run->folder.path);
    return WEFT_OK;
}

static weft_status follow(training *run, const briefing *found) {
    if (!run->settings->run.dir)
        WF_TRY(weft_settings_set(run->settings, "run.dir", found->default_folder));
    if (found->commit[0])
        WF_TRY(weft_settings_set(run->settings, "model.revision", found->commit));
    WF_TRY(wf_run_folder_view(&run->folder, run->settings->run.dir));
    if (!run->folder.record)
        return wf_fail(WEFT_ERROR_NOT_FOUND,
                       "%s does not hold what rank 0 wrote there; every rank needs the same "
                       "run.dir, on storage that the hosts share",
                       run->folder.path);
    WF_TRY(wf_settings_adopt(run->settings, run->folder.stored,
                             weft_world_size(run->loop.team.world)));
    return read_inputs(run);
}

static weft_status prepare(briefing *found, training *run, const weft_settings *given) {
    wf_team *team = &run->loop.team;
    bool leads = wf_team_leads(team);
    WF_TRY(wf_settings_for_training(&run->settings, given, run->loop.options));
    WF_TRY(wf_team_await(team, leads ? lead(found, run, given) : WEFT_OK));
    WF_TRY(weft_world_broadcast(team->world, found, sizeof *found));
    if (found->is_finished)
        return WEFT_OK;
    WF_TRY(wf_team_await(team, leads ? WEFT_OK : follow(run, found)));
    WF_TRY(wf_team_check_data(team, run->loop.train, "the tokens of data.path"));
    WF_TRY(wf_team_check_data(team, run->loop.eval, "the tokens of the validation data"));
    if (leads)
        WF_TRY(wf_run_folder_hand_over(&found->has_checkpoint, &run->folder));
    WF_TRY(wf_team_vote(NULL, team, WEFT_OK));
    return weft_world_broadcast(team->world, found, sizeof *found);
}

static weft_status start_engine(training *run, bool has_checkpoint) {
    wf_team *team = &run->loop.team;
    /* Only the engine hears of a learned tokenizer: config.yaml must rerun without this folder. */
    weft_settings view = *run->settings;
    if (!view.model.path)
        view.tokenizer.path = run->inputs.tokenizer_path;
    WF_TRY(weft_engine_open_on(&team->engine, &view, team->world));
    if (wf_team_leads(team))
        WF_TRY(wf_run_folder_verify(&run->folder));
    WF_TRY(wf_team_vote(NULL, team, WEFT_OK));
    WF_TRY(wf_team_vote(
        NULL, team,
        wf_warn_of_untrained_tokens(team->engine, run->loop.train, run->inputs.tokenizer)));
    /* Only a reward still needs it, and training is about to take its memory. */
    if (run->settings->train.objective != WF_OBJECTIVE_GRPO) {
        weft_tokenizer_close(run->inputs.tokenizer);
        run->inputs.tokenizer = NULL;
    }
    weft_loader_info data = WEFT_INIT(weft_loader_info);
    WF_TRY(weft_loader_get_info(&data, run->loop.train));
    if (data.has_chats)
        WF_TRY(weft_engine_prepare_for_chat(team->engine));
    WF_TRY(weft_engine_compile(team->engine, 0, 0));
    WF_TRY(wf_loop_set_objective(&run->loop, run->inputs.tokenizer, !run->folder.stored));
    if (has_checkpoint)
        WF_TRY(wf_loop_restore(&run->loop));
    WF_TRY(wf_settings_inherit(run->settings, weft_engine_settings(team->engine)));
    weft_settings portable = wf_settings_portable(run->settings, &view);
    if (wf_team_leads(team))
        WF_TRY(wf_run_folder_start(&run->folder, &portable));
    return wf_team_vote(NULL, team, WEFT_OK);
}

static weft_status export_to(training *run, const char *name,
                             weft_status (*export)(weft_engine *, const char *)) {
    wf_team *team = &run->loop.team;
    char *path;
    WF_TRY(wf_path_join(&path, run->folder.absolute_path, name));
    weft_status status = wf_team_vote(NULL, team, WEFT_OK);
    if (status == WEFT_OK)
        status = export(team->engine, path);
    wf_free(path);
    return status;
}

/* The run is whole without its page, which `weft report` can write later. */
static void write_report(const training *run) {
    const char *folder = run->folder.absolute_path;
    if (weft_report(NULL, NULL, &folder, 1) == WEFT_OK)
        wf_log_info("the curves are in %s/report.html", run->folder.path);
    else
        wf_log_warning("the run has no report, which `weft report` can still write: %s",
                       weft_last_error());
}

static weft_status export_model(training *run) {
    wf_team *team = &run->loop.team;
    if (run->inputs.model_info.lora_rank > 0)
        WF_TRY(export_to(run, WF_RUN_ADAPTER, weft_engine_export_adapter));
    WF_TRY(export_to(run, WF_RUN_MODEL, weft_engine_export));
    if (!wf_team_leads(team))
        return WEFT_OK;
    write_report(run);
    return wf_run_folder_mark_exported(&run->folder, run->loop.step);
}

static weft_status train(weft_train_result *result, training *run, const weft_settings *given) {
    WF_TRY(wf_team_open(&run->loop.team, run->loop.options->world, given));
    briefing found = {0};
    WF_TRY(prepare(&found, run, given));
    run->loop.settings = run->settings;
    result->step = found.steps;
    result->finished = found.is_finished;
    if (result->finished) {
        wf_log_info("the run in %s has finished its %" PRId64
                    " steps; raise train.steps or train.epochs to go on",
                    given->run.dir, result->step);
    } else {
        WF_TRY(start_engine(run, found.has_checkpoint));
        WF_TRY(wf_plan_announce(&run->loop));
        WF_TRY(wf_team_vote(NULL, &run->loop.team, WEFT_OK));
        WF_TRY(wf_loop_run(&result->finished, &run->loop));
        result->step = run->loop.step;
        if (result->finished)
            WF_TRY(export_model(run));
        WF_TRY(wf_team_vote(NULL, &run->loop.team, WEFT_OK));
        WF_TRY(wf_report_profile(&run->loop.team, run->settings));
    }
    return wf_text_copy(&result->folder, run->settings->run.dir);
}

weft_status weft_train(weft_train_result *out, const weft_settings *settings,
                       const weft_train_options *options) {
    WF_REQUIRE(settings);
    weft_train_options own_options;
    WF_TRY(WF_STRUCT_IN(own_options, options));
    weft_train_result result;
    WF_TRY(WF_STRUCT_IN(result, out)); /* so that a bad `out` is found before the work */
    result.folder = NULL;

    training run = {.loop.options = &own_options};
    wf_failure failure = {0};
    wf_failure_keep(&failure, wf_team_vote(NULL, &run.loop.team, train(&result, &run, settings)));
    wf_failure_keep(&failure, weft_engine_close(run.loop.team.engine));
    wf_grpo_close(run.loop.grpo);
    wf_references_close(run.loop.train_references);
    wf_references_close(run.loop.eval_references);
    weft_loader_close(run.loop.train);
    weft_loader_close(run.loop.eval);
    json_decref(run.fingerprints);
    wf_inputs_close(&run.inputs);
    wf_run_folder_close(&run.folder, failure.status);
    weft_settings_free(run.settings);
    if (out && failure.status == WEFT_OK)
        return WF_STRUCT_OUT(out, result);
    wf_free(result.folder);
    return wf_failure_take(&failure);
}
