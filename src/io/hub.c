/* Which commit a name stands for, which of its files are wanted, and when to ask the network. */
#include "io/hub.h"

#include "base/log.h"
#include "base/memory.h"
#include "io/hub_cache.h"
#include "io/json.h"
#include "io/path.h"
#include "io/safetensors.h"

#include <pthread.h>
#include <string.h>
#include <strings.h>

#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._"
#define HOW_TO_LOG_IN "set HF_TOKEN to a token that may read it, or run `hf auth login`"

enum {
    LONGEST_NAME = 96,
    LARGEST_LISTING = 64 << 20,
    ATTEMPTS = 4
};

/* What this process has heard, under "folder@revision": for a commit, the array of its files, or
 * false if the hub could not say; for any other revision, its commit. */
static json_t *heard;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards that, and all use of libcurl */

typedef struct repository {
    char *id;
    const char *revision;
    wf_hub_cache cache;
    wf_hub_client *client; /* NULL until the network is needed */
    bool has_token;
} repository;

/* ---- Names ---- */

/* The length of the name at the start of `text`, or 0 if the hub would not allow it. */
static size_t name_length(const char *text) {
    size_t length = strspn(text, NAME_LETTERS);
    for (size_t i = 0; i < length; i++)
        if (strchr("-.", text[i]) && (i == 0 || i == length - 1 || text[i] == text[i + 1]))
            return 0;
    return length <= LONGEST_NAME ? length : 0;
}

bool wf_hub_is_id(const char *path) {
    size_t org = path ? name_length(path) : 0;
    if (org == 0 || path[org] != '/')
        return false;
    size_t name = name_length(path + org + 1);
    char after = path[org + 1 + name];
    return name > 0 && (after == '\0' || after == '@') && !wf_text_ends_with(path, ".json") &&
           !wf_path_exists(path);
}

/* It names a file under refs/, which it must not lead out of. */
static bool is_revision(const char *text) {
    return text[0] && text[0] != '/' && text[0] != '.' && !strstr(text, "/.") &&
           !wf_text_ends_with(text, "/");
}

static weft_status recall(json_t **out, const repository *r, const char *revision) {
    char *key;
    WF_TRY(wf_text_format(&key, "%s@%s", r->cache.folder, revision));
    *out = json_object_get(heard, key);
    wf_free(key);
    return WEFT_OK;
}

/* Takes `value`. */
static weft_status remember(const repository *r, const char *revision, json_t *value) {
    char *key;
    heard = heard ? heard : json_object();
    weft_status status = wf_text_format(&key, "%s@%s", r->cache.folder, revision);
    if (status == WEFT_OK && json_object_set_nocheck(heard, key, value) != 0)
        status = wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    json_decref(value);
    wf_free(key);
    return status;
}

/* ---- Asking ---- */

static bool is_offline(void) {
    static const char *const yes[] = {"1", "on", "yes", "true"};
    const char *value = wf_hub_variable("HF_HUB_OFFLINE");
    value = value ? value : wf_hub_variable("TRANSFORMERS_OFFLINE");
    for (size_t i = 0; value && i < WF_COUNT(yes); i++)
        if (strcasecmp(value, yes[i]) == 0)
            return true;
    return false;
}

static weft_status connect_once(repository *r) {
    if (is_offline())
        return wf_fail(WEFT_ERROR_NOT_FOUND,
                       "it is not in the cache (%s), and HF_HUB_OFFLINE is set", r->cache.folder);
    if (r->client)
        return WEFT_OK;
    char *token;
    WF_TRY(wf_hub_read_token(&token));
    r->has_token = token != NULL;
    weft_status status = wf_hub_client_open(&r->client, token);
    wf_free(token);
    return status;
}

