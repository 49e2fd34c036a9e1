#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): the C library's own switch */
#include "base/process.h"

#include "base/memory.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STREAMS = 3,
    PIPE_BYTES = 65536,
    MOST_UNREAD_BYTES = 1 << 30
};

/* A child's end is found by looking: waiting for SIGCHLD would take it from the host program. */
static const double LOOK_SECONDS = 0.01;

static void close_once(int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

/* ---- Starting ---- */

static bool is_changed_by(const char *entry, const char *change) {
    size_t length = strcspn(change, "=");
    if (!change[length] && length > 0 && change[length - 1] == '*')
        return strncmp(entry, change, length - 1) == 0;
    return strncmp(entry, change, length) == 0 && entry[length] == '=';
}

static size_t list_length(const char *const *list) {
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

/* `*out` is the caller's to wf_free, and borrows its entries. */
static weft_status make_environment(const char ***out, const char *const *changes) {
    size_t count = list_length((const char *const *)environ);
    const char **entries;
    WF_TRY(WF_NEW(entries, count + list_length(changes) + 1));
    for (size_t i = 0; i < count; i++)
        entries[i] = environ[i];
    for (; changes && *changes; changes++) {
        size_t kept = 0;
        for (size_t i = 0; i < count; i++)
            if (!is_changed_by(entries[i], *changes))
                entries[kept++] = entries[i];
        count = kept;
        if (strchr(*changes, '='))
            entries[count++] = *changes;
    }
    entries[count] = NULL;
    *out = entries;
    return WEFT_OK;
}

/* In a host program with a standard stream closed, a new descriptor may have that number, and be
 * lost when the child's streams are put in place. */
static bool lift_above_streams(int *descriptor) {
    if (*descriptor < 0 || *descriptor >= STREAMS)
        return true;
    int lifted = fcntl(*descriptor, F_DUPFD_CLOEXEC, STREAMS);
    if (lifted < 0)
        return false;
    close(*descriptor);
    *descriptor = lifted;
    return true;
}

/* Leaves at -1 the ends that this kind has no use for. */
static weft_status open_stream(int *ours, int *theirs, wf_redirect redirect, bool is_input) {
    if (redirect.kind == WF_REDIRECT_PIPE || redirect.kind == WF_REDIRECT_LIFELINE) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) != 0)
            return wf_fail_system(errno, "cannot make a pipe");
        *ours = ends[is_input];
        *theirs = ends[!is_input];
        if (fcntl(*ours, F_SETFL, O_NONBLOCK) != 0)
            return wf_fail_system(errno, "cannot make a pipe");
    } else if (redirect.kind != WF_REDIRECT_INHERIT) {
        const char *path = redirect.kind == WF_REDIRECT_FILE ? redirect.path : "/dev/null";
        *theirs =
            open(path, O_CLOEXEC | (is_input ? O_RDONLY : O_WRONLY | O_CREAT | O_APPEND), 0666);
        if (*theirs < 0)
            return wf_fail_system(errno, "cannot open %s", path);
    }
    if (!lift_above_streams(ours) || !lift_above_streams(theirs))
        return wf_fail_system(errno, "cannot open a stream for a child process");
    return WEFT_OK;
}

/* These three return 0 or an errno value. */
static int plan_descriptors(posix_spawn_file_actions_t *actions, const int *streams,
                            const char *folder) {
    int error = 0;
    for (int stream = 0; stream < STREAMS && !error; stream++)
        if (streams[stream] >= 0)
            error = posix_spawn_file_actions_adddup2(actions, streams[stream], stream);
    if (!error && folder)
        error = posix_spawn_file_actions_addchdir_np(actions, folder);
    return error ? error : posix_spawn_file_actions_addclosefrom_np(actions, STREAMS);
}

static int plan_signals(posix_spawnattr_t *attributes) {
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    int error = posix_spawnattr_setsigmask(attributes, &none);
    if (!error)
        error = posix_spawnattr_setsigdefault(attributes, &all);
    short flags = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP;
    return error ? error : posix_spawnattr_setflags(attributes, flags);
}

static int spawn(pid_t *id, const wf_process_options *options, const int *streams,
                 const char **environment) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error = posix_spawnattr_init(&attributes);
    if (!error) {
        error = plan_descriptors(&actions, streams, options->folder);
        if (!error)
            error = plan_signals(&attributes);
        if (!error)
            error = posix_spawnp(id, options->arguments[0], &actions, &attributes,
                                 (char *const *)options->arguments, (char *const *)environment);
        posix_spawnattr_destroy(&attributes);
    }
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* Has the kernel signal the child's group when our end of its input closes. PR_SET_PDEATHSIG would
 * need a fork, reach only the child itself, and fire when the thread that started it ends. */
