#include "config/sync.h"

#include "config/words.h"
#include "io/http_client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

weft_status wf_sync_parse_listen(wf_listen_address *out, const char *text) {
    const char *colon = strrchr(text, ':'), *port = colon ? colon + 1 : text, *host = text;
    size_t length = colon ? (size_t)(colon - text) : 0, digits = strspn(port, "0123456789");
    if (length > 2 && host[0] == '[' && host[length - 1] == ']') {
        host++;
        length -= 2;
    }
    long number = strtol(port, NULL, 10);
    if (digits == 0 || port[digits] || number > UINT16_MAX || length >= sizeof out->host ||
        strchr(text, '/'))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "sync.listen must be a port, or a host and a port as in 0.0.0.0:8100");
    snprintf(out->host, sizeof out->host, "%.*s", (int)length, host);
    out->port = (int)number;
    return WEFT_OK;
}

static weft_status check_address(const char *key, const char *address) {
    weft_status status = wf_http_check_address(address);
    return status == WEFT_OK ? WEFT_OK : wf_fail_within(status, "%s", key);
}

static weft_status check_addresses(const char *key, const char *list) {
    wf_names addresses = {0};
    weft_status status = list ? wf_words_parse(&addresses, list) : WEFT_OK;
    for (size_t i = 0; status == WEFT_OK && i < addresses.count; i++)
        status = check_address(key, addresses.items[i]);
    wf_names_release(&addresses);
    return status;
}

weft_status wf_sync_settings_check(const wf_sync_settings *s) {
    if (s->listen)
        WF_TRY(wf_sync_parse_listen(&(wf_listen_address){0}, s->listen));
    if (s->source && strstr(s->source, "://"))
        WF_TRY(check_address("sync.source", s->source));
    WF_TRY(check_addresses("sync.sglang", s->sglang));
    return check_addresses("sync.vllm", s->vllm);
}

wf_dtype wf_staged_dtype(const weft_settings *settings) {
    bool is_narrow = settings->sync.dtype == WF_SYNC_DTYPE_AUTO
                         ? settings->model.precision == WF_PRECISION_BF16
                         : settings->sync.dtype == WF_SYNC_DTYPE_BF16;
    return is_narrow ? WF_DTYPE_BF16 : WF_DTYPE_F32;
}
