/* Child processes. This is the one way that Weft starts a program: from a list of arguments, with
 * no shell between. The child leads a process group of its own, so a Ctrl-C at the terminal does
 * not reach it. It has no signal blocked or ignored, and no descriptor but its three streams.
 *
 * Every `seconds` here may be 0, to look without waiting, or INFINITY. It needs glibc 2.34. */
#ifndef WF_BASE_PROCESS_H
#define WF_BASE_PROCESS_H

#include "base/text.h"

#include <sys/types.h>

typedef enum wf_redirect_kind {
    WF_REDIRECT_NULL,    /* /dev/null */
    WF_REDIRECT_INHERIT, /* this process's own stream */
    WF_REDIRECT_PIPE,    /* through the buffers of wf_process */
    WF_REDIRECT_FILE,    /* read, or made and appended to; output and errors may share one */
    /* For input: nothing ever comes, and if this process dies, even of SIGKILL, the child's group
     * gets SIGTERM. One of the group must keep the stream open for that. */
    WF_REDIRECT_LIFELINE
} wf_redirect_kind;

typedef struct wf_redirect {
    wf_redirect_kind kind;
    const char *path; /* of a file; relative to this process's working folder */
} wf_redirect;

typedef struct wf_process_options {
    /* NULL ends them. The first is the program, found on this process's PATH unless it has a /. */
    const char *const *arguments;
    /* Changes to this process's environment, in order; NULL ends them, or stands for none.
     * "NAME=value" sets a variable, "NAME" removes one, and "START*" all whose names start so. */
    const char *const *environment;
    const char *folder; /* the child's working folder; NULL for this process's */
    wf_redirect input, output, errors;
} wf_process_options;

/* Zeroed, it holds nothing. One thread at a time may use it. */
typedef struct wf_process {
    wf_buffer output, errors; /* what has come through the pipes, and has not been taken */
    bool ended;
    int exit_status; /* once it has ended, as a shell gives it: 128 + N after signal N */
    int signal;      /* the one that killed it, or 0 */

    /* The rest is private. */
    pid_t id;
    int pipes[3]; /* our end of each stream's pipe, or -1 */
    int lifeline; /* likewise */
    wf_buffer input;
    size_t input_sent;
    bool input_complete;
} wf_process;

/* WEFT_ERROR_NOT_FOUND when there is no such program. After a failure `out` holds nothing. */
weft_status wf_process_start(wf_process *out, const wf_process_options *options);

/* Queues bytes for the child's input, and never blocks: the two waits below send them while they
 * collect its output, so neither side can stall the other. A child that has closed its input does
 * not get them, which is no failure and raises no SIGPIPE. */
weft_status wf_process_send(wf_process *process, const void *bytes, size_t size);

/* The child sees the end of its input, after what is queued. */
void wf_process_close_input(wf_process *process);

/* Takes the next line of output, without its newline, for the caller to wf_free. `*out` is NULL if
 * time ran out, or if the child has ended and left no more: `ended` tells which. */
weft_status wf_process_read_line(char **out, wf_process *process, double seconds);

/* Waits until the child has ended or time runs out: `ended` tells which. */
weft_status wf_process_wait(wf_process *process, double seconds);

/* Always call this. If the child still runs, its group gets SIGTERM and `grace_seconds` to go. Then
 * whatever is left of the group is killed, and all is released. Keeps the current message. */
void wf_process_end(wf_process *process, double grace_seconds);

/* Starts a program, gives it `input` (or nothing, if NULL), and waits as wf_process_wait does. Its
 * output and errors are collected, whatever `options` says. Call wf_process_end after it. */
weft_status wf_process_run(wf_process *out, const wf_process_options *options, const char *input,
                           double seconds);

#endif
