#include "io/hub_cache.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "io/path.h"
#include "io/publish.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SPACES " \t\r\n"

enum {
    SHA1_DIGITS = 40,   /* of a Git object: a commit, or a small file */
    SHA256_DIGITS = 64, /* of a large file */
    LARGEST_NOTE = 1 << 16,
    HASH_BLOCK = 1 << 18,
    DOWNLOAD_ATTEMPTS = 6,
    QUIET_BYTES = 8 << 20 /* a smaller download is not announced */
};

static const double PROGRESS_SECONDS = 0.25;

static bool is_hash(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

bool wf_hub_is_commit(const char *revision) {
    return revision && is_hash(revision, SHA1_DIGITS);
}

/* ---- Where things are ---- */

/* What `variable` names, or else `name` in Hugging Face's home. */
static weft_status find_place(char **out, const char *variable, const char *name) {
    const char *user = wf_hub_variable("HOME"), *home = wf_hub_variable("HF_HOME");
    const char *caches = wf_hub_variable("XDG_CACHE_HOME");
    const char *base = variable ? variable : home ? home : caches ? caches : "~/.cache";
    bool has_tilde = base[0] == '~' && (base[1] == '/' || base[1] == '\0');
    *out = NULL;
    if (has_tilde && !user)
        return wf_fail(WEFT_ERROR_SETTINGS, "HOME is not set, so set HF_HOME to a cache folder");
    char *path;
    WF_TRY(wf_text_format(&path, "%s%s%s%s", has_tilde ? user : "", base + has_tilde,
                          variable ? ""
                          : home   ? "/"
                                   : "/huggingface/",
                          variable ? "" : name));
    weft_status status = wf_path_absolute(out, path);
    wf_free(path);
    return status;
}

weft_status wf_hub_cache_find(wf_hub_cache *out, const char *id) {
    *out = (wf_hub_cache){0};
    const char *given = wf_hub_variable("HF_HUB_CACHE"), *name = strchr(id, '/') + 1;
    char *root;
    WF_TRY(find_place(&root, given ? given : wf_hub_variable("HUGGINGFACE_HUB_CACHE"), "hub"));
    int org = (int)(name - 1 - id);
    weft_status status = wf_text_format(&out->folder, "%s/models--%.*s--%s", root, org, id, name);
    if (status == WEFT_OK)
        status = wf_text_format(&out->locks, "%s/.locks/models--%.*s--%s", root, org, id, name);
    wf_free(root);
    return status;
}

void wf_hub_cache_release(wf_hub_cache *cache) {
    wf_free(cache->folder);
    wf_free(cache->locks);
    *cache = (wf_hub_cache){0};
}

/* Without the spaces around it; NULL if nothing else is there. */
static weft_status copy_trimmed(char **out, const char *text) {
    *out = NULL;
    text += strspn(text, SPACES);
    size_t length = strlen(text);
    while (length > 0 && strchr(SPACES, text[length - 1]))
        length--;
    return length > 0 ? wf_text_format(out, "%.*s", (int)length, text) : WEFT_OK;
}

/* A file of one word, or NULL if there is none. */
static weft_status read_note(char **out, const char *path) {
    *out = NULL;
    if (!wf_path_exists(path) || wf_path_is_folder(path))
        return WEFT_OK;
    wf_buffer text = {0};
    weft_status status = wf_file_load(&text, path, LARGEST_NOTE);
    if (status == WEFT_OK)
        status = copy_trimmed(out, text.data);
    wf_buffer_release(&text);
    return status;
}

weft_status wf_hub_read_token(char **out) {
    const char *given = wf_hub_variable("HF_TOKEN");
    given = given ? given : wf_hub_variable("HUGGING_FACE_HUB_TOKEN");
    if (given)
        return copy_trimmed(out, given);
    *out = NULL;
    const char *file = wf_hub_variable("HF_TOKEN_PATH");
    if (!file && !wf_hub_variable("HF_HOME") && !wf_hub_variable("XDG_CACHE_HOME") &&
        !wf_hub_variable("HOME"))
        return WEFT_OK;
    char *path;
    WF_TRY(find_place(&path, file, "token"));
    weft_status status = read_note(out, path);
    wf_free(path);
    return status;
}

weft_status wf_hub_cache_snapshot(char **out, const wf_hub_cache *cache) {
    return wf_text_format(out, "%s/snapshots/%s", cache->folder, cache->commit);
}

/* Waits for the lock called `name`, and holds it until wf_file_close. */
static weft_status lock(wf_file *out, const wf_hub_cache *cache, const char *name) {
    char *path;
    WF_TRY(wf_folder_make(cache->locks));
    WF_TRY(wf_text_format(&path, "%s/%s.lock", cache->locks, name));
    weft_status status = wf_file_open(out, path, WF_FILE_APPEND);
    wf_free(path);
    WF_TRY(status);
    int error_number = wf_system_lock(out->descriptor, false);
    if (error_number == EWOULDBLOCK) {
        wf_log_progress("waiting for another process's download");
        error_number = wf_system_lock(out->descriptor, true);
    }
    return error_number == 0 ? WEFT_OK : wf_fail_system(error_number, "cannot lock %s", out->path);
}

/* ---- Revisions, and what is known of files ---- */

weft_status wf_hub_cache_read_ref(wf_hub_cache *cache, const char *revision) {
    char *path, *commit;
    WF_TRY(wf_text_format(&path, "%s/refs/%s", cache->folder, revision));
    weft_status status = read_note(&commit, path);
    snprintf(cache->commit, sizeof cache->commit, "%s", wf_hub_is_commit(commit) ? commit : "");
    wf_free(commit);
    wf_free(path);
    return status;
}

weft_status wf_hub_cache_write_ref(const wf_hub_cache *cache, const char *revision) {
    wf_hub_cache stored = *cache;
    WF_TRY(wf_hub_cache_read_ref(&stored, revision));
    if (strcmp(stored.commit, cache->commit) == 0)
        return WEFT_OK;
    char *path;
    wf_file held = {0};
    weft_status status;
    WF_CHECK(wf_text_format(&path, "%s/refs/%s", cache->folder, revision));
    WF_CHECK(lock(&held, cache, "refs"));
    status = wf_publish_file(path, cache->commit, WF_COMMIT_LENGTH);
done:
    wf_file_close(&held);
    wf_free(path);
    return status;
}

static weft_status has_entry(bool *out, const wf_hub_cache *cache, const char *kind,
                             const char *name) {
    char *path;
    WF_TRY(wf_text_format(&path, "%s/%s/%s/%s", cache->folder, kind, cache->commit, name));
    *out = wf_path_exists(path);
    wf_free(path);
    return WEFT_OK;
}

weft_status wf_hub_cache_look(wf_hub_presence *out, const wf_hub_cache *cache, const char *name) {
    bool is_present, is_absent;
    WF_TRY(has_entry(&is_present, cache, "snapshots", name));
    WF_TRY(has_entry(&is_absent, cache, ".no_exist", name));
    *out = is_present ? WF_HUB_PRESENT : is_absent ? WF_HUB_ABSENT : WF_HUB_UNKNOWN;
    return WEFT_OK;
}

void wf_hub_cache_mark_absent(const wf_hub_cache *cache, const char *name) {
    char *path, *folder = NULL;
    wf_file mark;
    if (wf_text_format(&path, "%s/.no_exist/%s/%s", cache->folder, cache->commit, name) ==
            WEFT_OK &&
        wf_path_parent(&folder, path) == WEFT_OK && wf_folder_make(folder) == WEFT_OK &&
        wf_file_open(&mark, path, WF_FILE_APPEND) == WEFT_OK)
        wf_file_close(&mark);
    wf_free(path);
    wf_free(folder);
}

/* ---- Downloading ---- */

typedef struct download {
    wf_hub_client *client;
    const char *route, *name;
    const wf_hub_reply *described;
    wf_file file;
    int64_t length; /* of `file` */
    double next_report;
} download;

static weft_status keep_bytes(const char *bytes, size_t size, int64_t offset, void *user) {
    download *d = user;
    int64_t total = d->described->size;
    if (offset + (int64_t)size > total)
        return wf_fail(WEFT_ERROR_IO, "the hub sends more than the %s that it announced",
                       wf_label_bytes(total).text);
    if (offset < d->length)
        WF_TRY(wf_file_truncate(&d->file, offset));
    WF_TRY(wf_file_write(&d->file, bytes, size));
    d->length = offset + (int64_t)size;
    if (wf_system_seconds() >= d->next_report) {
        wf_log_progress("downloading %s: %s of %s", d->name, wf_label_bytes(d->length).text,
                        wf_label_bytes(total).text);
        d->next_report = wf_system_seconds() + PROGRESS_SECONDS;
    }
    return WEFT_OK;
}

static weft_status hash_file(char out[SHA256_DIGITS + 1], EVP_MD_CTX *hash, char *block,
                             const download *d) {
    bool is_git = strlen(d->described->etag) == SHA1_DIGITS;
    int header = snprintf(block, HASH_BLOCK, "blob %" PRId64, d->length) + 1;
    bool works = hash && EVP_DigestInit_ex(hash, is_git ? EVP_sha1() : EVP_sha256(), NULL) &&
                 EVP_DigestUpdate(hash, block, is_git ? (size_t)header : 0);
    for (int64_t offset = 0; works && offset < d->length; offset += HASH_BLOCK) {
        size_t size = (size_t)wf_min(HASH_BLOCK, d->length - offset);
        WF_TRY(wf_file_read_at(block, size, &d->file, offset));
        works = EVP_DigestUpdate(hash, block, size);
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size;
    if (!works || !EVP_DigestFinal_ex(hash, digest, &size))
        return wf_fail(WEFT_ERROR_IO, "libcrypto cannot compute the file's hash");
    for (size_t i = 0; i < size; i++)
        snprintf(out + 2 * i, 3, "%02x", digest[i]);
    return WEFT_OK;
}

static weft_status complete(bool *is_whole, download *d) {
    *is_whole = false;
    wf_hub_request request = {d->route, keep_bytes, d, d->length, DOWNLOAD_ATTEMPTS};
    if (d->length < d->described->size)
        WF_TRY(wf_hub_send(&(wf_hub_reply){0}, d->client, &request));
    if (d->length != d->described->size)
        return WEFT_OK;
    char *block, found[SHA256_DIGITS + 1] = "";
    WF_TRY(WF_NEW(block, HASH_BLOCK));
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    weft_status status = hash_file(found, hash, block, d);
    EVP_MD_CTX_free(hash);
    wf_free(block);
    *is_whole = strcmp(found, d->described->etag) == 0;
    return status;
}

/* What an earlier process left may be the cause of a mismatch, so it starts afresh once. */
static weft_status fill_draft(download *d) {
    WF_TRY(wf_file_size(&d->length, &d->file));
    for (int turn = 0; turn < 2; turn++) {
        bool is_whole;
        WF_TRY(complete(&is_whole, d));
        if (is_whole)
            return wf_file_sync(&d->file);
        d->length = 0;
        WF_TRY(wf_file_truncate(&d->file, 0));
    }
    return wf_fail(WEFT_ERROR_IO, "it arrives with the wrong size or hash; try again later, and "
                                  "suspect any proxy or mirror on the way");
}

static weft_status make_blob(download *d, const char *blob) {
    char *draft, *folder = NULL;
    weft_status status;
    WF_CHECK(wf_text_format(&draft, "%s.incomplete", blob));
    WF_CHECK(wf_path_parent(&folder, blob));
    WF_CHECK(wf_folder_make(folder));
    WF_CHECK(wf_file_open(&d->file, draft, WF_FILE_APPEND));
    if (d->described->size > QUIET_BYTES)
        wf_log_info("downloading %s (%s)", d->name, wf_label_bytes(d->described->size).text);
    WF_CHECK(fill_draft(d));
    status = wf_path_move(draft, blob);
done:
    wf_file_close(&d->file);
    wf_free(folder);
    wf_free(draft);
    return status;
}

/* The name may lie one folder down. */
static weft_status link_blob(const wf_hub_cache *cache, const char *name, const char *hash) {
    char *snapshot, *path = NULL, *folder = NULL,
                    target[sizeof "../../../blobs/" + sizeof(wf_hub_reply)];
    snprintf(target, sizeof target, "%s../../blobs/%s", strchr(name, '/') ? "../" : "", hash);
    weft_status status;
    WF_CHECK(wf_hub_cache_snapshot(&snapshot, cache));
    WF_CHECK(wf_path_join(&path, snapshot, name));
    WF_CHECK(wf_path_parent(&folder, path));
    WF_CHECK(wf_folder_make(folder));
    if (symlink(target, path) != 0 && !wf_path_exists(path))
        status = wf_fail_system(errno, "cannot make the link %s", path);
done:
    wf_free(folder);
    wf_free(path);
    wf_free(snapshot);
    return status;
}

weft_status wf_hub_cache_download(const wf_hub_cache *cache, wf_hub_client *client,
                                  const char *route, const char *name,
                                  const wf_hub_reply *described) {
    const char *hash = described->etag;
    if (!(is_hash(hash, SHA1_DIGITS) || is_hash(hash, SHA256_DIGITS)) || described->size < 0)
        return wf_fail(WEFT_ERROR_FORMAT, "the server gives no size and hash for it, as the hub "
                                          "would; check HF_ENDPOINT and any proxy");
    download d = {client, route, name, described,
                  .next_report = wf_system_seconds() + PROGRESS_SECONDS};
    char *blob;
    wf_file held = {0};
    weft_status status;
    WF_CHECK(wf_text_format(&blob, "%s/blobs/%s", cache->folder, hash));
    WF_CHECK(lock(&held, cache, hash));
    if (!wf_path_exists(blob))
        WF_CHECK(make_blob(&d, blob));
    status = link_blob(cache, name, hash);
done:
    wf_file_close(&held);
    wf_free(blob);
    return status;
}
