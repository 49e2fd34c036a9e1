/* To add a setting, give it a field in config/settings.h and a row here. */
#include "config/table.h"

#include "base/memory.h"
#include "config/catalog.h"

#include <math.h>

#define FIELD(name) .key = #name, .offset = offsetof(weft_settings, name)
#define QUOTED(name) #name,
#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

#define INTEGER(from, to)                                                                          \
    .type = WF_SETTING_INTEGER, .values = "an integer from " #from " to " #to, .range = {from, to}
#define COUNT(from)                                                                                \
    .type = WF_SETTING_INTEGER, .values = "an integer from " #from,                                \
    .range = {from, WF_LARGEST_COUNT}
#define SEED .type = WF_SETTING_INTEGER, .values = "an integer from 0", .range = {0, INFINITY}
#define NUMBER(words, ...) .type = WF_SETTING_NUMBER, .values = words, .range = {__VA_ARGS__}
#define NOT_NEGATIVE NUMBER("a number from 0 to 1e30", 0, 1e30)
#define SHARE NUMBER("a number from 0 to 1", 0, 1)
#define BELOW_ONE NUMBER("a number from 0 to below 1", 0, 1, .most_excluded = true)
#define CHOICE(words, ...) .type = WF_SETTING_CHOICE, .values = words, .choices = LIST(__VA_ARGS__)
#define RANKS INTEGER(1, 1048576)
#define PATH .type = WF_SETTING_PATH, .values = "a path"
#define PATHS .type = WF_SETTING_PATHS, .values = "a path or a list"
#define WORDS(words) .type = WF_SETTING_WORDS, .values = words
#define NAME .type = WF_SETTING_NAME, .values = "a name"

#define DURATION NUMBER("seconds, above 0", 0, 1e9, .least_excluded = true)

#define DECIDES_REWARD .decides = "the reward"
#define DECIDES_MODEL .decides = "the model"
#define DECIDES_VALIDATION .decides = "the validation data"
#define DECIDES_LENGTH .decides = "the run's length"

#define FREE .resume = WEFT_RESUME_FREE
#define UPWARD .resume = WEFT_RESUME_UPWARD

enum {
    TRAIN = WEFT_COMMAND_TRAIN,
    EVAL = WEFT_COMMAND_EVAL,
    GENERATE = WEFT_COMMAND_GENERATE,
    DATA = WEFT_COMMAND_DATA,
    PLAN = WEFT_COMMAND_PLAN,
    EXPORT = WEFT_COMMAND_EXPORT,
    SERVE = WEFT_COMMAND_SERVE,
    CHECK = WEFT_COMMAND_CHECK,
    SUBMIT = WEFT_COMMAND_SUBMIT,
    REPORT = WEFT_COMMAND_REPORT,
    COMPUTE = TRAIN | EVAL | GENERATE,
    PACK = TRAIN | EVAL | DATA,
    READ = PACK | WEFT_COMMAND_TOKENIZE,
    ALL = READ | GENERATE
};

const char *const wf_launcher_names[] = {"auto", "pmix", "pmi2", "srun", "mpirun", NULL};
const char *const wf_packing_names[] = {"concat", "best_fit", "none", NULL};
const char *const wf_optimizer_names[] = {WF_OPTIMIZERS(QUOTED, , ) NULL};
const char *const wf_diloco_precision_names[] = {"fp32", "int8", NULL};

