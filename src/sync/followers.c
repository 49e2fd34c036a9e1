#include "sync/followers.h"

#include "base/memory.h"
#include "base/system.h"

#include <stdio.h>
#include <string.h>

enum {
    MOST_FOLLOWERS = 4096,
    REMEMBERED_SECONDS = 120,
    ALIVE_SECONDS = 10 /* a receiver is silent while it verifies */
};

void wf_shared_delta_free(wf_shared_delta *delta) {
    if (!delta || --delta->holders > 0)
        return;
    wf_buffer_release(&delta->bytes);
    wf_free(delta);
}

static void forget(wf_follower **link) {
    wf_follower *f = *link;
    *link = f->next;
    weft_weights_free(f->has);
    weft_weights_free(f->wants);
    wf_shared_delta_free(f->delta);
    wf_free(f);
}

static bool was_seen_within(const wf_follower *f, double seconds) {
    return f->requests > 0 || wf_system_seconds() - f->seen < seconds;
}

weft_status wf_followers_greet(wf_follower **out, wf_followers *followers, const char *name) {
    *out = NULL;
    if (strlen(name) >= WEFT_DIGEST_SIZE)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the follower's name is too long");
    int count = 0;
    for (wf_follower **link = &followers->first; *link;) {
        if (strcmp((*link)->name, name) == 0) {
            *out = *link;
        } else if (!was_seen_within(*link, REMEMBERED_SECONDS)) {
            forget(link);
            continue;
        }
        link = &(*link)->next;
        count++;
    }
    if (!*out) {
        if (count >= MOST_FOLLOWERS)
            return wf_fail(WEFT_ERROR_BUSY, "there are %d followers already", count);
        WF_TRY(WF_NEW(*out, 1));
        snprintf((*out)->name, sizeof(*out)->name, "%s", name);
        (*out)->next = followers->first;
        followers->first = *out;
    }
    (*out)->requests++;
    (*out)->is_cut_off = false;
    return WEFT_OK;
}

void wf_followers_part(wf_followers *followers, wf_follower *follower) {
    follower->seen = wf_system_seconds();
    if (--follower->requests > 0 || !follower->has_left)
        return;
    wf_follower **link = &followers->first;
    while (*link != follower)
        link = &(*link)->next;
    forget(link);
}

static weft_weights *find(const wf_followers *followers, const char *text, bool is_id) {
    for (const wf_follower *f = followers->first; f; f = f->next) {
        weft_weights *held[] = {f->wants, f->has};
        for (size_t i = 0; i < WF_COUNT(held); i++)
            if (held[i] && strcmp(is_id ? held[i]->read->id : held[i]->read->digest, text) == 0)
                return held[i];
    }
    return NULL;
}

weft_weights *wf_followers_find_id(const wf_followers *followers, const char *id) {
    return find(followers, id, true);
}

weft_weights *wf_followers_find_digest(const wf_followers *followers, const char *digest) {
    return find(followers, digest, false);
}

wf_shared_delta *wf_followers_find_delta(const wf_followers *followers, const char *target,
                                         const char *base) {
    for (const wf_follower *f = followers->first; f; f = f->next)
        if (f->delta && strcmp(f->delta->target, target) == 0 && strcmp(f->delta->base, base) == 0)
            return f->delta;
    return NULL;
}

bool wf_followers_lag(const wf_followers *followers, const weft_weights *latest) {
    for (const wf_follower *f = followers->first; f; f = f->next)
        if (f->name[0] && !f->is_cut_off && !f->has_left && was_seen_within(f, ALIVE_SECONDS) &&
            !(f->has && strcmp(f->has->read->id, latest->read->id) == 0))
            return true;
    return false;
}

void wf_followers_release(wf_followers *followers) {
    while (followers->first)
        forget(&followers->first);
}
