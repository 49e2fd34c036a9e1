/* Damage to what a stopped run has written: the token cache, DPO's scores, the checkpoint and the
 * rest, most of which only a checksum guards. The run must refuse to go on, or end with the weights
 * that it would have had.
 *
 * Each part is "NAME OFFSET BYTES", which writes over the file whose path ends with NAME. Without
 * BYTES the file ends at OFFSET, and without that too it is removed. */
#include "stopped_run.h"

#include "io/file.h"
#include "io/path.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define WEIGHTS "work/run/model/model.safetensors"

static weft_settings *settings;
static wf_names paths;
static wf_buffer contents[64], weights;

static void keep_files(const char *folder) {
    wf_names names;
    assert_ok(wf_folder_list(&names, folder));
    for (size_t i = 0; i < names.count; i++) {
        char *path;
        assert_ok(wf_path_join(&path, folder, names.items[i]));
        if (wf_path_is_folder(path)) {
            keep_files(path);
        } else {
            assert_in_range(paths.count, 0, WF_COUNT(contents) - 1);
            assert_ok(wf_file_load(&contents[paths.count], path, SIZE_MAX));
            assert_ok(wf_names_add(&paths, path));
        }
        wf_free(path);
    }
    wf_names_release(&names);
}

static void open_run(void) {
    settings = stopped_run_make();
    keep_files("work");
    assert_ok(weft_train(NULL, settings, NULL));
    assert_ok(wf_file_load(&weights, WEIGHTS, SIZE_MAX));
}

static void close_run(void) {
    for (size_t i = 0; i < paths.count; i++)
        wf_buffer_release(&contents[i]);
    wf_names_release(&paths);
    wf_buffer_release(&weights);
    weft_settings_free(settings);
}

static void restore_files(void) {
    assert_ok(wf_path_remove("work"));
    for (size_t i = 0; i < paths.count; i++) {
        char *folder;
        assert_ok(wf_path_parent(&folder, paths.items[i]));
        assert_ok(wf_folder_make(folder));
        wf_free(folder);
        fuzz_write(paths.items[i],
                   (wf_bytes){contents[i].data ? contents[i].data : "", contents[i].length});
    }
}

/* A name that no file has stands for any. */
static size_t find_file(const char *name) {
    for (size_t i = 0; i < paths.count; i++)
        if (wf_text_ends_with(paths.items[i], name))
            return i;
    return XXH3_64bits(name, strlen(name)) % (size_t)wf_max((int64_t)paths.count, 1);
}

static void overwrite(const char *path, int64_t offset, wf_bytes bytes) {
    wf_file file;
    assert_ok(wf_file_open(&file, path, WF_FILE_UPDATE));
    assert_ok(bytes.length > 0 ? wf_file_write_at(&file, bytes.data, bytes.length, offset)
                               : wf_file_truncate(&file, offset));
    wf_file_close(&file);
}

static void damage(wf_bytes part) {
    char *name = fuzz_text_of(part), *rest = strchr(name, ' ');
    if (rest)
        *rest++ = '\0';
    size_t i = find_file(name);
    if (!rest) {
        assert_ok(wf_path_remove(paths.items[i]));
    } else if (!wf_text_ends_with(paths.items[i], "run.json")) { /* which may name other settings */
        uint64_t offset = strtoull(rest, &rest, 10) % (contents[i].length + 1);
        size_t used = (size_t)(rest - name) + (*rest == ' ');
        overwrite(paths.items[i], (int64_t)offset,
                  (wf_bytes){part.data + used, part.length - used});
    }
    wf_free(name);
}

static weft_status run(wf_bytes input) {
    restore_files();
    while (input.data)
        damage(fuzz_take_part(&input));
    WF_TRY(weft_train(NULL, settings, NULL));
    wf_buffer reached = {0};
    assert_ok(wf_file_load(&reached, WEIGHTS, SIZE_MAX));
    assert_int_equal(reached.length, weights.length);
    assert_memory_equal(reached.data, weights.data, weights.length);
    wf_buffer_release(&reached);
    return WEFT_OK;
}

const fuzz_target fuzz_damage = {"damage", run, open_run, close_run};
