/* Running the tree. Each turn of a loop, macro and captured block has a scope; `if` has none. */
#include "text/template/builtin.h"
#include "text/template/syntax.h"

#include "base/memory.h"

typedef struct renderer {
    wf_work work;
    wf_rendering *out;
    int captures; /* around the statement that is running: what it writes is not yet output */
    bool in_turn;
} renderer;

typedef enum flow {
    GO_ON,
    BREAK,
    CONTINUE
} flow;

static wf_value evaluate(renderer *r, const wf_syntax *node, const wf_map *scope);
static flow execute(renderer *r, const wf_syntax *statements, wf_map *scope);

/* In the work's memory, since a macro may outlive the block that defined it. NULL on failure. */
static wf_map *open_scope(renderer *r, const wf_map *outer) {
    wf_map *scope = wf_work_alloc(&r->work, 1, sizeof *scope);
    if (scope)
        scope->outer = outer;
    return scope;
}

static wf_value look_up(renderer *r, wf_bytes name, const wf_map *scope) {
    for (; scope; scope = scope->outer) {
        const wf_value *found = wf_map_find(&r->work, scope, wf_string(name));
        if (found)
            return *found;
    }
    const wf_builtin *function = wf_builtin_find(wf_functions, name);
    return function ? (wf_value){WF_BUILTIN, .builtin = {function}} : wf_undefined(name);
}

static size_t chain_length(const wf_syntax *node) {
    size_t length = 0;
    for (; node; node = node->next)
        length++;
    return length;
}

static void add_keywords(renderer *r, wf_map *keywords, wf_value dict) {
    if (dict.kind != WF_DICT)
        wf_value_refuse(&r->work, "take keywords from", dict);
    for (size_t i = 0; dict.kind == WF_DICT && i < dict.map->count; i++)
        wf_map_set(&r->work, keywords, dict.map->entries[i].key, dict.map->entries[i].value);
}

static wf_arguments evaluate_arguments(renderer *r, const wf_syntax *first, const wf_map *scope) {
    wf_arguments arguments = {0};
    wf_value list = wf_list_new(&r->work, WF_LIST, chain_length(first));
    for (const wf_syntax *node = first; node; node = node->next) {
        if (node->kind == WF_SYNTAX_KEYWORD)
            wf_map_set(&r->work, &arguments.keywords, wf_string(node->name),
                       evaluate(r, node->a, scope));
        else if (node->kind == WF_SYNTAX_KEYWORDS)
            add_keywords(r, &arguments.keywords, evaluate(r, node->a, scope));
        else
            wf_list_add(&r->work, &list, evaluate(r, node, scope));
    }
    arguments.positional = list.list;
    return arguments;
}

static wf_value evaluate_dict(renderer *r, const wf_syntax *node, const wf_map *scope) {
    wf_values parts = evaluate_arguments(r, node->a, scope).positional;
    wf_value dict = wf_map_new(&r->work, WF_DICT);
    for (size_t i = 0; i + 1 < parts.count; i += 2)
        wf_map_set(&r->work, dict.map, parts.items[i], parts.items[i + 1]);
    return dict;
}

static wf_value capture(renderer *r, const wf_syntax *statements, wf_map *scope) {
    size_t start = r->work.text.length;
    r->captures++;
    execute(r, statements, scope);
    r->captures--;
    return wf_work_take(&r->work, start);
}

static wf_value call_macro(renderer *r, wf_value macro, const wf_arguments *given) {
    const wf_syntax *definition = macro.macro.definition;
    wf_map *scope = open_scope(r, macro.macro.scope);
    size_t index = 0, bound = 0;
    int line = r->work.line;
    for (const wf_syntax *each = definition->a; each && scope; each = each->next, index++) {
        wf_value name = wf_string(each->name);
        const wf_value *value = index < given->positional.count
                                    ? &given->positional.items[index]
                                    : wf_map_find(&r->work, &given->keywords, name);
        bound += value != NULL;
        wf_map_set(&r->work, scope, name,
                   value     ? *value
                   : each->a ? evaluate(r, each->a, scope)
                             : wf_undefined(each->name));
    }
    r->work.line = line;
    if (bound < given->positional.count + given->keywords.count)
        return wf_work_fail(&r->work,
                            "the macro '%.*s' has no parameter for one of these arguments",
                            WF_BYTES(definition->name));
    return capture(r, definition->b, scope);
}

static wf_value call(renderer *r, const wf_syntax *node, wf_value callee,
                     const wf_arguments *given) {
    if (callee.kind == WF_MACRO)
        return call_macro(r, callee, given);
    if (callee.kind == WF_BUILTIN)
        return wf_builtin_call(&r->work, callee.builtin.row,
                               callee.builtin.self ? *callee.builtin.self : (wf_value){WF_ABSENT},
                               given);
    if (callee.kind != WF_UNDEFINED)
        return wf_value_refuse(&r->work, "call", callee);
    return wf_work_unsupported(
        &r->work, node->a->kind == WF_SYNTAX_ATTRIBUTE ? "method" : "function", callee.text);
}

