/* Every setting as a typed field. config/table.c gives each its key, range, default and help. */
#ifndef WF_CONFIG_SETTINGS_H
#define WF_CONFIG_SETTINGS_H

#include "base/error.h"

#include <weft/settings.h>

/* A number or choice whose default depends on the model or the data holds this until the layer
 * that knows works it out. A text that is not set is NULL. */
#define WF_AUTO (-1)

/* The most that a count of steps may be. */
#define WF_LARGEST_COUNT 1000000000000000

#define WF_DEFAULT_PRESET "tiny"

enum wf_device_choice {
    WF_DEVICE_AUTO,
    WF_DEVICE_CPU,
    WF_DEVICE_CUDA
};

enum wf_precision {
    WF_PRECISION_FP32,
    WF_PRECISION_BF16,
    WF_PRECISION_INT8
};

enum wf_export_dtype {
    WF_EXPORT_FP32,
    WF_EXPORT_BF16,
    WF_EXPORT_FP16
};

/* The optional passes of model.compile, as bits. */
enum wf_compile_pass {
    WF_PASS_FUSE = 1, /* "fuse": additions become part of the op that makes their operand */
    WF_PASS_REUSE = 2 /* "reuse": values whose lives do not overlap share memory */
};

enum wf_packing {
    WF_PACKING_CONCAT,
    WF_PACKING_BEST_FIT,
    WF_PACKING_NONE
};

extern const char *const wf_packing_names[];

enum wf_overlong {
    WF_OVERLONG_TRUNCATE,
    WF_OVERLONG_DROP,
    WF_OVERLONG_ERROR
};

enum wf_bad_records {
    WF_BAD_RECORDS_ERROR,
    WF_BAD_RECORDS_SKIP
};

enum wf_objective {
    WF_OBJECTIVE_LM,
    WF_OBJECTIVE_DPO,
    WF_OBJECTIVE_GRPO
};

enum wf_reward_match {
    WF_MATCH_EXACT,
    WF_MATCH_LAST_NUMBER
};

extern const char *const wf_optimizer_names[];

enum wf_check_runner {
    WF_RUNNER_AUTO,
    WF_RUNNER_LOCAL,
    WF_RUNNER_SLURM
};

enum wf_schedule {
    WF_SCHEDULE_CONSTANT,
    WF_SCHEDULE_COSINE,
    WF_SCHEDULE_LINEAR,
    WF_SCHEDULE_WSD
};

enum wf_diloco_precision {
    WF_DILOCO_FP32,
    WF_DILOCO_INT8
};

extern const char *const wf_diloco_precision_names[];

enum wf_sync_dtype {
    WF_SYNC_DTYPE_AUTO,
    WF_SYNC_DTYPE_FP32,
    WF_SYNC_DTYPE_BF16
};

enum wf_plan_format {
    WF_PLAN_TEXT,
    WF_PLAN_JSON
};

enum wf_launcher {
    WF_LAUNCHER_AUTO,
    WF_LAUNCHER_PMIX,
    WF_LAUNCHER_PMI2,
    WF_LAUNCHER_SRUN,
    WF_LAUNCHER_MPIRUN
};

extern const char *const wf_launcher_names[];

typedef struct wf_slurm_settings {
    int64_t nodes, tasks, cpus_per_task; /* each may be WF_AUTO */
    char *memory_per_task;
    int64_t gpus_per_task;
    char *time;
    int64_t signal_seconds; /* or WF_AUTO; 0 is no warning */
    bool requeue;
    char *partition, *account, *qos;
    int64_t nice;
    char *name;
    int launcher;                /* enum wf_launcher */
    char *environment, *options; /* as config/words.h stores them */
} wf_slurm_settings;

typedef struct wf_optimizer_settings {
    int name;  /* an index into wf_optimizer_names */
    double lr; /* or WF_AUTO */
    double beta1;
    double beta2;
    double eps;
    double weight_decay;
    double grad_clip;     /* 0 is off */
    int schedule;         /* enum wf_schedule, or WF_AUTO */
    int64_t warmup_steps; /* or WF_AUTO */
    double final_lr_ratio;
    int64_t block_size, precondition_start, precondition_every; /* each may be WF_AUTO */
} wf_optimizer_settings;

typedef struct wf_mesh_settings {
    int64_t data, fsdp, sequence, tensor, expert; /* each may be WF_AUTO */
    bool keep_gathered;
    double timeout;
    int64_t diloco; /* islands, each with the sizes above */
} wf_mesh_settings;

typedef struct wf_diloco_settings {
    int64_t every;
    double lr, momentum;
    int precision; /* enum wf_diloco_precision */
} wf_diloco_settings;

typedef struct wf_moe_settings {
    double balance_coef, z_coef; /* each may be WF_AUTO */
} wf_moe_settings;

/* The names that the data gives its fields; NULL for the usual one. */
typedef struct wf_columns {
    char *text, *prompt, *completion, *messages, *chosen, *rejected;
} wf_columns;

typedef struct wf_lora_settings {
    int64_t rank; /* 0 is off */
    double alpha; /* or WF_AUTO */
    char *targets;
    bool train_embeddings;
} wf_lora_settings;