static weft_status ask(wf_hub_reply *reply, repository *r, const wf_hub_request *request) {
    WF_TRY(connect_once(r));
    weft_status status = wf_hub_send(reply, r->client, request);
    if (status == WEFT_OK || (reply->code != 401 && reply->code != 403 && reply->code != 404))
        return status;
    if (strcmp(reply->error, "GatedRepo") == 0)
        return wf_fail(
            WEFT_ERROR_IO,
            "the model is gated%s; accept its terms on its page on the hub, then " HOW_TO_LOG_IN,
            r->has_token ? ", and the token has no access" : "");
    if (strcmp(reply->error, "RevisionNotFound") == 0)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "the model has no revision %s; model.revision takes a branch, a tag or a "
                       "commit, and null takes main",
                       r->revision);
    if (strcmp(reply->error, "EntryNotFound") == 0)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "the model has no such file");
    return wf_fail(WEFT_ERROR_NOT_FOUND,
                   "there is no such model%s (HTTP status %ld); check the spelling, and for a "
                   "private one " HOW_TO_LOG_IN,
                   r->has_token ? " that the token may read" : "", reply->code);
}

static weft_status keep_listing(const char *bytes, size_t size, int64_t offset, void *user) {
    wf_buffer *text = user;
    if (offset > LARGEST_LISTING)
        return wf_fail(WEFT_ERROR_FORMAT, "the list of its files has no end");
    text->length = (size_t)offset;
    return wf_buffer_append(text, bytes, size);
}

static weft_status read_listing(repository *r, const char *revision, const json_t *listing) {
    const char *commit = json_string_value(json_object_get(listing, "sha"));
    json_t *files = json_object_get(listing, "siblings");
    if (!wf_hub_is_commit(commit) || !json_is_array(files) ||
        (wf_hub_is_commit(revision) && strcmp(commit, revision) != 0))
        return wf_fail(WEFT_ERROR_FORMAT, "the server's answer does not describe that revision; "
                                          "check HF_ENDPOINT and any proxy");
    memcpy(r->cache.commit, commit, sizeof r->cache.commit);
    return remember(r, commit, json_incref(files));
}

/* Learns the commit that `revision` stands for, and its files. */
static weft_status list(repository *r, const char *revision, int attempts) {
    wf_buffer route = {0}, text = {0};
    json_t *listing = NULL;
    wf_hub_reply reply;
    weft_status status;
    WF_CHECK(wf_buffer_format(&route, "/api/models/%s/revision/", r->id));
    WF_CHECK(wf_http_escape(&route, revision));
    WF_CHECK(wf_buffer_append(&text, "", 0));
    WF_CHECK(ask(&reply, r, &(wf_hub_request){route.data, keep_listing, &text, 0, attempts}));
    WF_CHECK(wf_json_parse(&listing, text.data, text.length, "the server's answer"));
    status = read_listing(r, revision, listing);
done:
    json_decref(listing);
    wf_buffer_release(&text);
    wf_buffer_release(&route);
    return status;
}

/* Lists a revision of which the cache has something, or else makes do with that. */
static weft_status list_or_settle(repository *r, const char *revision) {
    if (!is_offline()) {
        weft_status status = list(r, revision, 1);
        if (status == WEFT_OK || status == WEFT_ERROR_SETTINGS || status == WEFT_ERROR_MEMORY)
            return status;
        wf_log_warning("using the cached copy of %s, at commit %.7s: %s", r->id, r->cache.commit,
                       weft_last_error());
    }
    json_t *files;
    WF_TRY(recall(&files, r, r->cache.commit));
    return files ? WEFT_OK : remember(r, r->cache.commit, json_false());
}

static weft_status resolve(repository *r) {
    json_t *known;
    WF_TRY(recall(&known, r, r->revision));
    const char *commit = wf_hub_is_commit(r->revision) ? r->revision : json_string_value(known);
    if (commit) {
        memcpy(r->cache.commit, commit, sizeof r->cache.commit);
        return WEFT_OK;
    }
    WF_TRY(wf_hub_cache_read_ref(&r->cache, r->revision));
    WF_TRY(r->cache.commit[0] ? list_or_settle(r, r->revision) : list(r, r->revision, ATTEMPTS));
    return remember(r, r->revision, json_string(r->cache.commit));
}

/* ---- Files ---- */

static const char *file_name(const json_t *files, size_t index) {
    const char *name =
        json_string_value(json_object_get(json_array_get(files, index), "rfilename"));
    return name ? name : "";
}

