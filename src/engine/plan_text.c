/* A plan's report, for people. */
#include "engine/plan.h"

#include "base/memory.h"

#include <inttypes.h>
#include <string.h>

static int64_t number(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static const char *text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static wf_shape_label shape(const json_t *object, const char *key) {
    wf_shape read = {0};
    wf_json_read_shape(&read, json_object_get(object, key));
    return wf_shape_describe(&read);
}

static weft_status add_axes(wf_buffer *out, const json_t *axes) {
    for (size_t i = 0; i < json_array_size(axes); i++)
        WF_TRY(wf_buffer_format(out, "%s%s", i > 0 ? " and " : "",
                                json_string_value(json_array_get(axes, i))));
    return WEFT_OK;
}

static weft_status add_summary(wf_buffer *out, const json_t *report) {
    const json_t *mesh = json_object_get(report, "mesh");
    int64_t ranks = number(report, "ranks"), passes = number(report, "passes");
    int64_t rows = number(report, "batch_size");
    int64_t row_ranks = number(mesh, "data") * number(mesh, "fsdp") * number(mesh, "expert") *
                        number(mesh, "diloco");
    WF_TRY(wf_buffer_format(out, "model:  %s parameters\n",
                            wf_label_count(number(report, "parameters")).text));
    WF_TRY(wf_buffer_format(out,
                            "mesh:   %s rank%s (data=%" PRId64 " fsdp=%" PRId64 " sequence=%" PRId64
                            " tensor=%" PRId64 " expert=%" PRId64 " diloco=%" PRId64 ")\n",
                            wf_label_count(ranks).text, ranks == 1 ? "" : "s", number(mesh, "data"),
                            number(mesh, "fsdp"), number(mesh, "sequence"), number(mesh, "tensor"),
                            number(mesh, "expert"), number(mesh, "diloco")));
    WF_TRY(wf_buffer_format(out,
                            "step:   %" PRId64 " rows of %" PRId64 " tokens, in %" PRId64
                            " pass%s of up to %" PRId64 " on a rank\n",
                            rows, number(report, "seq_len"), passes, passes == 1 ? "" : "es",
                            number(report, "micro_batch_size")));
    if (rows >= row_ranks)
        return WEFT_OK;
    return wf_buffer_format(
        out, "note:   some ranks get no rows; raise train.batch_size to %" PRId64 "\n", row_ranks);
}

static weft_status add_memory(wf_buffer *out, const json_t *memory) {
    static const struct {
        const char *key, *label, *note;
        bool is_optional; /* left out when it is 0 */
    } lines[] = {
        {"weights", "weights", ""},
        {"gradients", "gradients", ""},
        {"optimizer", "optimizer", ""},
        {"outer", "outer optimizer", "  DiLoCo's state, and its buffers", true},
        {"activations", "activations", ""},
        {"communication", "communication", "  gathered weights, and buffers for collectives"},
        {"staging", "staging", "  the version on its way to sync.dir", true},
        {"reference", "starting model", "  its weights, for grpo.beta", true},
        {"process", "process", "  code, threads, batches and MPI"},
        {"total", "total", ""},
        {"checkpoint_copy", "checkpoint copy",
         "  more, if there is room; else a save pauses training"},
    };
    WF_TRY(wf_buffer_format(out, "\nMemory per rank\n"));
    for (size_t i = 0; i < WF_COUNT(lines); i++) {
        int64_t bytes = number(memory, lines[i].key);
        if (bytes > 0 || !lines[i].is_optional)
            WF_TRY(wf_buffer_format(out, "  %-16s%11s%s\n", lines[i].label,
                                    wf_label_bytes(bytes).text, lines[i].note));
    }
    return WEFT_OK;
}

static weft_status add_cuts(wf_buffer *out, const json_t *spec) {
    static const char *const names[] = {"experts", "rows", "columns"};
    size_t start = out->length, dims = json_array_size(spec);
    for (size_t dim = 0; dim < dims; dim++) {
        if (json_array_size(json_array_get(spec, dim)) == 0)
            continue;
        WF_TRY(wf_buffer_format(out, "%s%s by ", out->length > start ? ", " : "",
                                dims == 1 ? "elements" : names[WF_COUNT(names) - dims + dim]));
        WF_TRY(add_axes(out, json_array_get(spec, dim)));
    }
    return out->length > start ? WEFT_OK : wf_buffer_format(out, "whole");
}

static weft_status add_placements(wf_buffer *out, const json_t *list) {
    int width = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        width = (int)wf_max(width, (int64_t)strlen(text(json_array_get(list, i), "name")));
    WF_TRY(wf_buffer_format(out, "\n%-*s  count  %-16s %-16s cut\n", width + 2, "Parameters",
                            "shape", "on a rank"));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *row = json_array_get(list, i);
        WF_TRY(wf_buffer_format(out, "  %-*s  %5" PRId64 "  %-16s %-16s ", width, text(row, "name"),
                                number(row, "count"), shape(row, "shape").text,
                                shape(row, "local_shape").text));
        WF_TRY(add_cuts(out, json_object_get(row, "spec")));
        WF_TRY(wf_buffer_format(out, "%s\n",
                                json_is_true(json_object_get(row, "frozen")) ? "; frozen" : ""));
    }
    return WEFT_OK;
}

