/* The batch script: directives, then the job's particulars as shell variables, then a part that is
 * the same for every job. What users wrote is only in the first two, and always quoted. */
#include "suite/slurm_options.h"

#include "base/memory.h"
#include "base/text.h"
#include "config/words.h"

#include <inttypes.h>
#include <string.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%"

static const char starting[] =
    "\n"
    "say() { printf 'weft: job %s: %s\\n' \"$SLURM_JOB_ID\" \"$*\" >&2; }\n"
    "\n"
    "# For `weft submit` to read without Slurm's accounting: the command's exit status, and how\n"
    "# many starts in a row have left no new checkpoint.\n"
    "record=$folder/$SLURM_JOB_ID.status\n"
    "stalls=0\n"
    "((${SLURM_RESTART_COUNT:-0})) && [[ -s $record ]] && read -r _ stalls <\"$record\"\n"
    "[[ $stalls == [0-9] ]] || stalls=0\n"
    "note() { echo \"$1 $stalls\" >\"$record\"; }\n"
    "leave() {\n"
    "    note \"$1\"\n"
    "    exit \"$1\"\n"
    "}\n"
    "note running\n"
    "\n"
    "# The warning of the time limit comes to this shell, which passes it on. Slurm sends SIGTERM\n"
    "# to the ranks itself, and the shell must outlive their save.\n"
    "child='' warned='' terminated=''\n"
    "trap 'warned=yes; [[ $child ]] && kill -USR1 \"$child\"' USR1\n"
    "trap 'terminated=yes' TERM\n"
    "run() {\n"
    "    status=138\n"
    "    [[ $terminated ]] && status=143\n"
    "    [[ $warned$terminated ]] && return\n"
    "    \"$@\" &\n"
    "    child=$!\n"
    "    while kill -0 \"$child\" 2>/dev/null; do wait \"$child\"; done\n"
    "    wait \"$child\"\n"
    "    status=$?\n"
    "    child=\n"
    "}\n"
    "\n"
    "choose() {\n"
    "    launch=(srun --ntasks=\"$tasks\" --kill-on-bad-exit=1 --export=ALL)\n"
    "    launch+=(${SLURM_CPUS_PER_TASK:+\"--cpus-per-task=$SLURM_CPUS_PER_TASK\"})\n"
    "    case $1 in\n"
    "    srun) ;;\n"
    "    mpirun) launch=(OMPI_MCA_hwloc_base_binding_policy=none mpirun -n \"$tasks\") ;;\n"
    "    *) launch+=(--mpi=\"$1\") ;;\n"
    "    esac\n"
    "    launch=(env -- \"${environment[@]}\" \"${launch[@]}\" \"${command[0]}\")\n"
    "}\n"
    "\n"
    "# Weft fails unless MPI joins all the tasks, so even --version tells whether a way works.\n"
    "find_launcher() {\n"
    "    local trials=$folder/$SLURM_JOB_ID.launch\n"
    "    for launcher in pmix pmi2 srun mpirun; do\n"
    "        choose \"$launcher\"\n"
    "        echo \"---- slurm.launcher=$launcher\"\n"
    "        run timeout --kill-after=30 300 \"${launch[@]}\" --version\n"
    "        [[ $status == 0 || $warned$terminated ]] && break\n"
    "        launcher=\n"
    "    done >\"$trials\" 2>&1\n"
    "    if [[ $launcher ]]; then\n"
    "        rm -f -- \"$trials\"\n"
    "        return\n"
    "    fi\n"
    "    cat -- \"$trials\" >&2\n"
    "    echo \"weft: error: no launcher could start $tasks ranks; $trials shows why\" >&2\n"
    "    leave 1\n"
    "}\n"
    "\n"
    "checkpoints() {\n"
    "    [[ $checkpoints ]] && ls -- \"$checkpoints\" 2>/dev/null | grep -v '\\.partial$'\n"
    "}\n"
    "\n"
    "cd -- \"$working_folder\" || leave 1\n"
    "[[ $launcher == auto ]] && find_launcher\n"
    "choose \"$launcher\"\n"
    "say \"start $((${SLURM_RESTART_COUNT:-0} + 1)), $(date '+%F %T'), on $SLURM_JOB_NODELIST,\" "
    "\\\n"
    "    \"tasks: $tasks, launcher: $launcher\"\n"
    "before=$(checkpoints)\n"
    "run \"${launch[@]}\" \"${command[@]:1}\"\n"
    "\n"
    "# Once it has passed a signal on, MPICH's mpirun at times exits 0 whatever the ranks did.\n"
    "if [[ $launcher == mpirun && $status == 0 ]]; then\n"
    "    [[ $warned ]] && status=138\n"
    "    [[ $terminated ]] && status=143\n"
    "fi\n";