static bool is_listed(const json_t *files, const char *name) {
    for (size_t i = 0; i < json_array_size(files); i++)
        if (strcmp(file_name(files, i), name) == 0)
            return true;
    return false;
}

static weft_status require(repository *r, const char *name) {
    wf_hub_presence presence;
    WF_TRY(wf_hub_cache_look(&presence, &r->cache, name));
    if (presence == WF_HUB_PRESENT)
        return WEFT_OK;
    wf_buffer route = {0};
    wf_hub_reply described;
    weft_status status;
    WF_CHECK(wf_buffer_format(&route, "/%s/resolve/%s/", r->id, r->cache.commit));
    WF_CHECK(wf_http_escape(&route, name));
    WF_CHECK(ask(&described, r, &(wf_hub_request){route.data, .attempts = ATTEMPTS}));
    status = wf_hub_cache_download(&r->cache, r->client, route.data, name, &described);
done:
    wf_buffer_release(&route);
    return status == WEFT_OK ? WEFT_OK : wf_fail_within(status, "%s", name);
}

static weft_status fetch_if_listed(repository *r, const char *name) {
    wf_hub_presence presence;
    WF_TRY(wf_hub_cache_look(&presence, &r->cache, name));
    if (presence != WF_HUB_UNKNOWN)
        return WEFT_OK;
    json_t *files;
    WF_TRY(recall(&files, r, r->cache.commit));
    if (!files) {
        WF_TRY(list_or_settle(r, r->cache.commit));
        WF_TRY(recall(&files, r, r->cache.commit));
    }
    if (is_listed(files, name))
        return require(r, name);
    if (json_is_array(files))
        wf_hub_cache_mark_absent(&r->cache, name);
    return WEFT_OK;
}

static weft_status require_listing(json_t **out, repository *r) {
    WF_TRY(recall(out, r, r->cache.commit));
    if (json_is_array(*out))
        return WEFT_OK;
    WF_TRY(list(r, r->cache.commit, ATTEMPTS));
    return recall(out, r, r->cache.commit);
}

/* Fetches `other`, unless that is NULL, if there is one; failing that, `name` must be there. */
static weft_status require_either(repository *r, const char *name, const char *other) {
    if (!other)
        return require(r, name);
    wf_hub_presence presence;
    json_t *files;
    WF_TRY(wf_hub_cache_look(&presence, &r->cache, other));
    if (presence == WF_HUB_PRESENT)
        return WEFT_OK;
    WF_TRY(wf_hub_cache_look(&presence, &r->cache, name));
    if (presence != WF_HUB_PRESENT)
        WF_TRY(require_listing(&files, r));
    WF_TRY(fetch_if_listed(r, other));
    WF_TRY(wf_hub_cache_look(&presence, &r->cache, other));
    return presence == WF_HUB_PRESENT ? WEFT_OK : require(r, name);
}

static weft_status require_shards(repository *r, json_t *weight_map) {
    const char *tensor;
    json_t *value;
    json_object_foreach(weight_map, tensor, value) {
        const char *shard = json_string_value(value);
        if (!shard || !wf_path_is_plain_name(shard))
            return wf_fail(WEFT_ERROR_FORMAT,
                           WF_WEIGHTS_INDEX " must give tensor %s the name of a file in its own "
                                            "folder",
                           tensor);
        WF_TRY(require(r, shard));
    }
    return WEFT_OK;
}

static weft_status require_indexed(repository *r) {
    WF_TRY(require(r, WF_WEIGHTS_INDEX));
    char *snapshot, *path = NULL;
    json_t *index = NULL;
    weft_status status;
    WF_CHECK(wf_hub_cache_snapshot(&snapshot, &r->cache));
    WF_CHECK(wf_path_join(&path, snapshot, WF_WEIGHTS_INDEX));
    WF_CHECK(wf_json_load(&index, path));
    status = require_shards(r, json_object_get(index, "weight_map"));
done:
    json_decref(index);
    wf_free(path);
    wf_free(snapshot);
    return status;
}

