/* Named measurements that add up correctly over micro-batches. */
#ifndef WEFT_METRICS_H
#define WEFT_METRICS_H

#include <weft/common.h>

/* A set of metrics, in the order in which they were first added. */
typedef struct weft_metrics weft_metrics;

typedef enum weft_reduction {
    WEFT_REDUCE_MEAN = 0, /* the sum of the sums over the sum of the denominators */
    WEFT_REDUCE_SUM = 1,
    WEFT_REDUCE_MIN = 2,
    WEFT_REDUCE_MAX = 3,
    WEFT_REDUCE_LAST = 4
} weft_reduction;

typedef struct weft_metric {
    size_t struct_size;
    const char *name; /* the set's own, valid until the set changes */
    weft_reduction reduction;
    double value;       /* 0 for a mean whose denominator is 0 */
    double denominator; /* a mean's; otherwise the number of values added */
} weft_metric;

WEFT_API weft_status weft_metrics_new(weft_metrics **out);
WEFT_API void weft_metrics_free(weft_metrics *metrics);

/* Adds to a mean. A name keeps the reduction that it was first given; another is an error. */
WEFT_API weft_status weft_metrics_add_sum(weft_metrics *metrics, const char *name, double sum,
                                          double denominator);

/* Adds one value; under WEFT_REDUCE_MEAN its denominator is 1. */
WEFT_API weft_status weft_metrics_add_scalar(weft_metrics *metrics, const char *name, double value,
                                             weft_reduction reduction);

WEFT_API size_t weft_metrics_count(const weft_metrics *metrics);
WEFT_API weft_status weft_metrics_at(weft_metric *out, const weft_metrics *metrics, size_t index);

/* WEFT_ERROR_NOT_FOUND when the set has no such name. */
WEFT_API weft_status weft_metrics_value(double *out, const weft_metrics *metrics, const char *name);

/* The metrics of finished steps, oldest first. Each set has its "step". */
typedef struct weft_history weft_history;

WEFT_API size_t weft_history_count(const weft_history *history);

/* The history's own; NULL past its end. */
WEFT_API const weft_metrics *weft_history_at(const weft_history *history, size_t index);
WEFT_API void weft_history_free(weft_history *history);

#endif