typedef struct wf_grpo_settings {
    int64_t group_size;
    int64_t max_tokens; /* or WF_AUTO; see wf_grpo_max_tokens */
    double temperature, top_p;
    bool scale_advantages;
    double beta; /* 0 is off */
    int64_t iterations;
    double clip_low, clip_high;
    char *workers; /* see config/words.h */
    int64_t max_staleness;
    double importance_cap; /* 0 is off */
    double request_timeout, worker_patience;
} wf_grpo_settings;

typedef struct wf_reward_settings {
    int match; /* enum wf_reward_match, or WF_AUTO */
    char *pattern;
    char *command; /* see config/words.h */
    double timeout;
} wf_reward_settings;

typedef struct wf_sync_settings {
    char *dir;
    int64_t every; /* 0 is only at the start and the end */
    int dtype;     /* enum wf_sync_dtype */
    int64_t keep;  /* 0 keeps all */
    char *listen;
    char *sglang, *vllm; /* see config/words.h */
    double reload_timeout;
    char *source;
} wf_sync_settings;

/* Texts are owned: change one with weft_settings_set. */
struct weft_settings {
    struct {
        char *dir;
        int device;      /* enum wf_device_choice */
        int64_t threads; /* or WF_AUTO; see wf_system_threads */
        bool profile;
    } run;
    struct {
        char *path;
        char *config;
        char *preset;
        char *revision;
        int precision;    /* enum wf_precision, or WF_AUTO */
        unsigned compile; /* enum wf_compile_pass bits */
        double recompute;
        int export_dtype; /* enum wf_export_dtype */
        wf_lora_settings lora;
    } model;
    struct {
        char *path;
    } tokenizer;
    struct {
        char *path;
        int64_t seq_len; /* or WF_AUTO */
        int packing;     /* enum wf_packing, or WF_AUTO */
        int overlong;    /* enum wf_overlong */
        int bad_records; /* enum wf_bad_records */
        bool shuffle;
        char *cache_dir;
        wf_columns columns;
    } data;
    struct {
        char *path;
        double fraction; /* 0 holds nothing out */
        int64_t every;   /* or WF_AUTO; 0 is only at the end */
    } eval;
    struct {
        int objective;   /* enum wf_objective */
        int64_t steps;   /* or WF_AUTO */
        int64_t epochs;  /* or WF_AUTO */
        int64_t stop_at; /* 0 is never */
        int64_t seed;
        int64_t batch_size;
        int64_t micro_batch_size; /* or WF_AUTO */
        int64_t max_inflight_computations;
        double spike_factor; /* 0 is off */
        int64_t spike_window;
    } train;
    struct {
        double beta;
    } dpo;
    wf_grpo_settings grpo;
    wf_reward_settings reward;
    wf_moe_settings moe;
    wf_optimizer_settings optimizer;
    wf_mesh_settings mesh;
    wf_diloco_settings diloco;
    struct {
        int64_t every; /* or WF_AUTO; 0 is only at the end */
        int64_t keep;  /* 0 keeps all */
        char *path;
    } checkpoint;
    wf_sync_settings sync;
    wf_slurm_settings slurm;
    struct {
        bool print;
        bool wait;
    } submit;
    struct {
        char *host;
        int64_t port;
        int64_t max_length; /* or WF_AUTO */
        int64_t max_samples;
        int64_t max_requests;
        int64_t max_body_mib;
        double cache_gib; /* or WF_AUTO */
        int64_t idle_timeout;
        double version_timeout;
    } serve;
    char *out;
    struct {
        double memory_gib; /* or WF_AUTO */
        int format;        /* enum wf_plan_format */
    } plan;
    struct {
        char *cases;
        bool update;
        char *dir;
        char *junit;
        int runner; /* enum wf_check_runner */
        char *launcher;
    } check;
    int64_t show; /* 0 prints JSON */
    char *prompt;
    bool chat;
    struct {
        int64_t max_tokens; /* or WF_AUTO */
        double temperature;
        double top_p;
        int64_t seed;
    } generate;

    /* It has no key. An engine that never trains needs no master weights. */
    bool is_for_inference;
};

static inline int64_t wf_grpo_max_tokens(const weft_settings *settings, int64_t row_length) {
    return settings->grpo.max_tokens == WF_AUTO ? (row_length + 1) / 2 : settings->grpo.max_tokens;
}

/* Refuses settings that are each in range but conflict, such as two sources for the model. */
weft_status wf_settings_check(const weft_settings *settings);

/* For using a run's settings with its finished model: mesh.diloco and diloco.* become the defaults.
 * No text changes, so `settings` may be a shallow copy. */
weft_status wf_settings_forget_islands(weft_settings *settings);

/* A copy whose paths mean the same from any working folder. */
weft_status wf_settings_anchor(weft_settings **out, const weft_settings *settings);

/* An initializer: the addresses of the sizes within an island. */
#define WF_ISLAND_SIZES(mesh)                                                                      \
    { &(mesh)->data, &(mesh)->fsdp, &(mesh)->sequence, &(mesh)->tensor, &(mesh)->expert }

/* The product of the sizes within an island, or 0 if none is given. */
int64_t wf_island_ranks(const wf_mesh_settings *mesh);

/* YAML that weft_settings_load turns back into exactly these values, for the keys that any of
 * `commands` (weft_command bits) uses. `*out` is the caller's to wf_free. */
weft_status wf_settings_to_yaml(char **out, const weft_settings *settings, unsigned commands);

#endif
