/* An interpreter for the Jinja of chat templates, set up as transformers sets it up: sandboxed,
 * with trim_blocks, lstrip_blocks, loop controls and generation tags. */
#ifndef WF_TEXT_TEMPLATE_TEMPLATE_H
#define WF_TEXT_TEMPLATE_TEMPLATE_H

#include "text/table.h"
#include "text/tokenizer.h"

#include <jansson.h>

/* For one template, or one rendering. */
enum {
    WF_TEMPLATE_MOST_DEPTH = 400,      /* of blocks, expressions, calls and values together */
    WF_TEMPLATE_MOST_STEPS = 20000000, /* expressions and turns of loops; large values cost more */
    WF_TEMPLATE_LONGEST_RANGE = 100000,
    WF_TEMPLATE_LARGEST_OUTPUT = 64 << 20,
    WF_TEMPLATE_MOST_MEMORY = 512 << 20
};

/* Never changes once open, so any number of threads may share one. */
typedef struct wf_template wf_template;

/* As with rendering, a failure's message starts with `name` and the line. */
weft_status wf_template_open(wf_template **out, wf_bytes source, const char *name);
void wf_template_close(wf_template *template);

/* Zeroed, it is empty. */
typedef struct wf_rendering {
    wf_buffer text;
    wf_spans tagged; /* what each {% generation %} block wrote */
    wf_spans turns;  /* what each turn of a loop wrote for an item whose role is "assistant" */
} wf_rendering;

/* Replaces the contents of `out`. `variables` is an object. */
weft_status wf_template_render(wf_rendering *out, const wf_template *template,
                               const json_t *variables);
void wf_rendering_release(wf_rendering *rendering);

#endif