static weft_status tie_lifeline(wf_process *process, int theirs) {
    WF_SWAP(process->lifeline, process->pipes[STDIN_FILENO]);
    if (fcntl(theirs, F_SETOWN, -process->id) == 0 && fcntl(theirs, F_SETSIG, SIGTERM) == 0 &&
        fcntl(theirs, F_SETFL, O_ASYNC) == 0)
        return WEFT_OK;
    weft_status status = wf_fail_system(errno, "cannot tie a child process to this one");
    wf_process_end(process, 0);
    return status;
}

weft_status wf_process_start(wf_process *out, const wf_process_options *options) {
    *out = (wf_process){0};
    const char *program = options->arguments[0];
    if (options->folder && access(options->folder, X_OK) != 0)
        return wf_fail_system(errno, "cannot run %s in %s", program, options->folder);
    wf_process process = {.pipes = {-1, -1, -1}, .lifeline = -1};
    const wf_redirect redirects[STREAMS] = {options->input, options->output, options->errors};
    int theirs[STREAMS] = {-1, -1, -1};
    const char **environment = NULL;
    weft_status status;
    WF_CHECK(make_environment(&environment, options->environment));
    for (int stream = 0; stream < STREAMS; stream++)
        WF_CHECK(open_stream(&process.pipes[stream], &theirs[stream], redirects[stream],
                             stream == STDIN_FILENO));
    int error = spawn(&process.id, options, theirs, environment);
    if (error == ENOENT && !strchr(program, '/'))
        status = wf_fail(WEFT_ERROR_NOT_FOUND, "cannot run %s: it is not on PATH", program);
    else if (error)
        status = wf_fail_system(error, "cannot run %s", program);
    WF_CHECK(status);
    *out = process;
    process = (wf_process){.pipes = {-1, -1, -1}}; /* they are `out`'s now */
    if (options->input.kind == WF_REDIRECT_LIFELINE)
        status = tie_lifeline(out, theirs[STDIN_FILENO]);
done:
    for (int stream = 0; stream < STREAMS; stream++) {
        close_once(&theirs[stream]);
        close_once(&process.pipes[stream]);
    }
    wf_free(environment);
    return status;
}

/* ---- Talking and waiting ---- */

