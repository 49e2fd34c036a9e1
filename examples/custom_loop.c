/* Trains with a focal loss, which spends less of the gradient on tokens that are already learned.
 * Usage: custom_loop SETTINGS.yaml, with data.path set; run.dir gets the metrics. */
#include <math.h>
#include <stdio.h>
#include <weft/weft.h>

static weft_status focal_loss(weft_loss_output *out, const weft_loss_input *in, void *user) {
    (void)user;
    double cross_entropy = 0;
    for (int64_t i = 0; i < in->batch->rows * in->batch->row_length; i++) {
        if (in->batch->targets[i] == WEFT_NO_TARGET)
            continue;
        double logprob = in->logprobs[i];
        double miss = 1 - exp(logprob);
        out->sum -= miss * logprob;
        out->weight += 1;
        out->d_logprobs[i] = (float)((1 - miss) * logprob - miss);
        cross_entropy -= logprob;
    }
    return weft_metrics_add_sum(out->metrics, "cross_entropy", cross_entropy, out->weight);
}

static bool failed(weft_status status) {
    if (status != WEFT_OK)
        fprintf(stderr, "custom_loop: %s\n", weft_last_error());
    return status != WEFT_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: custom_loop SETTINGS.yaml\n");
        return 2;
    }
    weft_settings *settings = NULL;
    weft_loader *loader = NULL;
    weft_engine *engine = NULL;
    weft_loss loss = {sizeof loss, .kind = WEFT_LOSS_CALLBACK, .callback = focal_loss};
    bool stop =
        failed(weft_settings_new(&settings)) || failed(weft_settings_load(settings, argv[1])) ||
        failed(weft_run_open_loader(&loader, settings, WEFT_SPLIT_TRAIN)) ||
        failed(weft_engine_open(&engine, settings)) || failed(weft_engine_set_loss(engine, &loss));

    /* Calls return at once, so the loader reads each row while the engine works on the last. */
    for (int64_t step = 1; step <= 30 && !stop; step++) {
        weft_batch batch = {sizeof batch, .rows = 1};
        for (int64_t row = 0; batch.rows > 0 && !stop; row++)
            stop = failed(weft_loader_read(&batch, loader, step, row, 1)) ||
                   (batch.rows > 0 && failed(weft_engine_fwd_bwd(engine, &batch)));
        stop = stop || failed(weft_engine_update(engine, NULL));
    }
    stop = stop || failed(weft_engine_save(engine, NULL));

    stop |= failed(weft_engine_close(engine));
    weft_loader_close(loader);
    weft_settings_free(settings);
    return stop;
}