/* For the kinds that always start with their part `a`, whose value this is. */
static wf_value apply(renderer *r, const wf_syntax *node, wf_value a, const wf_map *scope) {
    wf_work *work = &r->work;
    bool has_arguments = node->kind == WF_SYNTAX_CALL || node->kind == WF_SYNTAX_FILTER ||
                         node->kind == WF_SYNTAX_TEST;
    wf_arguments given = has_arguments ? evaluate_arguments(r, node->b, scope) : (wf_arguments){0};
    const wf_value rest[] = {evaluate(r, has_arguments ? NULL : node->b, scope),
                             evaluate(r, node->c, scope), evaluate(r, node->d, scope)};
    work->line = node->line;
    if (!wf_work_ok(work))
        return a;
    switch (node->kind) {
    case WF_SYNTAX_ATTRIBUTE:
        return wf_value_attribute(work, a, node->name);
    case WF_SYNTAX_ITEM:
        return wf_value_item(work, a, rest[0]);
    case WF_SYNTAX_SLICE:
        return wf_value_slice(work, a, rest);
    case WF_SYNTAX_CALL:
        return call(r, node, a, &given);
    case WF_SYNTAX_FILTER:
        return wf_filter_apply(work, node->name, a, &given);
    case WF_SYNTAX_TEST:
        return wf_boolean(wf_test_apply(work, node->name, a, &given));
    case WF_SYNTAX_NOT:
        return wf_boolean(!wf_value_is_true(a));
    case WF_SYNTAX_SIGN:
        if (!wf_value_is_number(a))
            return wf_value_refuse(work, "put a sign on", a);
        return wf_value_operate(work, "*", wf_integer(node->name.data[0] == '-' ? -1 : 1), a);
    default:
        wf_work_spend(work, rest[0].kind == WF_STRING ? rest[0].text.length / 64 : 0);
        return wf_value_operate(work, node->name.data, a, rest[0]);
    }
}

static wf_value evaluate_kind(renderer *r, const wf_syntax *node, const wf_map *scope) {
    switch (node->kind) {
    case WF_SYNTAX_LITERAL:
        return node->value;
    case WF_SYNTAX_NAME:
        return look_up(r, node->name, scope);
    case WF_SYNTAX_LIST:
    case WF_SYNTAX_TUPLE:
        return (wf_value){node->kind == WF_SYNTAX_LIST ? WF_LIST : WF_TUPLE,
                          .list = evaluate_arguments(r, node->a, scope).positional};
    case WF_SYNTAX_DICT:
        return evaluate_dict(r, node, scope);
    case WF_SYNTAX_AND:
    case WF_SYNTAX_OR: {
        wf_value a = evaluate(r, node->a, scope);
        return wf_value_is_true(a) == (node->kind == WF_SYNTAX_OR) ? a
                                                                   : evaluate(r, node->b, scope);
    }
    case WF_SYNTAX_CHOICE:
        if (wf_value_is_true(evaluate(r, node->b, scope)))
            return evaluate(r, node->a, scope);
        return node->c ? evaluate(r, node->c, scope) : wf_undefined(wf_bytes_of("else"));
    case WF_SYNTAX_CAPTURE:
        return capture(r, node->a, open_scope(r, scope));
    default:
        return apply(r, node, evaluate(r, node->a, scope), scope);
    }
}

/* No node gives WF_ABSENT. */
static wf_value evaluate(renderer *r, const wf_syntax *node, const wf_map *scope) {
    if (!node || !wf_work_enter(&r->work))
        return (wf_value){WF_ABSENT};
    wf_value value = evaluate_kind(r, node, scope);
    wf_work_leave(&r->work);
    return value;
}

static void assign(renderer *r, const wf_syntax *target, wf_value value, wf_map *scope) {
    wf_work *work = &r->work;
    if (target->kind == WF_SYNTAX_NAME) {
        wf_map_set(work, scope, wf_string(target->name), value);
    } else if (target->kind == WF_SYNTAX_ATTRIBUTE) {
        wf_value object = evaluate(r, target->a, scope);
        if (object.kind == WF_NAMESPACE)
            wf_map_set(work, object.map, wf_string(target->name), value);
        else
            wf_value_refuse(work, "set an attribute of", object);
    } else {
        wf_values parts = wf_value_items(work, value);
        if (parts.count != chain_length(target->a))
            wf_work_fail(work, "cannot unpack %zu values into %zu names", parts.count,
                         chain_length(target->a));
        const wf_syntax *each = target->a;
        for (size_t i = 0; each && i < parts.count; i++, each = each->next)
            assign(r, each, parts.items[i], scope);
    }
}

static void add_span(renderer *r, wf_spans *spans, size_t start) {
    if (r->work.text.length > start &&
        wf_work_check(&r->work, WF_RESERVE(spans->items, spans->capacity, spans->count + 1)))
        spans->items[spans->count++] = (wf_span){start, r->work.text.length};
}