static weft_status add_traffic(wf_buffer *out, const json_t *list) {
    if (json_array_size(list) == 0)
        return WEFT_OK;
    WF_TRY(wf_buffer_format(out, "\n%-27s %-15s %6s %11s  over\n", "Sent by a rank in a step",
                            "collective", "calls", "bytes"));
    int64_t total = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *row = json_array_get(list, i);
        total = wf_size_add(total, number(row, "bytes_sent"));
        WF_TRY(wf_buffer_format(out, "  %-25s %-15s %6" PRId64 " %11s  ", text(row, "name"),
                                text(row, "collective"), number(row, "calls"),
                                wf_label_bytes(number(row, "bytes_sent")).text));
        WF_TRY(add_axes(out, json_object_get(row, "axes")));
        WF_TRY(wf_buffer_format(out, "\n"));
    }
    return wf_buffer_format(out, "  %-48s %11s\n", "total", wf_label_bytes(total).text);
}

static weft_status add_outer_step(wf_buffer *out, const json_t *step) {
    if (!json_is_object(step))
        return WEFT_OK;
    int64_t every = number(step, "every"), across = number(step, "bytes_sent");
    WF_TRY(wf_buffer_format(out, "\nSent by a rank in an outer step, every %" PRId64 " step%s\n",
                            every, every == 1 ? "" : "s"));
    WF_TRY(wf_buffer_format(out, "  %-18s%11s  in %s, in %" PRId64 " collectives: %s a step\n",
                            "to other islands", wf_label_bytes(across).text,
                            text(step, "precision"), number(step, "calls"),
                            wf_label_bytes(across / every).text));
    return wf_buffer_format(out, "  %-18s%11s\n", "within its island",
                            wf_label_bytes(number(step, "bytes_sent_within")).text);
}

static weft_status add_uncounted(wf_buffer *out, const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        WF_TRY(wf_buffer_format(out, "%s  %s\n", i == 0 ? "\nNot counted\n" : "",
                                json_string_value(json_array_get(list, i))));
    return WEFT_OK;
}

static weft_status add_remedy(wf_buffer *out, const json_t *remedy) {
    int64_t ranks = number(remedy, "ranks");
    WF_TRY(wf_buffer_format(out,
                            "  %11s on %s rank%s:", wf_label_bytes(number(remedy, "total")).text,
                            wf_label_count(ranks).text, ranks == 1 ? "" : "s"));
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(remedy, "settings"), key, value) {
        WF_TRY(wf_buffer_format(out, " %s=%s", key, json_string_value(value)));
    }
    return wf_buffer_format(out, "\n");
}

static weft_status add_verdict(wf_buffer *out, const json_t *report) {
    const json_t *remedies = json_object_get(report, "remedies");
    bool fits = json_is_true(json_object_get(report, "fits"));
    WF_TRY(wf_buffer_format(
        out, "\nIt %s in %s per rank (plan.memory_gib).", fits ? "fits" : "does not fit",
        wf_label_bytes(number(json_object_get(report, "memory"), "available")).text));
    if (fits)
        return wf_buffer_format(out, "\n");
    if (json_array_size(remedies) == 0)
        return wf_buffer_format(out, " No change that was tried is enough: lower data.seq_len, "
                                     "widen several axes at once, or choose a smaller model.\n");
    WF_TRY(wf_buffer_format(out, " Each of these would:\n"));
    for (size_t i = 0; i < json_array_size(remedies); i++)
        WF_TRY(add_remedy(out, json_array_get(remedies, i)));
    return WEFT_OK;
}

weft_status wf_plan_describe(wf_buffer *out, const json_t *report) {
    WF_TRY(add_summary(out, report));
    WF_TRY(add_memory(out, json_object_get(report, "memory")));
    WF_TRY(add_placements(out, json_object_get(report, "placements")));
    WF_TRY(add_traffic(out, json_object_get(report, "traffic")));
    WF_TRY(add_outer_step(out, json_object_get(report, "outer_step")));
    WF_TRY(add_uncounted(out, json_object_get(report, "uncounted")));
    return add_verdict(out, report);
}
