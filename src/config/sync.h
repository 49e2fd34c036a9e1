/* The settings of weight sync that have a syntax of their own. */
#ifndef WF_CONFIG_SYNC_H
#define WF_CONFIG_SYNC_H

#include "config/settings.h"
#include "io/dtype.h"

/* For sync.sglang and sync.vllm, whose servers have no business seeing WEFT_TOKEN. */
#define WF_RELOAD_TOKEN_VARIABLE "WEFT_RELOAD_TOKEN"

typedef struct wf_listen_address {
    char host[256]; /* empty for loopback */
    int port;
} wf_listen_address;

/* "PORT", "HOST:PORT" or "[IPV6]:PORT". */
weft_status wf_sync_parse_listen(wf_listen_address *out, const char *text);

/* Refuses a malformed address, and one that must not be written down. */
weft_status wf_sync_settings_check(const wf_sync_settings *settings);

/* What sync.dtype comes to, once model.precision is resolved. */
wf_dtype wf_staged_dtype(const weft_settings *settings);

#endif
