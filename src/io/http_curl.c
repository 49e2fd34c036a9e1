#include "io/http_curl.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CONNECT_SECONDS = 10
};

bool wf_origin_find(wf_origin *out, const char *address) {
    CURLU *url = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool found = url && curl_url_set(url, CURLUPART_URL, address, 0) == CURLUE_OK &&
                 curl_url_get(url, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
                 curl_url_get(url, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
                 curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                 (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) &&
                 snprintf(out->text, sizeof out->text, "%s://%s:%s", scheme, host, port) <
                     (int)sizeof out->text;
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(url);
    return found;
}

static bool trust_from(CURL *curl, CURLoption option, const char *variable) {
    const char *path = getenv(variable);
    return !path || !path[0] || !curl_easy_setopt(curl, option, path);
}

CURL *wf_curl_open(char reason[CURL_ERROR_SIZE]) {
    char agent[64];
    snprintf(agent, sizeof agent, "weft/%s", weft_version());
    CURL *curl = curl_easy_init();
    /* Of the three bundles, the last that is set counts. */
    if (curl && !curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L) &&
        !curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason) &&
        !curl_easy_setopt(curl, CURLOPT_USERAGENT, agent) &&
        !curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS) &&
        !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L) &&
        trust_from(curl, CURLOPT_CAINFO, "CURL_CA_BUNDLE") &&
        trust_from(curl, CURLOPT_CAINFO, "REQUESTS_CA_BUNDLE") &&
        trust_from(curl, CURLOPT_CAINFO, "SSL_CERT_FILE") &&
        trust_from(curl, CURLOPT_CAPATH, "SSL_CERT_DIR"))
        return curl;
    curl_easy_cleanup(curl);
    return NULL;
}

bool wf_curl_is_distrust(CURLcode result) {
    return result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
}

weft_status wf_curl_fail(CURLcode result, const char *reason, const wf_origin *origin) {
    return wf_fail(WEFT_ERROR_IO, "cannot reach %s (%s)%s", origin->text,
                   reason[0] ? reason : curl_easy_strerror(result),
                   wf_curl_is_distrust(result) ? "; SSL_CERT_FILE names the certificates to trust"
                                               : "");
}

weft_status wf_curl_add_header(struct curl_slist **headers, const char *header) {
    struct curl_slist *longer = curl_slist_append(*headers, header);
    if (!longer)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    *headers = longer;
    return WEFT_OK;
}

bool wf_curl_is_token(const char *token) {
    for (const char *at = token; *at; at++)
        if (*at <= ' ' || *at > '~')
            return false;
    return true;
}

weft_status wf_curl_add_token(struct curl_slist **headers, const char *token) {
    char *header;
    WF_TRY(wf_text_format(&header, "Authorization: Bearer %s", token));
    weft_status status = wf_curl_add_header(headers, header);
    wf_free(header);
    return status;
}