const wf_setting wf_setting_table[] = {
    {FIELD(run.dir), PATH, .derived = "a new folder under runs/", .commands = ALL | EXPORT | SERVE,
     FREE,
     .help = "The run's folder. Commands other than train take the run's model or tokenizer "
             "from it when no other is named."},
    {FIELD(run.device), CHOICE("auto, cpu or cuda", "auto", "cpu", "cuda"), .initial = "auto",
     .commands = COMPUTE | SERVE, FREE,
     .help = "What computes; auto takes a GPU if there is one that passes its self-check."},
    {FIELD(run.threads), INTEGER(1, 4096),
     .derived = "OMP_NUM_THREADS, else the physical cores, shared out among a host's ranks",
     .commands = ALL | PLAN | EXPORT | SERVE, FREE,
     .help = "Threads for computing and tokenizing."},
    {FIELD(run.profile), .type = WF_SETTING_BOOLEAN, .values = "true or false", .initial = "false",
     .commands = TRAIN, FREE,
     .help = "Ends the run with the time, GFLOP/s and GB/s of each op, and a trace for Perfetto."},

    {FIELD(model.path), DECIDES_MODEL, PATH, .commands = ALL | PLAN | EXPORT | SERVE,
     .help = "A Hugging Face folder with weights, org/name on the hub, or a run's folder."},
    {FIELD(model.config), DECIDES_MODEL, PATH, .commands = ALL | PLAN,
     .help = "A config.json, or org/name on the hub, to start from random weights."},
    {FIELD(model.preset), DECIDES_MODEL, NAME,
     .derived = WF_DEFAULT_PRESET ", when no other model is named", .commands = ALL | PLAN,
     .help = "A built-in size, to start from random weights: " WF_PRESETS_IN_WORDS
             ". Those with -moe have experts."},
    {FIELD(model.revision), NAME, .derived = "main", .commands = ALL | PLAN | EXPORT | SERVE,
     .help = "The branch, tag or commit of a model on the hub. A run keeps to the commit that it "
             "began on."},
    {FIELD(model.precision), CHOICE("fp32, bf16 or int8", "fp32", "bf16", "int8"),
     .derived = "fp32 on the CPU, bf16 on a GPU", .commands = COMPUTE | PLAN | SERVE,
     .help = "The type that computes; int8 is for the CPU's linear layers. Trained weights, "
             "gradients and sums stay fp32."},
    {FIELD(model.compile), .type = WF_SETTING_SET, .values = "true, false or a list of fuse, reuse",
     .choices = LIST("fuse", "reuse"), .initial = "true", .commands = COMPUTE | PLAN | SERVE, FREE,
     .help = "Optimizing passes: fuse joins additions to the op before them, and reuse lets "
             "values share memory."},
    {FIELD(model.recompute), SHARE, .initial = "0", .commands = TRAIN | PLAN, FREE,
     .help = "The share of layers whose activations are recomputed, to save memory."},
    {FIELD(model.export_dtype), CHOICE("fp32, bf16 or fp16", "fp32", "bf16", "fp16"),
     .initial = "fp32", .commands = TRAIN | EXPORT, .help = "The type of the exported weights."},
    {FIELD(model.lora.rank), INTEGER(0, 65536), .initial = "0", .commands = TRAIN | PLAN | EXPORT,
     .help = "Trains a LoRA adapter of this rank and freezes the rest; 0 trains the whole model."},
    {FIELD(model.lora.alpha), NUMBER("a number above 0", 0, 1e9, .least_excluded = true),
     .derived = "twice the rank", .commands = TRAIN | PLAN | EXPORT,
     .help = "The adapter's output is multiplied by alpha / rank."},
    {FIELD(model.lora.targets), .type = WF_SETTING_NAME, .takes_list = true,
     .values = "a list of names", .derived = "every linear layer but lm_head",
     .commands = TRAIN | PLAN | EXPORT,
     .help = "The layers to adapt, by the ends of their names, as in [q_proj, v_proj]."},
    {FIELD(model.lora.train_embeddings), .type = WF_SETTING_BOOLEAN, .values = "true or false",
     .initial = "false", .commands = TRAIN | PLAN | EXPORT,
     .help = "With LoRA, also trains the embedding and the head in full."},

    {FIELD(tokenizer.path), PATH,
     .derived = "the model's; for a new model, a byte-level BPE learned from the data",
     .commands = ALL | PLAN | EXPORT | SERVE,
     .help = "A tokenizer.json, a folder that holds one, or org/name[@revision] on the hub."},

    {FIELD(data.path), PATHS, .commands = READ,
     .help = "A file (text, JSON, CSV, TSV or Parquet), a folder or a glob; or a list of those, "
             "each of which may be {path: P, weight: W}; synthetic gives seeded dummy batches."},
    {FIELD(data.seq_len), INTEGER(1, 16777216), .derived = "by the model", .commands = PACK | PLAN,
     .help = "The most tokens in a row."},
    {FIELD(data.packing), .type = WF_SETTING_CHOICE, .values = "concat, best_fit or none",
     .choices = wf_packing_names, .derived = "concat for text, best_fit for records with labels",
     .commands = PACK,
     .help = "How documents fill rows: concat runs them on into the next row, best_fit keeps "
             "them whole, none gives each its own row."},
    {FIELD(data.overlong), CHOICE("truncate, drop or error", "truncate", "drop", "error"),
     .initial = "truncate", .commands = PACK,
     .help = "What becomes of a record with labels that is longer than a row."},
    {FIELD(data.bad_records), CHOICE("error or skip", "error", "skip"), .initial = "error",
     .commands = READ,
     .help = "Whether a malformed record stops the run, or is counted and left out."},
    {FIELD(data.shuffle), .type = WF_SETTING_BOOLEAN, .values = "true or false", .initial = "true",
     .commands = TRAIN | DATA, .help = "Whether each epoch permutes the rows."},
    {FIELD(data.cache_dir), PATH, .derived = "weft/ in the user's cache folder", .commands = PACK,
     FREE, .help = "Where tokenized data is kept."},
    {FIELD(data.columns.text), NAME, .derived = "text", .commands = READ,
     .help = "The field of a record that holds its text."},
    {FIELD(data.columns.prompt), NAME, .derived = "prompt", .commands = READ,
     .help = "The field that holds a prompt, which is not learned: a string or messages."},
    {FIELD(data.columns.completion), NAME, .derived = "completion", .commands = READ,
     .help = "The field that holds the answer to the prompt."},
    {FIELD(data.columns.messages), NAME, .derived = "messages or conversations", .commands = READ,
     .help = "The field that holds a chat."},
    {FIELD(data.columns.chosen), NAME, .derived = "chosen", .commands = READ,
     .help = "The field that holds the better answer of a preference pair."},
    {FIELD(data.columns.rejected), NAME, .derived = "rejected", .commands = READ,
     .help = "The field that holds the worse answer."},

    {FIELD(eval.path), DECIDES_VALIDATION, PATHS, .commands = TRAIN,
     .help = "Validation data, written as data.path is."},
    {FIELD(eval.fraction), DECIDES_VALIDATION, BELOW_ONE, .initial = "0", .commands = TRAIN | DATA,
     .help = "The share of data.path to hold out for validation."},
    {FIELD(eval.every), COUNT(0), .derived = "about ten times a run", .commands = TRAIN, FREE,
     .help = "Steps between validations. The last step always has one; 0 means no other."},

    {FIELD(train.objective), CHOICE("lm, dpo or grpo", "lm", "dpo", "grpo"), .initial = "lm",
     .commands = TRAIN | DATA | PLAN,
     .help = "What is learned: lm predicts each target token; dpo prefers the chosen answer of "
             "each pair; grpo samples completions of each prompt and prefers the better rewarded."},
    {FIELD(train.steps), DECIDES_LENGTH, COUNT(1),
     .derived = "one epoch; from scratch, up to 10 to reach 1,000 steps; 100 on synthetic data",
     .commands = TRAIN, UPWARD, .help = "The run's length in optimizer steps."},
    {FIELD(train.epochs), DECIDES_LENGTH, COUNT(1), .commands = TRAIN, UPWARD,
     .help = "The run's length in passes over the data, in place of train.steps."},
    {FIELD(train.stop_at), COUNT(0), .initial = "0", .commands = TRAIN, FREE,
     .help = "Saves and stops after this step, with the schedule still that of the whole run; 0 "
             "is never. Resuming goes on from there."},
    {FIELD(train.seed), SEED, .initial = "0", .commands = COMPUTE | DATA,
     .help = "Decides the initial weights and the order of the data."},
    {FIELD(train.batch_size), INTEGER(1, 16777216), .initial = "8", .commands = PACK | PLAN,
     .help = "Rows per optimizer step, over all ranks; for grpo, prompts."},
    {FIELD(train.micro_batch_size), INTEGER(1, 16777216),
     .derived = "chosen for speed within the memory there is", .commands = TRAIN | EVAL | PLAN,
     FREE, .help = "Rows per pass on one rank. It changes the result only by rounding."},
    {FIELD(train.max_inflight_computations), INTEGER(1, 1024), .initial = "2",
     .commands = TRAIN | EVAL | PLAN, FREE,
     .help = "Passes and updates that may be queued at once."},
    {FIELD(train.spike_factor),
     NUMBER("0, or a number above 1", 1, 1e30, .least_excluded = true, .or_zero = true),
     .initial = "0", .commands = TRAIN,
     .help = "Skips a step whose loss or gradient norm is this many times that of recent steps; "
             "0 is off."},
    {FIELD(train.spike_window), INTEGER(1, 65536), .initial = "32", .commands = TRAIN,
     .help = "The number of recent steps that train.spike_factor compares with."},

    {FIELD(dpo.beta), NUMBER("a number above 0", 0, 1e6, .least_excluded = true), .initial = "0.1",
     .commands = TRAIN, .help = "How strongly dpo holds the model to the one that it started as."},

    {FIELD(moe.balance_coef), NOT_NEGATIVE,
     .derived = "the config's router_aux_loss_coef; 0 for DPO and GRPO", .commands = TRAIN,
     .help = "With experts: the weight of the loss that evens out their load."},
    {FIELD(moe.z_coef), NOT_NEGATIVE, .derived = "0", .commands = TRAIN,
     .help = "With experts: the weight of the loss that keeps the routers' logits small."},

    {FIELD(grpo.group_size), INTEGER(2, 1024), .initial = "8", .commands = TRAIN,
     .help = "Completions that are sampled of each prompt, and compared with one another."},
    {FIELD(grpo.max_tokens), INTEGER(1, 16777216), .derived = "half of data.seq_len",
     .commands = TRAIN | DATA,
     .help = "The most tokens in a completion. A prompt has the rest of data.seq_len."},
    {FIELD(grpo.temperature), NUMBER("a number from 0.001 to 100", 1e-3, 100), .initial = "1",
     .commands = TRAIN, .help = "Divides the logits, in sampling and in the loss alike."},
    {FIELD(grpo.top_p), NUMBER("a number above 0, up to 1", 0, 1, .least_excluded = true),
     .initial = "1", .commands = TRAIN,
     .help = "Samples from the fewest tokens whose probabilities add up to this."},
    {FIELD(grpo.scale_advantages), .type = WF_SETTING_BOOLEAN, .values = "true or false",
     .initial = "true", .commands = TRAIN,
     .help = "Whether advantages are divided by the standard deviation of their group's rewards."},
    {FIELD(grpo.beta), NOT_NEGATIVE, .initial = "0", .commands = TRAIN | PLAN,
     .help = "The weight of the KL divergence from the starting model, of which it keeps a copy; 0 "
             "is off."},
    {FIELD(grpo.iterations), INTEGER(1, 1024), .initial = "1", .commands = TRAIN,
     .help = "Optimizer steps on each batch of rollouts."},
    {FIELD(grpo.clip_low), SHARE, .initial = "0.2", .commands = TRAIN,
     .help = "Over a batch's iterations, the share by which a token's probability is pushed down "
             "at most."},
    {FIELD(grpo.clip_high), NOT_NEGATIVE, .initial = "0.2", .commands = TRAIN,
     .help = "The share by which it is pushed up at most."},
    {FIELD(grpo.workers), WORDS("a list of addresses"), .derived = "none: this process samples",
     .commands = TRAIN, FREE,
     .help =
         "The `weft serve` workers that sample, as in [http://host:8000]. They follow sync.dir."},
    {FIELD(grpo.max_staleness), INTEGER(0, 64), .initial = "1", .commands = TRAIN, FREE,
     .help =
         "How many batches of rollouts the workers may sample ahead of training; 0 takes turns."},
    {FIELD(grpo.importance_cap), NUMBER("0, or a number from 1", 1, 1e30, .or_zero = true),
     .initial = "2", .commands = TRAIN,
     .help = "The most weight that a token gets for being likelier now than to the worker that "
             "sampled it; 0 weighs all alike."},
    {FIELD(grpo.request_timeout), DURATION, .initial = "600", .commands = TRAIN, FREE,
     .help =
         "How long a worker has for one prompt's completions before the prompt goes to another."},
    {FIELD(grpo.worker_patience), DURATION, .initial = "300", .commands = TRAIN, FREE,
     .help = "How long the run waits while every worker is failing, before it saves and gives up."},

    {FIELD(reward.match), DECIDES_REWARD, CHOICE("exact or last_number", "exact", "last_number"),
     .commands = TRAIN | DATA,
     .help =
         "Rewards a completion that is the record's answer, or whose last number is the answer's."},
    {FIELD(reward.pattern), DECIDES_REWARD, .type = WF_SETTING_NAME,
     .values = "a regular expression", .commands = TRAIN,
     .help = "Rewards a completion that has a match. With a group, the last match's must be the "
             "record's answer."},
    {FIELD(reward.command), DECIDES_REWARD, WORDS("a program and its arguments"), .commands = TRAIN,
     .help = "Reads completions as JSON Lines, and prints a reward for each."},
    {FIELD(reward.timeout), DURATION, .initial = "300", .commands = TRAIN, FREE,
     .help = "How long reward.command has for one batch."},

    {FIELD(optimizer.name), .type = WF_SETTING_CHOICE, .values = WF_OPTIMIZERS_IN_WORDS,
     .choices = wf_optimizer_names, .initial = "adamw", .commands = TRAIN | PLAN,
     .help = "The optimizer. sgd has no momentum. muon, shampoo and soap take fewer steps, and "
             "leave embeddings, the head, routers and vectors to AdamW."},
    {FIELD(optimizer.lr), NOT_NEGATIVE,
     .derived = "by width from scratch, 2e-5 for a fine-tune, 2e-4 for LoRA, 1e-6 for dpo and grpo",
     .commands = TRAIN, .help = "The peak learning rate."},
    {FIELD(optimizer.beta1), BELOW_ONE, .initial = "0.9", .commands = TRAIN,
     .help = "The decay of the mean gradient, which is Muon's momentum too."},
    {FIELD(optimizer.beta2), BELOW_ONE, .initial = "0.95", .commands = TRAIN,
     .help = "The decay of the mean squared gradient, and of Shampoo's and SOAP's factors."},
    {FIELD(optimizer.eps), NUMBER("a number from 1e-30", 1e-30, 1e30), .initial = "1e-8",
     .commands = TRAIN,
     .help = "Added to Adam's denominator, and to the eigenvalues of Shampoo's factors."},
    {FIELD(optimizer.weight_decay), NOT_NEGATIVE, .initial = "0.1", .commands = TRAIN,
     .help = "Weight decay, which skips one-dimensional tensors."},
    {FIELD(optimizer.grad_clip), NOT_NEGATIVE, .initial = "1", .commands = TRAIN,
     .help = "The largest gradient norm; 0 is off."},
    {FIELD(optimizer.schedule),
     CHOICE("constant, cosine, linear or wsd", "constant", "cosine", "linear", "wsd"),
     .derived = "cosine; constant in a loop whose length is not set", .commands = TRAIN,
     .help = "How the rate falls after the warm-up. wsd holds it, then falls linearly over the "
             "last fifth."},
    {FIELD(optimizer.warmup_steps), COUNT(0),
     .derived =
         "a twentieth of the run, up to 2,000; from scratch, 200 where the run can spare them",
     .commands = TRAIN, .help = "Steps over which the rate rises linearly to its peak."},
    {FIELD(optimizer.final_lr_ratio), SHARE, .initial = "0.1", .commands = TRAIN,
     .help = "The last step's rate, as a share of the peak."},
    {FIELD(optimizer.block_size), INTEGER(1, 16384), .derived = "1024", .commands = TRAIN | PLAN,
     .help = "For shampoo and soap: the longest side of the blocks that a matrix is cut into."},
    {FIELD(optimizer.precondition_start), COUNT(1), .derived = "10", .commands = TRAIN,
     .help =
         "For shampoo and soap: the step of the first decomposition. Those before are AdamW's."},
    {FIELD(optimizer.precondition_every), COUNT(1), .derived = "10", .commands = TRAIN,
     .help = "For shampoo and soap: later decompositions come at the multiples of this step."},

    {FIELD(mesh.data), RANKS, .derived = "1", .commands = COMPUTE | PLAN, FREE,
     .help = "Ranks that each hold the same parameters and take rows of their own."},
    {FIELD(mesh.fsdp), RANKS, .derived = "all the ranks when no size is given, else 1",
     .commands = COMPUTE | PLAN, FREE,
     .help = "Ranks that take rows of their own and share out parameters, gradients and optimizer "
             "state."},
    {FIELD(mesh.sequence), RANKS, .derived = "1", .commands = COMPUTE | PLAN, FREE,
     .help = "Ranks that share out the tokens of the same rows."},
    {FIELD(mesh.tensor), RANKS, .derived = "1", .commands = COMPUTE | PLAN, FREE,
     .help = "Ranks that share out each layer's heads and MLP, and the vocabulary."},
    {FIELD(mesh.expert), RANKS, .derived = "1", .commands = COMPUTE | PLAN, FREE,
     .help = "Ranks that take rows of their own and share out each layer's experts."},
    {FIELD(mesh.diloco), RANKS, .initial = "1", .commands = TRAIN | PLAN,
     .help = "Islands that train alone between DiLoCo's outer steps. Each is a mesh of the other "
             "sizes."},
    {FIELD(mesh.keep_gathered), .type = WF_SETTING_BOOLEAN, .values = "true or false",
     .initial = "false", .commands = TRAIN | PLAN, FREE,
     .help = "Keeps parameters that fsdp has gathered, or that were rounded to bf16, for the "
             "backward pass: less traffic and work, more memory."},
    {FIELD(mesh.timeout), DURATION, .initial = "1800", .commands = COMPUTE, FREE,
     .help = "How long a rank waits for the others before it gives the job up."},

    {FIELD(diloco.every), COUNT(1), .initial = "50", .commands = TRAIN | PLAN,
     .help = "Steps that each island takes alone before an outer step."},
    {FIELD(diloco.lr), NUMBER("a number above 0, up to 1e30", 0, 1e30, .least_excluded = true),
     .initial = "1", .commands = TRAIN,
     .help = "The outer step's rate. At 1, with no momentum, the islands take their average."},
    {FIELD(diloco.momentum), BELOW_ONE, .initial = "0.5", .commands = TRAIN,
     .help = "The outer step's Nesterov momentum."},
    {FIELD(diloco.precision), .type = WF_SETTING_CHOICE, .values = "fp32 or int8",
     .choices = wf_diloco_precision_names, .initial = "fp32", .commands = TRAIN | PLAN,
     .help = "What an outer step sends, in both directions. int8 is a quarter of the size, and "
             "carries its rounding errors into the next."},

    {FIELD(checkpoint.every), COUNT(0), .derived = "every three minutes", .commands = TRAIN, FREE,
     .help = "Steps between checkpoints. The end and a stop always have one; 0 means no other."},
    {FIELD(checkpoint.keep), COUNT(0), .initial = "2", .commands = TRAIN, FREE,
     .help = "How many checkpoints are kept; 0 keeps all."},
    {FIELD(checkpoint.path), PATH, .derived = "the newest in run.dir", .commands = EXPORT, FREE,
     .help = "What to export: a checkpoint, a folder of them, or a run's folder."},

    {FIELD(slurm.nodes), RANKS, .derived = "as many as Slurm needs", .commands = SUBMIT, FREE,
     .help = "The nodes to ask for."},
    {FIELD(slurm.tasks), RANKS, .derived = "the mesh's ranks, else one for each node",
     .commands = SUBMIT, FREE, .help = "The ranks, over all nodes."},
    {FIELD(slurm.cpus_per_task), INTEGER(1, 4096), .derived = "run.threads, else Slurm's one",
     .commands = SUBMIT, FREE, .help = "The CPUs of each rank, as Slurm counts them."},
    {FIELD(slurm.memory_per_task), .type = WF_SETTING_NAME, .values = "a size, as 800M or 16G",
     .derived = "the cluster's", .commands = SUBMIT, FREE, .help = "The memory of each rank."},
    {FIELD(slurm.gpus_per_task), INTEGER(0, 1024), .initial = "0", .commands = SUBMIT, FREE,
     .help = "The GPUs of each rank."},
    {FIELD(slurm.time), .type = WF_SETTING_NAME, .values = "a time, as 30m, 1d12h or 04:00:00",
     .derived = "the partition's", .commands = SUBMIT, FREE,
     .help = "The time limit of each start of the job."},
    {FIELD(slurm.signal_seconds), INTEGER(0, 65535),
     .derived = "300, or a quarter of slurm.time if that is less", .commands = SUBMIT, FREE,
     .help = "How long before its time limit the job saves and stops; 0 runs up to the limit."},
    {FIELD(slurm.requeue), .type = WF_SETTING_BOOLEAN, .values = "true or false", .initial = "true",
     .commands = SUBMIT, FREE,
     .help = "After its time limit or a pre-emption, the job queues again and resumes."},
    {FIELD(slurm.partition), NAME, .derived = "the cluster's", .commands = SUBMIT, FREE,
     .help = "The partition, or several with commas between."},
    {FIELD(slurm.account), NAME, .derived = "the user's", .commands = SUBMIT, FREE,
     .help = "The account to charge."},
    {FIELD(slurm.qos), NAME, .derived = "the account's", .commands = SUBMIT, FREE,
     .help = "The quality of service, which is how a user asks for a higher priority."},
    {FIELD(slurm.nice), INTEGER(0, 2147483645), .initial = "0", .commands = SUBMIT, FREE,
     .help = "Lowers the job's priority by this much."},
    {FIELD(slurm.name), NAME, .derived = "the last part of run.dir", .commands = SUBMIT, FREE,
     .help = "The job's name in the queue."},
    {FIELD(slurm.launcher), .type = WF_SETTING_CHOICE, .choices = wf_launcher_names,
     .values = "auto, pmix, pmi2, srun or mpirun", .initial = "auto", .commands = SUBMIT, FREE,
     .help = "What starts the ranks: srun with that --mpi, srun with the cluster's default, or "
             "mpirun. auto tries them in that order."},
    {FIELD(slurm.environment), WORDS("a mapping, or a list of NAME=value"), .commands = SUBMIT,
     FREE, .help = "Variables for the ranks, on top of those of the shell that submits."},
    {FIELD(slurm.options), WORDS("a list of --name or --name=value"), .commands = SUBMIT, FREE,
     .help = "More options for sbatch, as in [--exclusive, --constraint=ib]."},

    {FIELD(submit.print), .type = WF_SETTING_BOOLEAN, .values = "true or false", .initial = "false",
     .commands = SUBMIT, FREE, .help = "Prints the job's script, and submits nothing."},
    {FIELD(submit.wait), .type = WF_SETTING_BOOLEAN, .values = "true or false", .initial = "false",
     .commands = SUBMIT, FREE,
     .help = "Shows the job's log until it ends, through any requeues, and fails if it does."},

    {FIELD(sync.dir), PATH, .derived = "none: no weights are staged", .commands = TRAIN | PLAN,
     FREE,
     .help = "Where numbered versions of the weights are staged for workers; fastest in shared "
             "memory. Its link `latest` is always a whole Hugging Face folder."},
    {FIELD(sync.every), COUNT(0), .initial = "1", .commands = TRAIN, FREE,
     .help = "Steps between versions. The start, the end and a stop always have one; 0 means no "
             "other."},
    {FIELD(sync.dtype), CHOICE("auto, fp32 or bf16", "auto", "fp32", "bf16"), .initial = "auto",
     .commands = TRAIN | PLAN, FREE,
     .help = "The type of the staged weights; auto is the type that computes."},
    {FIELD(sync.keep), COUNT(0), .initial = "2", .commands = TRAIN, FREE,
     .help = "How many versions are kept; 0 keeps all."},
    {FIELD(sync.listen), .type = WF_SETTING_NAME, .values = "PORT or HOST:PORT", .derived = "none",
     .commands = TRAIN, FREE,
     .help = "Publishes sync.dir over HTTP. Any host but loopback needs a token in WEFT_TOKEN; "
             "port 0 takes a free one."},
    {FIELD(sync.sglang), WORDS("a list of addresses"), .derived = "none", .commands = TRAIN, FREE,
     .help = "SGLang servers to tell to load each version from sync.dir."},
    {FIELD(sync.vllm), WORDS("a list of addresses"), .derived = "none", .commands = TRAIN, FREE,
     .help = "vLLM servers to tell to load each version from sync.dir."},
    {FIELD(sync.reload_timeout), DURATION, .initial = "300", .commands = TRAIN, FREE,
     .help = "How long one of those servers has to answer."},
    {FIELD(sync.source), PATH, .derived = "none: the weights never change", .commands = SERVE, FREE,
     .help = "A trainer's sync.dir, or the address that publishes it, whose latest weights are "
             "served."},

    {FIELD(serve.host), NAME, .initial = "127.0.0.1", .commands = SERVE, FREE,
     .help = "The address to listen on. Any but loopback needs a token in WEFT_TOKEN."},
    {FIELD(serve.port), INTEGER(0, 65535), .initial = "8000", .commands = SERVE, FREE,
     .help = "The port to listen on; 0 takes a free one."},
    {FIELD(serve.max_length), INTEGER(2, 16777216),
     .derived = "the model's positions, or as many as the KV cache holds", .commands = SERVE, FREE,
     .help = "The most tokens in a prompt and its completion together."},
    {FIELD(serve.max_samples), INTEGER(1, 1048576), .initial = "1024", .commands = SERVE, FREE,
     .help = "The most samples that one request may ask for: n times its prompts."},
    {FIELD(serve.max_requests), INTEGER(1, 65536), .initial = "256", .commands = SERVE, FREE,
     .help = "The most requests that run or wait; more get code 503."},
    {FIELD(serve.max_body_mib), INTEGER(1, 1024), .initial = "8", .commands = SERVE, FREE,
     .help = "The largest body of a request, in MiB."},
    {FIELD(serve.cache_gib), NUMBER("a number above 0", 0, 1e6, .least_excluded = true),
     .derived = "a quarter of the available memory", .commands = SERVE, FREE,
     .help = "The most memory for the KV cache, in GiB. A small one is slower, and on the CPU "
             "changes no sample."},
    {FIELD(serve.idle_timeout), INTEGER(1, 86400), .initial = "60", .commands = SERVE, FREE,
     .help = "Seconds after which a connection whose client neither sends nor reads is closed."},
    {FIELD(serve.version_timeout), NUMBER("seconds, from 0", 0, 1e9), .initial = "30",
     .commands = SERVE, FREE,
     .help = "How long a request waits for its min_weight_version before it gets code 503."},

    {FIELD(out), PATH, .commands = EXPORT | REPORT, FREE,
     .help = "What to write: for export a Hugging Face folder, for report an HTML file."},

    {FIELD(plan.memory_gib), NUMBER("a number above 0", 0, 1e9, .least_excluded = true),
     .derived = "what this machine has available", .commands = PLAN, FREE,
     .help = "The memory that one rank has, in GiB."},
    {FIELD(plan.format), CHOICE("text or json", "text", "json"), .initial = "text",
     .commands = PLAN, FREE, .help = "How the plan is printed."},

    {FIELD(check.cases), .type = WF_SETTING_NAME, .takes_list = true, .values = "a list of names",
     .derived = "all", .commands = CHECK, FREE,
     .help = "The cases to run, as in dense,mesh-*. Those that they are compared with run too."},
    {FIELD(check.update), .type = WF_SETTING_BOOLEAN, .values = "true or false", .initial = "false",
     .commands = CHECK, FREE,
     .help =
         "Stores what the chosen cases measure as their baselines, if their other checks pass."},
    {FIELD(check.dir), PATH, .derived = "runs/check/ and the suite's name", .commands = CHECK, FREE,
     .help = "Where the cases' runs and logs go. A case's folder is emptied before it runs."},
    {FIELD(check.junit), PATH, .derived = "junit.xml in check.dir", .commands = CHECK, FREE,
     .help = "The JUnit XML file to write."},
    {FIELD(check.runner), CHOICE("auto, local or slurm", "auto", "local", "slurm"),
     .initial = "auto", .commands = CHECK, FREE,
     .help = "Where steps run. auto sends those that have resources to Slurm."},
    {FIELD(check.launcher), NAME, .initial = "mpirun", .commands = CHECK, FREE,
     .help = "What starts a local step on several ranks: words with spaces between, to which -n "
             "and the number are added."},

    {FIELD(show), COUNT(0), .initial = "0", .commands = DATA, FREE,
     .help = "Prints this many rows as text, with the targets highlighted, in place of JSON."},
    {FIELD(chat), .type = WF_SETTING_BOOLEAN, .values = "true or false", .initial = "false",
     .commands = GENERATE, FREE,
     .help =
         "Gives the prompt as a user's message, through the chat template, and prints the answer."},
    {FIELD(prompt), .type = WF_SETTING_TEXT, .values = "any text", .commands = GENERATE, FREE,
     .help = "The text to complete, which may be empty."},
    {FIELD(generate.max_tokens), INTEGER(1, 16777216),
     .derived = "200, or as many as the model has positions for", .commands = GENERATE, FREE,
     .help = "The most new tokens."},
    {FIELD(generate.temperature), NOT_NEGATIVE, .initial = "0.8", .commands = GENERATE, FREE,
     .help = "Divides the logits; 0 always takes the likeliest token."},
    {FIELD(generate.top_p), NUMBER("a number above 0, up to 1", 0, 1, .least_excluded = true),
     .initial = "0.95", .commands = GENERATE, FREE,
     .help = "Samples from the fewest tokens whose probabilities add up to this."},
    {FIELD(generate.seed), SEED, .initial = "0", .commands = GENERATE, FREE,
     .help = "Decides the sample."},
};

const size_t wf_setting_table_size = WF_COUNT(wf_setting_table);
