#include "support/test.h"

#include "base/memory.h"
#include "base/process.h"
#include "io/file.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define SHELL(script) LIST("sh", "-c", script)

static void expect_output(wf_process_options options, const char *expected) {
    wf_process child;
    assert_ok(wf_process_run(&child, &options, NULL, INFINITY));
    assert_string_equal(child.errors.data, "");
    assert_string_equal(child.output.data, expected);
    wf_process_end(&child, 0);
}

static wf_process start_piped(const char *const *arguments) {
    wf_process child;
    wf_process_options options = {arguments, .input = {WF_REDIRECT_PIPE},
                                  .output = {WF_REDIRECT_PIPE}};
    assert_ok(wf_process_start(&child, &options));
    return child;
}

static void expect_line(wf_process *child, const char *expected) {
    char *line;
    assert_ok(wf_process_read_line(&line, child, INFINITY));
    assert_non_null(line);
    assert_string_equal(line, expected);
    wf_free(line);
}

static void arguments_stay_text(void **state) {
    (void)state;
    expect_output((wf_process_options){LIST("printf", "%s|", "a b", "$(x) '\"", "")},
                  "a b|$(x) '\"||");
}

static void the_end_is_reported(void **state) {
    (void)state;
    wf_process child;
    wf_process_options options = {SHELL("cat >&2; exit 3")};
    assert_ok(wf_process_run(&child, &options, "why", INFINITY));
    assert_true(child.ended && child.exit_status == 3 && child.signal == 0);
    assert_string_equal(child.errors.data, "why");
    wf_process_end(&child, 0);

    child = start_piped(LIST("cat"));
    assert_ok(wf_process_wait(&child, 0.02));
    assert_false(child.ended);
    kill(child.id, SIGUSR1);
    assert_ok(wf_process_wait(&child, INFINITY));
    assert_true(child.signal == SIGUSR1 && child.exit_status == 128 + SIGUSR1);
    wf_process_end(&child, 0);
}

static void failures_to_start_name_the_cause(void **state) {
    (void)state;
    wf_process child;
    wf_process_options options = {LIST("weft-no-such-program")};
    assert_fails(wf_process_start(&child, &options), WEFT_ERROR_NOT_FOUND, "not on PATH");
    wf_process_end(&child, 0);
    test_write("plain", "text");
    options.arguments = LIST("./plain");
    assert_fails(wf_process_start(&child, &options), WEFT_ERROR_IO, "cannot run ./plain");
    options = (wf_process_options){LIST("true"), .folder = "absent"};
    assert_fails(wf_process_start(&child, &options), WEFT_ERROR_NOT_FOUND, "in absent");
}

static void the_environment_is_chosen(void **state) {
    (void)state;
    const char *const *names = LIST("WF_A", "WF_AB", "WF_B", "WF_C_1", "WF_C_2");
    for (; *names; names++)
        setenv(*names, "old", 1);
    expect_output((wf_process_options){SHELL("echo $WF_A $WF_AB ${WF_B-no} ${WF_C_1-no} $WF_C_2"),
                                       LIST("WF_A=new", "WF_B", "WF_C_*", "WF_C_2=x*")},
                  "new old no no x*\n");
}

static void signals_and_descriptors_are_not_inherited(void **state) {
    (void)state;
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    signal(SIGUSR1, SIG_IGN);
    wf_process child = start_piped(LIST("cat"));
    signal(SIGUSR1, SIG_DFL);
    sigprocmask(SIG_SETMASK, &before, NULL);
    kill(child.id, SIGUSR1);
    wf_process_close_input(&child);
    assert_ok(wf_process_wait(&child, INFINITY));
    assert_int_equal(child.signal, SIGUSR1);
    wf_process_end(&child, 0);

    assert_int_equal(dup2(STDOUT_FILENO, 77), 77);
    expect_output((wf_process_options){SHELL("test -e /proc/$$/fd/77 || echo closed")}, "closed\n");
    close(77);
}

static void files_are_named_from_our_folder(void **state) {
    (void)state;
    test_write("in", "one\n");
    test_write("inner/in", "two\n");
    wf_process child;
    wf_process_options options = {
        SHELL("cat; cat in >&2"), .folder = "inner", .input = {WF_REDIRECT_FILE, "in"},
        .output = {WF_REDIRECT_FILE, "log"}, .errors = {WF_REDIRECT_FILE, "log"}};
    assert_ok(wf_process_start(&child, &options));
    assert_ok(wf_process_wait(&child, INFINITY));
    wf_process_end(&child, 0);
    wf_buffer log = {0};
    assert_ok(wf_file_load(&log, "log", 100));
    assert_string_equal(log.data, "one\ntwo\n");
    wf_buffer_release(&log);
}

static void lines_flow_both_ways_past_the_pipes_size(void **state) {
    (void)state;
    static char text[100000];
    memset(text, 'x', sizeof text - 1);
    wf_process child = start_piped(LIST("cat"));
    char *line;
    assert_ok(wf_process_read_line(&line, &child, 0));
    assert_true(!line && !child.ended);
    for (int i = 0; i < 8; i++) {
        assert_ok(wf_process_send(&child, text, strlen(text)));
        assert_ok(wf_process_send(&child, "\n", 1));
    }
    assert_ok(wf_process_send(&child, "last", 4));
    wf_process_close_input(&child);
    for (int i = 0; i < 8; i++)
        expect_line(&child, text);
    expect_line(&child, "last");
    assert_ok(wf_process_read_line(&line, &child, INFINITY));
    assert_true(!line && child.ended);
    wf_process_end(&child, 0);
}

static void a_child_that_does_not_read_raises_no_sigpipe(void **state) {
    (void)state;
    wf_process child = start_piped(LIST("true"));
    assert_ok(wf_process_wait(&child, INFINITY));
    assert_ok(wf_process_send(&child, "late\n", 5));
    wf_process_end(&child, 0);
}

static void the_whole_group_is_ended(void **state) {
    (void)state;
    assert_int_equal(mkfifo("held", 0600), 0);
    wf_process child = start_piped(SHELL("trap '' TERM; sleep 1000 >held & echo ready; wait"));
    int held = open("held", O_RDONLY);
    expect_line(&child, "ready");
    wf_process_end(&child, 0.05);
    char byte;
    assert_int_equal(read(held, &byte, 1), 0); /* which waits for the grandchild to go */
    close(held);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arguments_stay_text),
        cmocka_unit_test(the_end_is_reported),
        test_in_scratch(failures_to_start_name_the_cause),
        cmocka_unit_test(the_environment_is_chosen),
        cmocka_unit_test(signals_and_descriptors_are_not_inherited),
        test_in_scratch(files_are_named_from_our_folder),
        cmocka_unit_test(lines_flow_both_ways_past_the_pipes_size),
        cmocka_unit_test(a_child_that_does_not_read_raises_no_sigpipe),
        test_in_scratch(the_whole_group_is_ended),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
