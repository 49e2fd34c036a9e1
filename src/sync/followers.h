/* What a publisher keeps for each of its receivers: the version that it has, as the base of its
 * next delta, and what it is fetching. Both outlive their files, for as long as it keeps asking. */
#ifndef WF_SYNC_FOLLOWERS_H
#define WF_SYNC_FOLLOWERS_H

#include "sync/weights.h"

/* Made once, by whichever of the receivers that need it comes first. */
typedef struct wf_shared_delta {
    atomic_int holders;
    char target[WEFT_DIGEST_SIZE], base[WEFT_DIGEST_SIZE]; /* digests */
    bool is_made;
    wf_buffer bytes; /* empty if there is none worth sending */
} wf_shared_delta;

void wf_shared_delta_free(wf_shared_delta *delta);

typedef struct wf_follower {
    char name[WEFT_DIGEST_SIZE];
    int requests;    /* under way; until they end it is not forgotten */
    double seen;     /* when the last one began or ended */
    bool is_cut_off; /* while it waited, so it may be dead, and is not waited for */
    bool has_left;   /* for good */
    weft_weights *has, *wants;
    wf_shared_delta *delta;
    struct wf_follower *next;
} wf_follower;

/* Zeroed, there are none. The caller keeps threads apart. */
typedef struct wf_followers {
    wf_follower *first;
} wf_followers;

/* Counts a request of the one with this name, who may be new. */
weft_status wf_followers_greet(wf_follower **out, wf_followers *followers, const char *name);

/* Ends that request, after which the follower may be gone. */
void wf_followers_part(wf_followers *followers, wf_follower *follower);

/* Each borrows from a follower, or gives NULL. */
weft_weights *wf_followers_find_id(const wf_followers *followers, const char *id);
weft_weights *wf_followers_find_digest(const wf_followers *followers, const char *digest);
wf_shared_delta *wf_followers_find_delta(const wf_followers *followers, const char *target,
                                         const char *base);

/* Whether any that seems alive has yet to get this version. */
bool wf_followers_lag(const wf_followers *followers, const weft_weights *latest);

void wf_followers_release(wf_followers *followers);

#endif
