#include "signals.h"

#include "command.h"
#include "console.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* Atomic, because the handler may run on any thread. */
static atomic_bool deferred;
static atomic_int received;
static bool on_terminal;
static int obeyed;

static void handle(int number) {
    if (deferred) {
        int none = 0;
        atomic_compare_exchange_strong(&received, &none, number);
        return;
    }
    /* On a terminal, leave the live line. */
    ssize_t written = on_terminal ? write(STDERR_FILENO, "\n", 1) : 0;
    (void)written;
    _exit(EXIT_SIGNAL_BASE + number);
}

static void set_action(int number, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaction(number, &action, NULL);
}

void signals_install(void) {
    on_terminal = console_is_live();
    deferred = false;
    set_action(SIGINT, handle);
    set_action(SIGTERM, handle);
    set_action(SIGUSR1, handle);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* not nohup */
        set_action(SIGHUP, handle);
    set_action(SIGXFSZ, SIG_IGN);
    set_action(SIGPIPE, SIG_IGN);
}

void signals_defer(void) {
    deferred = true;
}

bool signals_received(void) {
    return received != 0;
}

weft_status signals_obeyed(weft_world *world) {
    double number = received;
    CLI_TRY(weft_world_max(world, &number, 1));
    obeyed = (int)number;
    return WEFT_OK;
}

int signals_exit_status(void) {
    return obeyed ? EXIT_SIGNAL_BASE + obeyed : EXIT_DONE;
}
