/* The table of kernel cases. Each function runs a kernel, forward and backward, and in a reference
 * trial also works the result out naively in double precision. */
#ifndef WF_TESTS_BACKEND_CASES_H
#define WF_TESTS_BACKEND_CASES_H

#include "backend/trial.h"

enum {
    ACCUMULATE = 1 << 0,
    ADDEND = 1 << 1,
    TRANSPOSE_A = 1 << 2,
    TRANSPOSE_B = 1 << 3,
    BACKWARD = 1 << 4,    /* of the head */
    ENTROPY = 1 << 5,     /* is an output */
    DERIVATIVES = 1 << 6, /* of the log-sum-exp and the entropy are given */
    TEMPERATURE = 1 << 7,
    EXTREME = 1 << 8, /* inputs whose exponentials overflow or vanish */
    FROZEN = 1 << 15, /* the weight takes no gradient */
    NORMALIZE = 1 << 16,
    TIES = 1 << 17, /* all the logits are equal */
    UNWEIGHTED = 1 << 18,
    GELU = 1 << 9,
    UNGATED = 1 << 10,
    WEIGHT_OFFSET = 1 << 11,
    LARGE = 1 << 12 /* there for the sake of blocking and threads, and too slow to repeat often */
};

typedef struct kernel_case kernel_case;
struct kernel_case {
    const char *name;
    void (*run)(trial *t, const kernel_case *c);
    int64_t sizes[12];
    int flags;
    int64_t window; /* of attention */
};

extern const kernel_case kernel_cases[];
extern const size_t kernel_case_count;

void case_matmul(trial *t, const kernel_case *c);      /* m, n, k */
void case_gather(trial *t, const kernel_case *c);      /* count, width, rows, first id */
void case_copy(trial *t, const kernel_case *c);        /* rows, width, to stride, from stride */
void case_rms_norm(trial *t, const kernel_case *c);    /* tokens, width */
void case_center(trial *t, const kernel_case *c);      /* tokens, width */
void case_bias(trial *t, const kernel_case *c);        /* tokens, width */
void case_rotary(trial *t, const kernel_case *c);      /* tokens, heads, head size, unturned */
void case_scale(trial *t, const kernel_case *c);       /* count */
void case_activate(trial *t, const kernel_case *c);    /* count */
void case_add(trial *t, const kernel_case *c);         /* count */
void case_adamw(trial *t, const kernel_case *c);       /* count, updates */
void case_sgd(trial *t, const kernel_case *c);         /* count */
void case_sum_squares(trial *t, const kernel_case *c); /* count */
void case_log_softmax(trial *t, const kernel_case *c); /* rows, width */
void case_head(trial *t, const kernel_case *c);        /* targets, width, vocabulary */
void case_attention(trial *t, const kernel_case *c);   /* heads, KV heads, head size, lengths... */

void case_gram(trial *t, const kernel_case *c);           /* size, depth */
void case_mix(trial *t, const kernel_case *c);            /* count */
void case_adam_direction(trial *t, const kernel_case *c); /* count, updates */

void case_route(trial *t, const kernel_case *c);       /* tokens, experts, top k */
void case_router_loss(trial *t, const kernel_case *c); /* tokens, experts, top k, rows */
void case_combine(trial *t, const kernel_case *c);     /* tokens, top k, width */
void case_regroup(trial *t, const kernel_case *c);     /* sources, experts, width, unit of rows */
void case_grouped_matmul(trial *t, const kernel_case *c); /* n, m or k, groups, counts... */

/* From the sizes of an attention case. */
wf_attention_shape attention_shape(trial *t, const int64_t *sizes);

#endif
