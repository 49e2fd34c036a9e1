#include "spmd/route.h"

#include "base/memory.h"

wf_piece wf_route_piece(const wf_route *route, const wf_mesh *source, const wf_mesh *target) {
    wf_box held = wf_layout_seen_by(route->from, source);
    wf_box needed = wf_layout_seen_by(route->to, target);
    wf_piece piece = {.box = wf_box_overlap(&held, &needed)};
    if (wf_mesh_index(source, route->zeroed) != 0)
        return piece;
    int64_t elements = wf_shape_elements(&piece.box.shape);
    int sharers = wf_mesh_size(source, route->sharing);
    int index = wf_mesh_index(source, route->sharing);
    piece.first = index * (elements / sharers) + wf_min(index, elements % sharers);
    piece.count = elements / sharers + (index < elements % sharers);
    return piece;
}

/* The axes that make the same first cuts of a dimension in both layouts. */
static wf_axes cut_alike(const wf_route *route) {
    wf_axes alike = 0;
    for (int dim = 0; dim < route->from->shape.rank; dim++) {
        int before[WF_MAX_AXES], after[WF_MAX_AXES];
        int64_t count =
            wf_min(wf_layout_cuts(before, route->from, dim), wf_layout_cuts(after, route->to, dim));
        for (int i = 0; i < count && before[i] == after[i]; i++)
            alike |= WF_AXIS(before[i]);
    }
    return alike;
}

/* With uneven and empty shards, only looking tells along which of `recut` a piece really moves. */
static wf_axes find_crossings(const wf_route *route, wf_axes split) {
    const wf_mesh *mesh = route->from->mesh;
    wf_axes possible = route->recut & ~cut_alike(route), found = 0;
    for (int s = 0; found != possible && s < wf_mesh_size(mesh, split); s++) {
        wf_mesh source = wf_mesh_peer(mesh, split, s);
        wf_box held = wf_layout_seen_by(route->from, &source);
        for (int t = 0; t < wf_mesh_size(mesh, possible); t++) {
            wf_mesh target = wf_mesh_peer(&source, possible, t);
            wf_box needed = wf_layout_seen_by(route->to, &target);
            wf_box shared = wf_box_overlap(&held, &needed);
            for (int a = 0; wf_shape_elements(&shared.shape) > 0 && a < mesh->axis_count; a++)
                if (source.axes[a].coordinate != target.axes[a].coordinate)
                    found |= WF_AXIS(a);
        }
    }
    return found;
}

wf_route wf_route_plan(const wf_layout *to, const wf_layout *from) {
    wf_route route = {.to = to, .from = from, .delivery = WF_ALL_GATHER};
    if (wf_shape_elements(&from->shape) == 0)
        return route;
    wf_axes wide = wf_mesh_wide_axes(from->mesh);
    wf_axes was_split = wide & wf_layout_axes(from, WF_SPLIT);
    wf_axes is_split = wide & wf_layout_axes(to, WF_SPLIT);
    wf_axes is_copied = wide & wf_layout_axes(to, WF_REPLICATED);
    route.summed = wf_layout_axes(from, WF_PARTIAL) & (is_split | is_copied);
    route.sharing = route.summed ? is_copied & ~was_split : 0;
    route.recut = was_split & is_split;
    route.zeroed = wide & wf_layout_axes(from, WF_REPLICATED) & wf_layout_axes(to, WF_PARTIAL);
    wf_axes moved = (was_split & is_copied) | find_crossings(&route, was_split | is_split);
    route.crossed = moved | route.sharing;
    if (route.crossed & is_split)
        route.delivery = WF_ALL_TO_ALL;

    /* An all-reduce repeats its sums in each replica. With two terms that sends no more. */
    bool as_cheap = route.sharing == route.summed || wf_mesh_size(from->mesh, route.summed) == 2;
    if (route.summed && !(route.summed & is_split) && !moved && as_cheap) {
        route.delivery = WF_ALL_REDUCE;
        route.crossed = route.summed;
        route.summed = route.sharing = 0;
    }
    return route;
}
