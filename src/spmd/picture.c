/* Draws a layout:
 *
 *   [5, 6] on (x=2, y=2, z=2), split (x, y), partial over z
 *         0:3   3:6
 *       +-----+-----+
 *   0:3 | 0+1 | 2+3 |
 *       +-----+-----+
 *   3:5 | 4+5 | 6+7 |
 *       +-----+-----+
 *
 * A cell lists the ranks that hold a part: copies between commas, and a sum's terms with pluses. */
#include "spmd/spec.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    LISTED_RANKS = 8,
    CELL_SIZE = WF_MAX_RANK * 44
};

typedef struct cell {
    char text[CELL_SIZE];
} cell;

/* The axes that cut some dimensions, slowest first, so that counting along them goes in order. */
typedef struct side {
    int first_dim, end_dim;
    int axes[2 * WF_MAX_AXES], axis_count, parts;
} side;

typedef struct grid {
    const wf_layout *layout;
    side down, across;
    int label_width, cell_width;
} grid;

static side side_of(const wf_layout *layout, int first_dim, int end_dim) {
    side s = {first_dim, end_dim, .parts = 1};
    for (int dim = first_dim; dim < end_dim; dim++)
        s.axis_count += wf_layout_cuts(s.axes + s.axis_count, layout, dim);
    for (int i = 0; i < s.axis_count; i++)
        s.parts *= layout->mesh->axes[s.axes[i]].size;
    return s;
}

static void move_to(wf_mesh *holder, const side *s, int part) {
    for (int i = s->axis_count - 1; i >= 0; i--) {
        wf_mesh_axis *axis = &holder->axes[s->axes[i]];
        axis->coordinate = part % axis->size;
        part /= axis->size;
    }
}

static cell label(const grid *g, const side *s, int part) {
    wf_mesh holder = *g->layout->mesh;
    move_to(&holder, s, part);
    wf_box box = wf_layout_seen_by(g->layout, &holder);
    cell c = {""};
    for (int d = s->first_dim; d < s->end_dim; d++) {
        size_t length = strlen(c.text);
        snprintf(c.text + length, CELL_SIZE - length, "%s%" PRId64 ":%" PRId64, length ? ", " : "",
                 box.offsets[d], box.offsets[d] + box.shape.dims[d]);
    }
    return c;
}

static cell holders(const grid *g, int row, int column) {
    wf_mesh holder = *g->layout->mesh;
    move_to(&holder, &g->down, row);
    move_to(&holder, &g->across, column);
    wf_axes copied = wf_layout_axes(g->layout, WF_REPLICATED);
    wf_axes partial = wf_layout_axes(g->layout, WF_PARTIAL);
    int terms = wf_mesh_size(&holder, partial), count = terms * wf_mesh_size(&holder, copied);
    cell c = {""};
    for (int i = 0; i < count && i <= LISTED_RANKS; i++) {
        holder = wf_mesh_peer(&holder, copied, i / terms);
        holder = wf_mesh_peer(&holder, partial, i % terms);
        size_t length = strlen(c.text);
        const char *joint = i == 0 ? "" : i % terms ? "+" : ", ";
        if (i < LISTED_RANKS)
            snprintf(c.text + length, CELL_SIZE - length, "%s%d", joint,
                     wf_mesh_index(&holder, WF_ALL_AXES));
        else
            snprintf(c.text + length, CELL_SIZE - length, "%s... (%d ranks)", joint, count);
    }
    return c;
}

static int wider(int width, cell c) {
    return (int)wf_max(width, (int64_t)strlen(c.text));
}

static void measure(grid *g) {
    for (int column = 0; column < g->across.parts; column++)
        g->cell_width = wider(g->cell_width, label(g, &g->across, column));
    for (int row = 0; row < g->down.parts; row++) {
        g->label_width = wider(g->label_width, label(g, &g->down, row));
        for (int column = 0; column < g->across.parts; column++)
            g->cell_width = wider(g->cell_width, holders(g, row, column));
    }
    g->label_width += g->label_width > 0; /* a space before the grid */
}

static weft_status draw_heading(wf_buffer *out, const grid *g) {
    WF_TRY(wf_buffer_format(out, "\n%*s", g->label_width, ""));
    for (int column = 0; column < g->across.parts; column++)
        WF_TRY(wf_buffer_format(out, "  %-*s", column + 1 < g->across.parts ? g->cell_width + 1 : 0,
                                label(g, &g->across, column).text));
    return WEFT_OK;
}

static weft_status draw_rule(wf_buffer *out, const grid *g) {
    WF_TRY(wf_buffer_format(out, "\n%*s+", g->label_width, ""));
    for (int column = 0; column < g->across.parts; column++)
        for (int i = 0; i < g->cell_width + 3; i++)
            WF_TRY(wf_buffer_append(out, i < g->cell_width + 2 ? "-" : "+", 1));
    return WEFT_OK;
}

weft_status wf_layout_draw(wf_buffer *out, const wf_layout *layout) {
    int dimensions = layout->shape.rank, last = (int)wf_max(dimensions - 1, 0);
    grid g = {layout, side_of(layout, 0, last), side_of(layout, last, dimensions)};
    measure(&g);
    WF_TRY(wf_layout_write(out, layout));
    if (dimensions > 0)
        WF_TRY(draw_heading(out, &g));
    for (int row = 0; row < g.down.parts; row++) {
        WF_TRY(draw_rule(out, &g));
        WF_TRY(wf_buffer_format(out, "\n%-*s|", g.label_width, label(&g, &g.down, row).text));
        for (int column = 0; column < g.across.parts; column++)
            WF_TRY(wf_buffer_format(out, " %-*s |", g.cell_width, holders(&g, row, column).text));
    }
    return draw_rule(out, &g);
}
