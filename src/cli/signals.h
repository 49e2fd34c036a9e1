/* Signals that ask the program to stop: SIGINT, SIGTERM, SIGUSR1 and SIGHUP. */
#ifndef WEFT_CLI_SIGNALS_H
#define WEFT_CLI_SIGNALS_H

#include <weft/world.h>

/* From here on such a signal ends the process at once, with 128+N. Weft's files are all safe
 * against that. A file-size limit and a closed pipe become failed writes. */
void signals_install(void);

/* From here on it is only noted, because there is work to save first. */
void signals_defer(void);
bool signals_received(void);

/* Collective. Says that the work was cut short for a signal to some rank, which then decides the
 * exit status of all. */
weft_status signals_obeyed(weft_world *world);
int signals_exit_status(void);

#endif
