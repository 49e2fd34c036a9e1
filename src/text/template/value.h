/* Python's values, as far as templates see them, and the work that holds them.
 *
 * A failure sticks to the work: later calls do little and give undefined values, so callers need
 * check only before they loop or follow a pointer. */
#ifndef WF_TEXT_TEMPLATE_VALUE_H
#define WF_TEXT_TEMPLATE_VALUE_H

#include "text/template/template.h"

/* One parse or one rendering. All that it allocates lasts until it is released. */
typedef struct wf_work {
    const char *name;
    int line;
    wf_failure failure;
    struct wf_work_block *blocks;
    size_t allocated;
    int64_t steps;
    int depth;
    wf_buffer text; /* the output, and after it any strings that are being built */
} wf_work;

typedef enum wf_kind {
    WF_ABSENT, /* an argument that was not given */
    WF_UNDEFINED,
    WF_NONE,
    WF_BOOLEAN,
    WF_INTEGER,
    WF_REAL,
    WF_STRING,
    WF_LIST,
    WF_TUPLE,
    WF_GENERATOR, /* what filters such as `map` give: true even when empty, and with no length */
    WF_DICT,
    WF_NAMESPACE,
    WF_LOOP,
    WF_MACRO,
    WF_BUILTIN
} wf_kind;

typedef struct wf_value wf_value;

typedef struct wf_values {
    wf_value *items;
    size_t count;
} wf_values;

/* A dict, a namespace or a scope, in the order of insertion. */
typedef struct wf_map {
    struct wf_map_entry *entries;
    size_t count, capacity;
    const struct wf_map *outer; /* of a scope */
} wf_map;

typedef struct wf_loop_state {
    wf_values all;
    size_t index;
} wf_loop_state;

struct wf_value {
    wf_kind kind;
    bool is_markup; /* a string from `safe`, which escapes whatever is added to it */
    union {
        int64_t integer; /* or a boolean */
        double real;
        wf_bytes text; /* valid UTF-8; for an undefined value, the name that was looked for */
        wf_values list;
        wf_map *map;
        const wf_loop_state *loop;
        struct {
            const struct wf_syntax *definition;
            const wf_map *scope;
        } macro;
        struct {
            const struct wf_builtin *row;
            const wf_value *self; /* of a method */
        } builtin;
    };
};

typedef struct wf_map_entry {
    wf_value key, value;
} wf_map_entry;

/* work.c */

static inline bool wf_work_ok(const wf_work *work) {
    return work->failure.status == WEFT_OK;
}

/* Both give an undefined value. `unsupported` is for valid Jinja that this interpreter lacks. */
wf_value wf_work_fail(wf_work *work, const char *format, ...) WF_PRINTF(2, 3);
wf_value wf_work_unsupported(wf_work *work, const char *what, wf_bytes name);

/* These say whether the work may go on. Leave only what was entered. */
bool wf_work_check(wf_work *work, weft_status status);
bool wf_work_spend(wf_work *work, size_t steps);
bool wf_work_enter(wf_work *work);
static inline void wf_work_leave(wf_work *work) {
    work->depth--;
}

/* Zeroed; NULL on failure. */
void *wf_work_alloc(wf_work *work, size_t count, size_t size);
void wf_work_release(wf_work *work);

/* To build a string, note `text.length`, write, and take what was written from there. */
void wf_work_write(wf_work *work, wf_bytes bytes);
void wf_work_put(wf_work *work, const char *text);
void wf_work_put_character(wf_work *work, int32_t code);
wf_value wf_work_take(wf_work *work, size_t start);

/* value.c */

#define WF_BYTES(bytes)                                                                            \
    (int)((bytes).length < 200 ? (bytes).length : 200), (bytes).data /* %.*s                       \
                                                                      */

wf_bytes wf_bytes_of(const char *text);
bool wf_bytes_are(wf_bytes bytes, const char *text);
bool wf_bytes_start_with(wf_bytes bytes, wf_bytes prefix);
wf_bytes wf_bytes_part(wf_bytes bytes, size_t start, size_t end);

/* The first match at or after `from`, or SIZE_MAX. */
size_t wf_bytes_find(wf_bytes bytes, wf_bytes part, size_t from);

wf_value wf_undefined(wf_bytes name);
wf_value wf_boolean(bool truth);
wf_value wf_integer(int64_t integer);
wf_value wf_real(double real);
wf_value wf_string(wf_bytes text);

/* With room for `capacity` items and none yet. Adding does nothing once the work has failed. */
wf_value wf_list_new(wf_work *work, wf_kind kind, size_t capacity);
void wf_list_add(wf_work *work, wf_value *list, wf_value item);

wf_value wf_map_new(wf_work *work, wf_kind kind);
const wf_value *wf_map_find(wf_work *work, const wf_map *map, wf_value key);
void wf_map_set(wf_work *work, wf_map *map, wf_value key, wf_value value);

/* Borrows the strings of `json`. */
wf_value wf_value_from_json(wf_work *work, const json_t *json);

const char *wf_value_type(wf_value value);
bool wf_value_is_whole(wf_value value); /* an integer or a boolean */
bool wf_value_is_number(wf_value value);
bool wf_value_is_list(wf_value value);     /* a list, a tuple or a generator */
bool wf_value_is_given(wf_value argument); /* and not none */
bool wf_value_is_true(wf_value value);
double wf_value_real(wf_value number);
size_t wf_character_count(wf_bytes text);

/* Fails because `what` cannot be done with the value, or because that is undefined. */
wf_value wf_value_refuse(wf_work *work, const char *what, wf_value value);

/* These fail for a value of another type. */
wf_bytes wf_value_text(wf_work *work, wf_value value);
int64_t wf_value_integer(wf_work *work, wf_value value);
wf_values wf_value_items(wf_work *work, wf_value value); /* what a loop over it would see */

/* operators.c */

bool wf_value_equal(wf_work *work, wf_value a, wf_value b);
bool wf_value_less(wf_work *work, wf_value a, wf_value b);

/* `symbol` is a binary operator other than `and` and `or`, as a template writes it. */
wf_value wf_value_operate(wf_work *work, const char *symbol, wf_value a, wf_value b);

/* access.c */

wf_value wf_value_attribute(wf_work *work, wf_value object, wf_bytes name);
wf_value wf_value_item(wf_work *work, wf_value object, wf_value key);
wf_value wf_value_slice(wf_work *work, wf_value object, const wf_value bounds[3]);

/* print.c */

void wf_value_write(wf_work *work, wf_value value); /* as str() does */
void wf_value_write_repr(wf_work *work, wf_value value);
wf_value wf_value_to_string(wf_work *work, wf_value value);
wf_value wf_value_escape(wf_work *work, wf_value value); /* for HTML, unless it is markup */

typedef struct wf_json_style {
    bool ascii, sorted, indented;
    wf_bytes indent, comma, colon;
} wf_json_style;

void wf_value_write_json(wf_work *work, wf_value value, const wf_json_style *style);

/* Reads the whole of `text` as a decimal number, in any locale. */
bool wf_read_real(double *out, wf_bytes text);

/* methods.c */

enum wf_sides {
    WF_LEFT = 1,
    WF_RIGHT = 2
};

/* Without the white space, as Python has it, at those sides. */
wf_bytes wf_bytes_strip(wf_bytes text, int sides);

/* filters_list.c */

/* A stable sort of `entries` by their keys. */
void wf_sort_entries(wf_work *work, wf_map_entry *entries, size_t count, bool reverse);

#endif
