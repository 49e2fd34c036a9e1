#include "fixture.h"

#include "base/random.h"
#include "io/publish.h"

#include <stdio.h>
#include <string.h>

weft_settings *make_settings(const char *assignments) {
    weft_settings *settings;
    char *copy, *rest;
    assert_ok(weft_settings_new(&settings));
    assert_ok(wf_text_copy(&copy, assignments));
    for (char *key = strtok_r(copy, " ", &rest); key; key = strtok_r(NULL, " ", &rest)) {
        char *value = key + strcspn(key, "=");
        *value++ = '\0';
        assert_ok(weft_settings_set(settings, key, value));
    }
    wf_free(copy);
    return settings;
}

weft_status open_loader(weft_loader **out, const char *assignments, weft_loader_options options) {
    weft_settings *settings = make_settings(assignments);
    options.struct_size = sizeof options;
    weft_status status = weft_loader_open(out, settings, &options);
    weft_settings_free(settings);
    return status;
}

weft_status try_loader(const char *assignments, const weft_tokenizer *tokenizer) {
    weft_loader *loader;
    weft_status status =
        open_loader(&loader, assignments, (weft_loader_options){.tokenizer = tokenizer});
    assert_true((status == WEFT_OK) == (loader != NULL));
    weft_loader_close(loader);
    return status;
}

weft_loader_info info_of(const char *assignments, const weft_tokenizer *tokenizer) {
    weft_loader *loader;
    weft_loader_info info = WEFT_INIT(weft_loader_info);
    assert_ok(open_loader(&loader, assignments, (weft_loader_options){.tokenizer = tokenizer}));
    assert_ok(weft_loader_get_info(&info, loader));
    weft_loader_close(loader);
    return info;
}

static void check_epoch(const epoch *rows) {
    int64_t tokens = 0, targets = 0, length = rows->info.row_length;
    for (int64_t i = 0; i < rows->info.rows * length; i++) {
        int32_t segment = rows->segment_ids[i], before = i % length ? rows->segment_ids[i - 1] : 0;
        if (i % length == 0)
            assert_int_equal(segment, 1);
        else if (segment == 0)
            assert_true(rows->input_ids[i] == 0 && rows->targets[i] == WEFT_NO_TARGET);
        else
            assert_true(before > 0 && (segment == before || segment == before + 1));
        tokens += segment != 0;
        targets += rows->targets[i] != WEFT_NO_TARGET;
    }
    assert_int_equal(tokens, rows->info.tokens);
    assert_int_equal(targets, rows->info.targets);
    assert_near(rows->info.fill_rate, (double)tokens / (double)(rows->info.rows * length), 1e-12);
}

epoch read_epoch(const char *assignments, weft_loader_options options, int64_t number) {
    weft_loader *loader;
    epoch rows = {.info = WEFT_INIT(weft_loader_info)};
    assert_ok(open_loader(&loader, assignments, options));
    assert_ok(weft_loader_get_info(&rows.info, loader));
    int64_t size = rows.info.rows * rows.info.row_length, filled = 0;
    assert_ok(WF_NEW(rows.input_ids, 3 * size));
    rows.targets = rows.input_ids + size;
    rows.segment_ids = rows.targets + size;
    for (int64_t step = 1; step <= rows.info.steps_per_epoch; step++) {
        weft_batch batch = WEFT_INIT(weft_batch);
        assert_ok(weft_loader_read(&batch, loader, number * rows.info.steps_per_epoch + step, 0,
                                   INT64_MAX));
        int64_t count = batch.rows * batch.row_length;
        assert_in_range(count, 1, size - filled);
        memcpy(rows.input_ids + filled, batch.input_ids, (size_t)count * sizeof(int32_t));
        memcpy(rows.targets + filled, batch.targets, (size_t)count * sizeof(int32_t));
        memcpy(rows.segment_ids + filled, batch.segment_ids, (size_t)count * sizeof(int32_t));
        filled += count;
    }
    assert_int_equal(filled, size);
    weft_loader_close(loader);
    check_epoch(&rows);
    return rows;
}

void release_epoch(epoch *rows) {
    wf_free(rows->input_ids);
}

void assert_rows(const char *assignments, const char *expected) {
    char *unshuffled;
    assert_ok(wf_text_format(&unshuffled, "data.shuffle=false %s", assignments));
    epoch rows = read_epoch(unshuffled, PLAIN, 0);
    wf_buffer picture = {0};
    for (int64_t i = 0; i < rows.info.rows * rows.info.row_length; i++) {
        int32_t segment = rows.segment_ids[i];
        const char *gap = i == 0                              ? ""
                          : i % rows.info.row_length == 0     ? " / "
                          : segment > rows.segment_ids[i - 1] ? " | "
                                                              : " ";
        if (segment == 0)
            assert_ok(wf_buffer_format(&picture, "%s_", gap));
        else
            assert_ok(wf_buffer_format(&picture, "%s%d", gap, rows.input_ids[i]));
        if (rows.targets[i] != WEFT_NO_TARGET)
            assert_ok(wf_buffer_format(&picture, ">%d", rows.targets[i]));
    }
    assert_string_equal(picture.data, expected);
    wf_buffer_release(&picture);
    release_epoch(&rows);
    wf_free(unshuffled);
}

void write_counting(const char *path, const int *lengths, size_t count) {
    wf_buffer text = {0};
    int id = 1;
    for (size_t i = 0; i < count; i++) {
        assert_ok(wf_buffer_format(&text, "{\"input_ids\": [%d", id++));
        for (int j = 1; j < lengths[i]; j++)
            assert_ok(wf_buffer_format(&text, ", %d", id++));
        assert_ok(wf_buffer_format(&text, "]}\n"));
    }
    write_bytes(path, text.data, text.length);
    wf_buffer_release(&text);
}

void write_bytes(const char *path, const void *bytes, size_t size) {
    assert_ok(wf_publish_file(path, bytes, size));
}

wf_buffer make_prose(uint64_t seed, size_t size) {
    static const char *const pieces[] = {"the", "warp", "and", "weft", "é", "織", "🧵", "42",
                                         " ",   " ",    " ",   "  ",   ".", "\n", "\n\n", "'s"};
    wf_buffer text = {0};
    for (uint64_t i = 0; text.length < size; i++) {
        const char *piece = pieces[wf_random_bits(seed, i) % WF_COUNT(pieces)];
        assert_ok(wf_buffer_append(&text, piece, strlen(piece)));
    }
    return text;
}

static weft_status collect(const char *text, size_t length, void *all) {
    WF_TRY(wf_buffer_append(all, text, length));
    return wf_buffer_append(all, "|", 1);
}

weft_status read_texts(wf_buffer *all, const char *assignments) {
    weft_settings *settings = make_settings(assignments);
    weft_status status = weft_data_each_text(settings, collect, all);
    weft_settings_free(settings);
    return status;
}

void assert_texts(const char *assignments, const char *expected) {
    wf_buffer all = {0};
    assert_ok(read_texts(&all, assignments));
    assert_string_equal(all.data, expected);
    wf_buffer_release(&all);
}

void assert_refused(const char *path, weft_status status, const char *words) {
    char assignments[128];
    snprintf(assignments, sizeof assignments, "data.path=%s", path);
    weft_tokenizer *tokenizer = byte_tokenizer();
    wf_buffer all = {0};
    assert_fails(try_loader(assignments, tokenizer), status, words);
    assert_fails(read_texts(&all, assignments), status, words);
    wf_buffer_release(&all);
    weft_tokenizer_close(tokenizer);
}
