/* The OpenAI-style server behind `weft serve`; docs/serving.md is the manual. */
#ifndef WEFT_SERVER_H
#define WEFT_SERVER_H

#include <weft/settings.h>

typedef struct weft_server weft_server;

/* Listens, loads model.path if that is set, and returns. It then serves, and follows sync.source,
 * on threads of its own. Neither run.dir nor the settings of training have any effect, so a
 * run's config.yaml will do. A bearer token comes from the environment variable WEFT_TOKEN. */
WEFT_API weft_status weft_server_open(weft_server **out, const weft_settings *settings);

/* Answers the requests under way with code 503, and stops. */
WEFT_API void weft_server_close(weft_server *server);

/* "http://127.0.0.1:8000", with the port that it got. It is the server's own. */
WEFT_API const char *weft_server_url(const weft_server *server);

/* Waits for `seconds`, or until the server has a failure that it cannot get over, and returns that:
 * such as that the first weights to come do not fit in memory. Thread safe. */
WEFT_API weft_status weft_server_wait(weft_server *server, double seconds);

#endif
