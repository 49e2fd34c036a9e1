/* The table of settings, and the values of its rows. */
#ifndef WF_CONFIG_TABLE_H
#define WF_CONFIG_TABLE_H

#include "base/text.h"
#include "config/settings.h"

typedef enum wf_setting_type {
    WF_SETTING_INTEGER, /* int64_t */
    WF_SETTING_NUMBER,  /* double */
    WF_SETTING_BOOLEAN, /* bool */
    WF_SETTING_CHOICE,  /* int: an index into `choices` */
    WF_SETTING_SET,     /* unsigned: a bit for each of `choices` */
    WF_SETTING_PATH,    /* char *, never empty */
    WF_SETTING_PATHS,   /* char *: a path or a list, as config/paths.h stores it */
    WF_SETTING_WORDS,   /* char *: a list of texts, as config/words.h stores it */
    WF_SETTING_NAME,    /* char *, never empty */
    WF_SETTING_TEXT     /* char *, taken exactly as written */
} wf_setting_type;

/* Bounds on an integer or a number. */
typedef struct wf_range {
    double least;
    double most;
    bool least_excluded;
    bool most_excluded;
    bool or_zero;
} wf_range;

typedef struct wf_setting {
    const char *key;
    size_t offset; /* of its field in weft_settings */
    wf_setting_type type;
    const char *values; /* the type and bounds in words */
    bool takes_list;    /* a name that YAML may give as a list */
    wf_range range;
    const char *const *choices; /* NULL ends this list and the next */
    const char *initial; /* the default, or NULL for a field that starts as WF_AUTO or NULL */
    const char *derived; /* then, how it is worked out */
    const char *decides; /* keys that decide the same thing exclude one another */
    unsigned commands;
    weft_resume_rule resume;
    const char *help;
} wf_setting;

/* The keys of a section are next to one another. */
extern const wf_setting wf_setting_table[];
extern const size_t wf_setting_table_size;

/* The failure suggests the nearest key. */
weft_status wf_setting_find(const wf_setting **out, const char *key);

/* Whether `name` is what comes before a dot in some key. */
bool wf_setting_is_section(const char *name);

bool wf_setting_holds_text(const wf_setting *setting);

/* Whether the field is other than WF_AUTO or NULL. */
bool wf_setting_has_value(const wf_setting *setting, const weft_settings *settings);

/* Whether the field has a value other than its default. */
weft_status wf_setting_is_changed(bool *out, const wf_setting *setting,
                                  const weft_settings *settings);

/* Another key that decides the same thing and is not at its default, or NULL. */
const wf_setting *wf_setting_rival(const wf_setting *setting, const weft_settings *settings);

/* NULL restores the default. On failure the field is as it was. */
weft_status wf_setting_parse(const wf_setting *setting, weft_settings *settings, const char *text);

/* A decimal number within the setting's range, whatever the locale. */
weft_status wf_setting_parse_number(double *out, const wf_setting *setting, const char *text);

/* Copies a path or NULL. No shell expands the ~ in a YAML file, or after a dotted key. */
weft_status wf_setting_expand_home(char **out, const char *path);

/* If the field holds paths, makes them absolute. Relative ones start at `base`, or for NULL at the
 * working folder. Names on the hub and URLs stay as they are. */
weft_status wf_setting_anchor(const wf_setting *setting, weft_settings *settings, const char *base);

/* Text that parses to exactly the field's value, for the caller to wf_free; NULL if it has none. */
weft_status wf_setting_format(char **out, const wf_setting *setting, const weft_settings *settings);

#endif
