/* weft serve */
#include "command.h"
#include "console.h"
#include "job.h"
#include "output.h"
#include "signals.h"

static const double seconds_between_looks = 0.05;

static weft_status serve_until_signalled(weft_server *server) {
    signals_defer();
    console_line("Listening on %s; Ctrl-C stops", weft_server_url(server));
    CLI_TRY(output_format("%s\n", weft_server_url(server)));
    CLI_TRY(output_flush());
    while (!signals_received())
        CLI_TRY(weft_server_wait(server, seconds_between_looks));
    return signals_obeyed(job_world());
}

/* With nothing to follow, the model may be that of run.dir, as for the other commands. */
static weft_status open_server(weft_server **out, const weft_settings *settings) {
    char *folder = NULL, *source = NULL;
    weft_settings *resolved = NULL;
    weft_status status = weft_settings_get(&folder, settings, "run.dir");
    if (status == WEFT_OK)
        status = weft_settings_get(&source, settings, "sync.source");
    if (status == WEFT_OK && folder && !source)
        status = weft_run_inference_settings(&resolved, settings, job_world());
    if (status == WEFT_OK)
        status = weft_server_open(out, resolved ? resolved : settings);
    weft_settings_free(resolved);
    weft_free(folder);
    weft_free(source);
    return status;
}

static weft_status run(const weft_settings *settings) {
    if (weft_world_size(job_world()) > 1)
        return cli_fail(WEFT_ERROR_SETTINGS, "a server is one process; for more, start `weft "
                                             "serve` several times, each on its own serve.port");
    weft_server *server;
    CLI_TRY(open_server(&server, settings));
    weft_status status = serve_until_signalled(server);
    weft_server_close(server);
    return status;
}

const cli_command cli_serve = {
    .name = "serve",
    .id = WEFT_COMMAND_SERVE,
    .summary = "answer OpenAI-style requests, with a trainer's latest weights",
    .description = "Prints its address, and serves /v1/completions and /v1/chat/completions until "
                   "it gets a signal. With sync.source it swaps in each new version of the weights "
                   "as a trainer stages it. To listen beyond this machine it needs a bearer token, "
                   "in the environment variable WEFT_TOKEN.",
    .examples = "  weft serve model.path=runs/mine\n"
                "  weft serve sync.source=/dev/shm/weights serve.port=0\n",
    .on_every_rank = true,
    .run = run,
};