static ssize_t write_without_sigpipe(int descriptor, const char *bytes, size_t size) {
    sigset_t broken, before;
    sigemptyset(&broken);
    sigaddset(&broken, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken, &before);
    ssize_t written = write(descriptor, bytes, size);
    int error = errno;
    if (written < 0 && error == EPIPE)
        sigtimedwait(&broken, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return written;
}

static void feed(wf_process *process) {
    int *end = &process->pipes[STDIN_FILENO];
    while (*end >= 0 && process->input_sent < process->input.length) {
        ssize_t written = write_without_sigpipe(*end, process->input.data + process->input_sent,
                                                process->input.length - process->input_sent);
        if (written >= 0)
            process->input_sent += (size_t)written;
        else if (errno == EAGAIN || errno == EINTR)
            return;
        else
            close_once(end);
    }
    process->input.length = process->input_sent = 0;
    if (process->input_complete)
        close_once(end);
}

/* One read, so that a child that never pauses cannot hold off a time-out. */
static weft_status collect(wf_buffer *buffer, int *end) {
    if (*end < 0)
        return WEFT_OK;
    char bytes[PIPE_BYTES];
    ssize_t count = read(*end, bytes, sizeof bytes);
    if (count < 0 && errno != EAGAIN && errno != EINTR)
        return wf_fail_system(errno, "cannot read from a child process");
    if (count == 0)
        close_once(end);
    if (buffer->length > MOST_UNREAD_BYTES)
        return wf_fail(WEFT_ERROR_FORMAT, "a child process wrote more than %s in one piece",
                       wf_label_bytes(MOST_UNREAD_BYTES).text);
    return count > 0 ? wf_buffer_append(buffer, bytes, (size_t)count) : WEFT_OK;
}

/* Leaves the child unreaped, so that no other group can get its number before wf_process_end.
 * Returns 0 or an errno value. */
static int look_for_end(wf_process *process) {
    siginfo_t info = {0};
    if (waitid(P_PID, (id_t)process->id, &info, WEXITED | WNOHANG | WNOWAIT) != 0)
        return errno;
    if (info.si_pid == process->id) {
        process->ended = true;
        process->signal = info.si_code == CLD_EXITED ? 0 : info.si_status;
        process->exit_status = process->signal ? 128 + process->signal : info.si_status;
    }
    return 0;
}

/* Moves what can be moved, after waiting a little for the chance. */
static weft_status advance(wf_process *process, double seconds) {
    struct pollfd ends[STREAMS] = {
        {process->input.length ? process->pipes[STDIN_FILENO] : -1, POLLOUT},
        {process->pipes[STDOUT_FILENO], POLLIN},
        {process->pipes[STDERR_FILENO], POLLIN}};
    if (poll(ends, STREAMS, (int)ceil(1000 * fmax(0, fmin(seconds, LOOK_SECONDS)))) < 0 &&
        errno != EINTR)
        return wf_fail_system(errno, "cannot wait for a child process");
    feed(process);
    int error = look_for_end(process);
    if (error)
        return wf_fail_system(error, "cannot wait for a child process; is SIGCHLD ignored?");
    size_t before;
    do {
        before = process->output.length + process->errors.length;
        WF_TRY(collect(&process->output, &process->pipes[STDOUT_FILENO]));
        WF_TRY(collect(&process->errors, &process->pipes[STDERR_FILENO]));
    } while (process->ended && process->output.length + process->errors.length > before);
    return WEFT_OK;
}

weft_status wf_process_send(wf_process *process, const void *bytes, size_t size) {
    WF_TRY(wf_buffer_append(&process->input, bytes, size));
    feed(process);
    return WEFT_OK;
}

void wf_process_close_input(wf_process *process) {
    process->input_complete = true;
    feed(process);
}

static weft_status take_line(char **out, wf_buffer *buffer, size_t length) {
    WF_TRY(WF_NEW(*out, length + 1));
    memcpy(*out, buffer->data, length);
    size_t taken = length + (length < buffer->length);
    buffer->length -= taken;
    memmove(buffer->data, buffer->data + taken, buffer->length + 1);
    return WEFT_OK;
}

weft_status wf_process_read_line(char **out, wf_process *process, double seconds) {
    *out = NULL;
    wf_buffer *output = &process->output;
    double deadline = wf_system_seconds() + seconds;
    size_t searched = 0;
    for (bool late = false;; late = wf_system_seconds() >= deadline) {
        size_t fresh = output->length - searched;
        const char *end = fresh ? memchr(output->data + searched, '\n', fresh) : NULL;
        if (end)
            return take_line(out, output, (size_t)(end - output->data));
        if (process->ended && output->length)
            return take_line(out, output, output->length);
        if (process->ended || late)
            return WEFT_OK;
        searched = output->length;
        WF_TRY(advance(process, deadline - wf_system_seconds()));
    }
}

weft_status wf_process_wait(wf_process *process, double seconds) {
    double deadline = wf_system_seconds() + seconds;
    for (bool late = false; !process->ended && !late; late = wf_system_seconds() >= deadline)
        WF_TRY(advance(process, deadline - wf_system_seconds()));
    return WEFT_OK;
}

/* ---- Ending ---- */

void wf_process_end(wf_process *process, double grace_seconds) {
    if (process->id <= 0)
        return;
    for (int stream = 0; stream < STREAMS; stream++)
        close_once(&process->pipes[stream]);
    /* If the host program has reaped the child, its number may be another's by now. */
    bool is_ours = look_for_end(process) == 0;
    if (is_ours && !process->ended && grace_seconds > 0) {
        kill(-process->id, SIGTERM);
        double deadline = wf_system_seconds() + grace_seconds;
        while (is_ours && !process->ended && wf_system_seconds() < deadline) {
            poll(NULL, 0, (int)(1000 * LOOK_SECONDS));
            is_ours = look_for_end(process) == 0;
        }
    }
    if (is_ours) {
        kill(-process->id, SIGKILL);
        kill(process->id, SIGKILL); /* it may have left its group */
        while (waitpid(process->id, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    close_once(&process->lifeline); /* last, since a second SIGTERM makes mpirun drop its ranks */
    wf_buffer_release(&process->input);
    wf_buffer_release(&process->output);
    wf_buffer_release(&process->errors);
    *process = (wf_process){0};
}

weft_status wf_process_run(wf_process *out, const wf_process_options *options, const char *input,
                           double seconds) {
    wf_process_options piped = *options;
    piped.input.kind = piped.output.kind = piped.errors.kind = WF_REDIRECT_PIPE;
    WF_TRY(wf_process_start(out, &piped));
    /* So that both are texts, even if the child writes nothing. */
    WF_TRY(wf_buffer_append(&out->output, "", 0));
    WF_TRY(wf_buffer_append(&out->errors, "", 0));
    if (input)
        WF_TRY(wf_process_send(out, input, strlen(input)));
    wf_process_close_input(out);
    return wf_process_wait(out, seconds);
}
