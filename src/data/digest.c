#include "data/digest.h"

#include "base/log.h"
#include "base/memory.h"
#include "io/file.h"

#include <string.h>
#include <xxhash.h>

enum {
    BLOCK_SIZE = 64 << 10,
    PROGRESS_EVERY = 256 << 20
};

weft_status wf_hasher_open(wf_hasher **out) {
    *out = XXH3_createState();
    if (!*out)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory: cannot start a checksum");
    XXH3_128bits_reset(*out);
    return WEFT_OK;
}

void wf_hasher_close(wf_hasher *hasher) {
    XXH3_freeState(hasher);
}

void wf_hasher_add(wf_hasher *hasher, const void *bytes, size_t size) {
    XXH3_128bits_update(hasher, bytes, size);
}

void wf_hasher_add_number(wf_hasher *hasher, uint64_t number) {
    wf_hasher_add(hasher, &number, sizeof number);
}

void wf_hasher_add_text(wf_hasher *hasher, const char *text) {
    wf_hasher_add(hasher, text, strlen(text) + 1);
}

void wf_hasher_add_digest(wf_hasher *hasher, wf_digest digest) {
    wf_hasher_add(hasher, &digest, sizeof digest);
}

wf_digest wf_hasher_digest(const wf_hasher *hasher) {
    XXH128_hash_t hash = XXH3_128bits_digest(hasher);
    return (wf_digest){.high = hash.high64, .low = hash.low64};
}

weft_status wf_digest_file(wf_digest *out, const char *path) {
    wf_file file;
    WF_TRY(wf_file_open(&file, path, WF_FILE_READ));
    weft_status status;
    wf_hasher *hasher = NULL;
    char *block = NULL;
    WF_CHECK(wf_hasher_open(&hasher));
    WF_CHECK(WF_NEW(block, BLOCK_SIZE));
    size_t count = BLOCK_SIZE;
    for (int64_t total = 0; count == BLOCK_SIZE; total += BLOCK_SIZE) {
        if (total > 0 && total % PROGRESS_EVERY == 0)
            wf_log_progress("Checking %s: %s", path, wf_label_bytes(total).text);
        WF_CHECK(wf_file_read(&count, block, BLOCK_SIZE, &file));
        wf_hasher_add(hasher, block, count);
    }
    *out = wf_hasher_digest(hasher);
done:
    wf_free(block);
    wf_hasher_close(hasher);
    wf_file_close(&file);
    return status;
}

bool wf_digest_equal(wf_digest a, wf_digest b) {
    return a.high == b.high && a.low == b.low;
}
