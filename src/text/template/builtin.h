/* Filters, tests, methods and global functions. Each is a row of a table that ends with a row of
 * zeros. */
#ifndef WF_TEXT_TEMPLATE_BUILTIN_H
#define WF_TEXT_TEMPLATE_BUILTIN_H

#include "text/template/value.h"

enum {
    WF_MOST_PARAMETERS = 4
};

typedef struct wf_arguments {
    wf_values positional;
    wf_map keywords;
} wf_arguments;

typedef struct wf_call {
    wf_work *work;
    wf_value self;                   /* what is filtered or tested, or whose method this is */
    wf_value at[WF_MOST_PARAMETERS]; /* the row's parameters, WF_ABSENT where not given */
    const wf_arguments *arguments;   /* as they were given */
    int variant;
} wf_call;

typedef struct wf_builtin {
    const char *name;
    wf_value (*run)(const wf_call *call);
    const char *parameters[WF_MOST_PARAMETERS]; /* "*" alone takes any arguments, unbound */
    int variant;                                /* tells apart rows that share a function */
} wf_builtin;

extern const wf_builtin wf_filters[], wf_list_filters[], wf_tests[], wf_functions[];
extern const wf_builtin wf_string_methods[];

/* NULL when there is none. */
const wf_builtin *wf_builtin_find(const wf_builtin *table, wf_bytes name);
const wf_builtin *wf_method_find(wf_kind kind, wf_bytes name);

wf_value wf_builtin_call(wf_work *work, const wf_builtin *row, wf_value self,
                         const wf_arguments *arguments);

/* These refuse a name that they lack. */
wf_value wf_filter_apply(wf_work *work, wf_bytes name, wf_value self,
                         const wf_arguments *arguments);
bool wf_test_apply(wf_work *work, wf_bytes name, wf_value self, const wf_arguments *arguments);

/* A dict's (key, value) tuples. */
wf_value wf_entries_list(wf_work *work, wf_kind kind, const wf_map_entry *entries, size_t count);

wf_value wf_string_lower(wf_work *work, wf_bytes text);
wf_value wf_format_percent(wf_work *work, wf_bytes format, wf_values values);
wf_value wf_format_braces(const wf_call *call);

#endif
