#include "console.h"

#include <weft/common.h>

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define ERASE_TO_END "\033[K"

static const double LIVE_SECONDS = 0.1, LOG_SECONDS = 10;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_live, is_muted, showing;
static double last_write;

double console_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

bool console_is_live(void) {
    return is_live;
}

void console_mute(bool muted) {
    pthread_mutex_lock(&lock);
    is_muted = muted;
    pthread_mutex_unlock(&lock);
}

/* The bytes of `text` that fit on the terminal's line. The last column stays empty, since writing
 * there may wrap, and a character beyond ASCII is given two in case it is wide. */
static int fitting_length(const char *text) {
    struct winsize size;
    int room = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
    int length = 0;
    for (; (unsigned char)text[length] >= ' '; length++) {
        unsigned char byte = (unsigned char)text[length];
        bool continues = (byte & 0xC0) == 0x80;
        room -= continues ? 0 : byte < 0x80 ? 1 : 2;
        if (room < 1)
            break;
    }
    return length;
}

static void erase(void) {
    if (showing)
        fputs("\r" ERASE_TO_END, stderr);
    showing = false;
}

void console_clear(void) {
    pthread_mutex_lock(&lock);
    erase();
    pthread_mutex_unlock(&lock);
}

void console_line(const char *format, ...) {
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&lock);
    erase();
    if (!is_muted)
        fprintf(stderr, "%s\n", text);
    last_write = console_seconds();
    pthread_mutex_unlock(&lock);
}

void console_progress(const char *text) {
    pthread_mutex_lock(&lock);
    double now = console_seconds();
    if (!is_muted && is_live && (!showing || now - last_write >= LIVE_SECONDS)) {
        fprintf(stderr, "\r%.*s" ERASE_TO_END, fitting_length(text), text);
        showing = true;
        last_write = now;
    } else if (!is_muted && !is_live && now - last_write >= LOG_SECONDS) {
        fprintf(stderr, "%s\n", text);
        last_write = now;
    }
    pthread_mutex_unlock(&lock);
}

static void show_message(weft_log_level level, const char *message, void *user) {
    (void)user;
    if (level == WEFT_LOG_PROGRESS)
        console_progress(message);
    else
        console_line("%s%s", level == WEFT_LOG_WARNING ? "warning: " : "", message);
}

void console_open(void) {
    const char *terminal = getenv("TERM");
    is_live = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    last_write = console_seconds();
    weft_log_set(show_message, NULL);
}
