/* What Weft's users of libcurl have in common. */
#ifndef WF_IO_HTTP_CURL_H
#define WF_IO_HTTP_CURL_H

#include "base/error.h"

#include <curl/curl.h>

/* "scheme://host:port": who is at an address, and all of it that a message may show. */
typedef struct wf_origin {
    char text[320];
} wf_origin;

/* False unless it is an http or https address. */
bool wf_origin_find(wf_origin *out, const char *address);

/* A handle that raises no signals, gives up on a connection after ten seconds, and trusts the
 * certificates that the environment names. It explains failures in `reason`. NULL on failure. */
CURL *wf_curl_open(char reason[CURL_ERROR_SIZE]);

/* The failure of a transfer that ended with `result`. */
weft_status wf_curl_fail(CURLcode result, const char *reason, const wf_origin *origin);
bool wf_curl_is_distrust(CURLcode result);

/* On failure the list is as it was. */
weft_status wf_curl_add_header(struct curl_slist **headers, const char *header);

/* Whether a header can carry the token, and adding the one that does. */
bool wf_curl_is_token(const char *token);
weft_status wf_curl_add_token(struct curl_slist **headers, const char *token);

#endif
