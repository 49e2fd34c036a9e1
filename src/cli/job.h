/* The processes that a launcher started together. Without one, this process is the whole job. */
#ifndef WEFT_CLI_JOB_H
#define WEFT_CLI_JOB_H

#include <weft/world.h>

/* Joins the other ranks. From here on only rank 0 prints. */
weft_status job_open(void);

weft_world *job_world(void);

/* Makes one rank's failure everyone's. One that has failed waits only briefly for the rest. */
weft_status job_agree(weft_status status);

/* Prints the job's failure once, and leaves the job. If the ranks have lost touch it ends them all,
 * and does not return. */
void job_close(weft_status status, int exit_status);

#endif