static bool is_assistant(renderer *r, wf_value item) {
    const wf_value *role = item.kind == WF_DICT
                               ? wf_map_find(&r->work, item.map, wf_string(wf_bytes_of("role")))
                               : NULL;
    return role && role->kind == WF_STRING && wf_bytes_are(role->text, "assistant");
}

static flow execute_turn(renderer *r, const wf_syntax *body, wf_value item, wf_map *scope) {
    if (r->captures > 0 || r->in_turn || !is_assistant(r, item))
        return execute(r, body, scope);
    size_t start = r->work.text.length;
    r->in_turn = true;
    flow next = execute(r, body, scope);
    r->in_turn = false;
    add_span(r, &r->out->turns, start);
    return next;
}

/* The loop's items, without those that fail its condition. */
static wf_values choose_items(renderer *r, const wf_syntax *loop, wf_map *inner) {
    wf_values all = wf_value_items(&r->work, evaluate(r, loop->b, inner));
    if (!loop->c)
        return all;
    wf_value chosen = wf_list_new(&r->work, WF_LIST, all.count);
    for (size_t i = 0; i < all.count && wf_work_ok(&r->work); i++) {
        assign(r, loop->a, all.items[i], inner);
        if (wf_value_is_true(evaluate(r, loop->c, inner)))
            wf_list_add(&r->work, &chosen, all.items[i]);
    }
    return chosen.list;
}

static flow execute_for(renderer *r, const wf_syntax *node, const wf_map *scope) {
    wf_map *inner = open_scope(r, scope);
    wf_loop_state *loop = wf_work_alloc(&r->work, 1, sizeof *loop);
    if (!inner || !loop)
        return GO_ON;
    loop->all = choose_items(r, node, inner);
    bool has_finished_a_turn = false;
    for (size_t i = 0; i < loop->all.count && wf_work_spend(&r->work, 1); i++) {
        inner->count = 0;
        loop->index = i;
        assign(r, node->a, loop->all.items[i], inner);
        wf_map_set(&r->work, inner, wf_string(wf_bytes_of("loop")),
                   (wf_value){WF_LOOP, .loop = loop});
        flow next = execute_turn(r, node->d, loop->all.items[i], inner);
        has_finished_a_turn |= next == GO_ON;
        if (next == BREAK)
            break;
    }
    inner->count = 0;
    return has_finished_a_turn ? GO_ON : execute(r, node->e, inner);
}

static flow execute_one(renderer *r, const wf_syntax *node, wf_map *scope) {
    size_t start = r->work.text.length;
    r->work.line = node->line;
    switch (node->kind) {
    case WF_SYNTAX_IF:
        return execute(r, wf_value_is_true(evaluate(r, node->a, scope)) ? node->b : node->c, scope);
    case WF_SYNTAX_FOR:
        return execute_for(r, node, scope);
    case WF_SYNTAX_SET:
        assign(r, node->a, evaluate(r, node->b, scope), scope);
        return GO_ON;
    case WF_SYNTAX_MACRO:
        wf_map_set(&r->work, scope, wf_string(node->name),
                   (wf_value){WF_MACRO, .macro = {node, scope}});
        return GO_ON;
    case WF_SYNTAX_GENERATION:
        execute(r, node->a, open_scope(r, scope));
        add_span(r, &r->out->tagged, start);
        return GO_ON;
    case WF_SYNTAX_BREAK:
        return BREAK;
    case WF_SYNTAX_CONTINUE:
        return CONTINUE;
    default:
        wf_value_write(&r->work, evaluate(r, node->a, scope));
        return GO_ON;
    }
}

static flow execute(renderer *r, const wf_syntax *statements, wf_map *scope) {
    flow next = GO_ON;
    for (; statements && scope && next == GO_ON && wf_work_enter(&r->work);
         statements = statements->next) {
        next = execute_one(r, statements, scope);
        wf_work_leave(&r->work);
    }
    return next;
}

weft_status wf_template_render(wf_rendering *out, const wf_template *template,
                               const json_t *variables) {
    out->text.length = out->tagged.count = out->turns.count = 0;
    WF_TRY(wf_buffer_append(&out->text, "", 0));
    renderer r = {{.name = template->name, .line = 1, .text = out->text}, out};
    wf_value scope = wf_value_from_json(&r.work, variables);
    if (scope.kind == WF_DICT)
        execute(&r, template->statements, scope.map);
    out->text = r.work.text;
    r.work.text = (wf_buffer){0};
    wf_work_release(&r.work);
    return wf_failure_take(&r.work.failure);
}

void wf_rendering_release(wf_rendering *rendering) {
    wf_buffer_release(&rendering->text);
    wf_free(rendering->tagged.items);
    wf_free(rendering->turns.items);
    *rendering = (wf_rendering){0};
}
