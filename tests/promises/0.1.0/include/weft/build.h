/* What this build of Weft can do. */
#ifndef WEFT_BUILD_H
#define WEFT_BUILD_H

#include <weft/common.h>

/* What `weft --version` prints below its first line, for people: a line "name: state" for each
 * optional part, and for the instruction sets. It loads the MPI and DuckDB libraries to ask them,
 * and starts neither. `*out` is the caller's to weft_free. */
WEFT_API weft_status weft_build_describe(char **out);

#endif