static weft_status explain_absence(const repository *r, const json_t *files) {
    for (size_t i = 0; i < json_array_size(files); i++)
        if (wf_is_pickled_weights(file_name(files, i)))
            return wf_refuse_pickled_weights(r->id, file_name(files, i));
    return wf_fail(WEFT_ERROR_NOT_FOUND,
                   "the model has no weights that Weft reads: it needs " WF_WEIGHTS_FILE
                   ", or shards with " WF_WEIGHTS_INDEX);
}

static weft_status require_weights(repository *r) {
    wf_hub_presence single, indexed;
    WF_TRY(wf_hub_cache_look(&single, &r->cache, WF_WEIGHTS_FILE));
    WF_TRY(wf_hub_cache_look(&indexed, &r->cache, WF_WEIGHTS_INDEX));
    if (single == WF_HUB_PRESENT)
        return WEFT_OK;
    if (indexed == WF_HUB_PRESENT)
        return require_indexed(r);
    json_t *files;
    weft_status status = require_listing(&files, r);
    if (status != WEFT_OK)
        return wf_fail_within(status, "its weights");
    if (is_listed(files, WF_WEIGHTS_FILE))
        return require(r, WF_WEIGHTS_FILE);
    return is_listed(files, WF_WEIGHTS_INDEX) ? require_indexed(r) : explain_absence(r, files);
}

/* ---- The way in ---- */

/* Always call `leave` after it. */
static weft_status enter(repository *out, const char *path, const char *revision) {
    pthread_mutex_lock(&lock);
    size_t length = strcspn(path, "@");
    *out = (repository){.revision = revision       ? revision
                                    : path[length] ? path + length + 1
                                                   : "main"};
    if (!is_revision(out->revision))
        return wf_fail(WEFT_ERROR_SETTINGS, "\"%s\" cannot be a branch, a tag or a commit",
                       out->revision);
    WF_TRY(wf_text_format(&out->id, "%.*s", (int)length, path));
    WF_TRY(wf_hub_cache_find(&out->cache, out->id));
    return resolve(out);
}

/* Until a path has been found on the hub, it may as well be a mistyped local one. */
static weft_status leave(repository *r, const char *path, bool was_found, weft_status status) {
    wf_hub_client_close(r->client);
    wf_hub_cache_release(&r->cache);
    wf_free(r->id);
    pthread_mutex_unlock(&lock);
    if (status != WEFT_OK)
        wf_error_prefix(
            was_found ? "getting %s from the Hugging Face hub"
                      : "there is no folder %s, and it cannot be had from the Hugging Face hub",
            path);
    return status;
}

static weft_status locate(char **out, const char *path, const char *revision, const char *name,
                          const char *other) {
    if (!wf_hub_is_id(path))
        return wf_text_copy(out, path);
    *out = NULL;
    repository r;
    weft_status status;
    WF_CHECK(enter(&r, path, revision));
    WF_CHECK(require_either(&r, name, other));
    /* Only now, so that a ref never names a snapshot that is not there. */
    if (!wf_hub_is_commit(r.revision) && wf_hub_cache_write_ref(&r.cache, r.revision) != WEFT_OK)
        wf_log_warning("%s will not be found offline: %s", r.id, weft_last_error());
    status = wf_hub_cache_snapshot(out, &r.cache);
done:
    return leave(&r, path, false, status);
}

weft_status wf_hub_locate(char **out, const char *path, const char *revision, const char *name) {
    return locate(out, path, revision, name, NULL);
}

weft_status wf_hub_locate_model(char **out, const char *path, const char *revision) {
    return locate(out, path, revision, "config.json", "adapter_config.json");
}

weft_status wf_hub_fetch(const char *path, const char *revision, const char *const *names,
                         size_t count) {
    if (!wf_hub_is_id(path))
        return WEFT_OK;
    repository r;
    weft_status status = enter(&r, path, revision);
    for (size_t i = 0; status == WEFT_OK && i < count; i++)
        status = fetch_if_listed(&r, names[i]);
    return leave(&r, path, true, status);
}

weft_status wf_hub_fetch_weights(const char *path, const char *revision) {
    if (!wf_hub_is_id(path))
        return WEFT_OK;
    repository r;
    weft_status status = enter(&r, path, revision);
    return leave(&r, path, true, status == WEFT_OK ? require_weights(&r) : status);
}