static const char requeuing[] =
    "((status == 0)) && leave 0\n"
    "\n"
    "# Only the time limit and pre-emption lead back to the queue. A job that is no longer "
    "running\n"
    "# for any other reason was cancelled, or Slurm is requeuing it already.\n"
    "unset \"${!SQUEUE_@}\"\n"
    "read -r state preempted reason < <(SLURM_TIME_FORMAT=standard squeue --noheader --all \\\n"
    "    --states=all --jobs=\"$SLURM_JOB_ID\" --Format='State:40,PreemptTime:40,Reason:40')\n"
    "if [[ $reason != TimeLimit ]]; then\n"
    "    [[ $state == RUNNING || -z $state$terminated ]] || leave \"$status\"\n"
    "    [[ $warned || $status == 138 || $preempted == [0-9]* ]] || leave \"$status\"\n"
    "fi\n"
    "\n"
    "if [[ $(checkpoints) == \"$before\" ]]; then stalls=$((stalls + 1)); else stalls=0; fi\n"
    "if ((stalls >= 3)); then\n"
    "    echo \"weft: error: $stalls starts in a row left no new checkpoint, so the job is not\" "
    "\\\n"
    "        \"requeued; raise slurm.time or slurm.signal_seconds\" >&2\n"
    "    leave 1\n"
    "fi\n"
    "note \"$status\"\n"
    "say \"requeuing\"\n"
    "scontrol requeue \"$SLURM_JOB_ID\" || [[ $terminated ]] ||\n"
    "    echo \"weft: error: Slurm would not requeue the job; submit it again to resume\" >&2\n";

/* sbatch splits a line at spaces and ends it at a #, except inside quotes, and a backslash makes
 * the next character plain. It expands nothing. */
static weft_status write_directive(wf_buffer *script, const char *option) {
    size_t name = strcspn(option, "=") + 1;
    if (!option[strspn(option, PLAIN)])
        return wf_buffer_format(script, "#SBATCH %s\n", option);
    WF_TRY(wf_buffer_format(script, "#SBATCH %.*s\"", (int)name, option));
    for (const char *at = option + name; *at; at++)
        WF_TRY(wf_buffer_format(script, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at));
    return wf_buffer_format(script, "\"\n");
}

/* One word for bash. Control characters are spelled out, so that no text can begin a line: sbatch
 * looks for #PBS and #BSUB directives beyond the header too. */
static weft_status write_word(wf_buffer *script, const char *word) {
    if (*word && !word[strspn(word, PLAIN)])
        return wf_buffer_format(script, "%s", word);
    WF_TRY(wf_buffer_format(script, "'"));
    for (const unsigned char *at = (const unsigned char *)word; *at; at++) {
        if (*at < ' ' || *at == '\x7f')
            WF_TRY(wf_buffer_format(script, "'$'\\x%02x''", *at));
        else
            WF_TRY(wf_buffer_format(script, *at == '\'' ? "'\\%c'" : "%c", *at));
    }
    return wf_buffer_format(script, "'");
}

static weft_status write_variable(wf_buffer *script, const char *name, const char *value) {
    WF_TRY(wf_buffer_format(script, "%s=", name));
    WF_TRY(write_word(script, value ? value : ""));
    return wf_buffer_format(script, "\n");
}

static weft_status write_array(wf_buffer *script, const char *name, const char *const *words,
                               size_t count) {
    WF_TRY(wf_buffer_format(script, "%s=(", name));
    for (size_t i = 0; i < count; i++) {
        WF_TRY(wf_buffer_format(script, "\n    "));
        WF_TRY(write_word(script, words[i]));
    }
    return wf_buffer_format(script, "%s)\n", count ? "\n" : "");
}

static weft_status write_particulars(wf_buffer *script, const wf_slurm_request *request,
                                     const wf_slurm_places *places, const wf_names *environment) {
    const wf_slurm_settings *resources = request->resources;
    size_t count = 0;
    while (request->command[count])
        count++;
    WF_TRY(wf_buffer_format(script, "\n# Written by Weft %s.\n", weft_version()));
    WF_TRY(write_array(script, "command", request->command, count));
    WF_TRY(write_array(script, "environment", (const char *const *)environment->items,
                       environment->count));
    WF_TRY(write_variable(script, "working_folder", places->working_folder));
    WF_TRY(write_variable(script, "folder", places->folder));
    WF_TRY(write_variable(script, "checkpoints", places->checkpoints));
    int64_t tasks = wf_slurm_tasks(resources);
    bool needs_no_mpi = tasks == 1 && resources->launcher == WF_LAUNCHER_AUTO;
    WF_TRY(write_variable(script, "launcher",
                          needs_no_mpi ? "none" : wf_launcher_names[resources->launcher]));
    return wf_buffer_format(script, "tasks=%" PRId64 "\n", tasks);
}

weft_status wf_slurm_script(char **out, const wf_slurm_request *request) {
    wf_buffer script = {0};
    wf_slurm_places places;
    wf_names options = {0}, environment = {0};
    weft_status status;
    WF_CHECK(wf_slurm_places_find(&places, request));
    WF_CHECK(wf_slurm_options(&options, request, &places));
    WF_CHECK(wf_words_parse(&environment, request->resources->environment));
    WF_CHECK(wf_buffer_format(&script, "#!/usr/bin/env bash\n"));
    for (size_t i = 0; i < options.count; i++)
        WF_CHECK(write_directive(&script, options.items[i]));
    WF_CHECK(write_particulars(&script, request, &places, &environment));
    bool requeues = request->resources->requeue && request->checkpoints;
    status =
        wf_buffer_format(&script, "%s%sleave \"$status\"\n", starting, requeues ? requeuing : "");
done:
    if (status != WEFT_OK)
        wf_buffer_release(&script);
    *out = script.data;
    wf_names_release(&environment);
    wf_names_release(&options);
    wf_slurm_places_release(&places);
    return status;
}
