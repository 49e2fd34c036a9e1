/* What a short run may be. Each reads its inputs in the working folder, and writes only in `work`.
 */
#ifndef WF_TESTS_FAULTS_SCENARIOS_H
#define WF_TESTS_FAULTS_SCENARIOS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct scenario {
    const char *name;
    const char *config;   /* fields of config.json, whose model is also in the folder `base` */
    const char *training; /* settings; NULL only generates, and leaves the disk alone */
    const char *judged;   /* the settings with which a model is then evaluated, or generates */
    bool exports_twice;   /* at its stop too, so that the last export replaces one */
} scenario;

/* The first is the plain one. */
extern const scenario scenarios[];
extern const size_t scenario_count;

void scenario_write_inputs(const scenario *chosen);

#endif
