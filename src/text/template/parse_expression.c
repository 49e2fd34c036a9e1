/* Expressions, with Jinja's precedence. */
#include "text/template/syntax.h"

#include "base/memory.h"

static bool is_word(const wf_lexeme *token, const char *text) {
    return (token->kind == WF_LEXEME_NAME || token->kind == WF_LEXEME_SYMBOL) &&
           wf_bytes_are(token->text, text);
}

bool wf_parser_sees(const wf_parser *parser, const char *text) {
    return wf_work_ok(parser->work) && is_word(parser->at, text);
}

bool wf_parser_accept(wf_parser *parser, const char *text) {
    bool is_next = wf_parser_sees(parser, text);
    if (is_next)
        parser->work->line = parser->at++->line;
    return is_next;
}

static void refuse_token(wf_parser *parser, const char *quote, const char *expected) {
    const char *around = parser->at->kind == WF_LEXEME_END ? "" : "'";
    parser->work->line = parser->at->line;
    wf_work_fail(parser->work, "expected %s%s%s and found %s%.*s%s", quote, expected, quote, around,
                 WF_BYTES(parser->at->text), around);
}

void wf_parser_expect(wf_parser *parser, const char *text) {
    if (!wf_parser_accept(parser, text))
        refuse_token(parser, "'", text);
}

wf_bytes wf_parser_name(wf_parser *parser) {
    if (parser->at->kind == WF_LEXEME_NAME)
        return parser->at++->text;
    refuse_token(parser, "", "a name");
    return wf_bytes_of("");
}

wf_syntax *wf_parser_node(wf_parser *parser, wf_syntax_kind kind, wf_syntax *a) {
    wf_syntax *node = wf_work_alloc(parser->work, 1, sizeof *node);
    node = node ? node : &parser->spare;
    *node = (wf_syntax){kind, parser->work->line, .a = a};
    return node;
}

static wf_syntax *literal(wf_parser *parser, wf_value value) {
    wf_syntax *node = wf_parser_node(parser, WF_SYNTAX_LITERAL, NULL);
    node->value = value;
    return node;
}

static wf_syntax *parse_argument(wf_parser *parser) {
    if (wf_parser_accept(parser, "**"))
        return wf_parser_node(parser, WF_SYNTAX_KEYWORDS, wf_parse_expression(parser));
    if (wf_parser_sees(parser, "*"))
        wf_work_unsupported(parser->work, "unpacking of arguments with", parser->at->text);
    if (parser->at->kind != WF_LEXEME_NAME || !is_word(parser->at + 1, "="))
        return wf_parse_expression(parser);
    wf_bytes name = wf_parser_name(parser);
    wf_parser_expect(parser, "=");
    wf_syntax *node = wf_parser_node(parser, WF_SYNTAX_KEYWORD, wf_parse_expression(parser));
    node->name = name;
    return node;
}

/* Gives the key, with the value next in its chain. */
static wf_syntax *parse_entry(wf_parser *parser) {
    wf_syntax *key = wf_parse_expression(parser);
    wf_parser_expect(parser, ":");
    key->next = wf_parse_expression(parser);
    return key;
}

static wf_syntax *parse_items(wf_parser *parser, wf_syntax *(*parse)(wf_parser *),
                              const char *closer) {
    wf_syntax *first = NULL, **link = &first;
    while (wf_work_ok(parser->work) && !wf_parser_sees(parser, closer)) {
        wf_syntax *item = *link = parse(parser);
        link = item->next ? &item->next->next : &item->next;
        if (!wf_parser_accept(parser, ","))
            break;
    }
    wf_parser_expect(parser, closer);
    return first;
}

wf_syntax *wf_parse_arguments(wf_parser *parser) {
    return wf_parser_accept(parser, "(") ? parse_items(parser, parse_argument, ")") : NULL;
}

/* Strings that are next to one another are one. */
static wf_syntax *parse_literal(wf_parser *parser) {
    wf_value value = parser->at++->value;
    while (value.kind == WF_STRING && parser->at->kind == WF_LEXEME_LITERAL &&
           parser->at->value.kind == WF_STRING)
        value = wf_value_operate(parser->work, "~", value, parser->at++->value);
    return literal(parser, value);
}

static wf_syntax *parse_primary(wf_parser *parser) {
    parser->work->line = parser->at->line;
    if (parser->at->kind == WF_LEXEME_LITERAL)
        return parse_literal(parser);
    if (wf_parser_accept(parser, "true") || wf_parser_accept(parser, "True"))
        return literal(parser, wf_boolean(true));
    if (wf_parser_accept(parser, "false") || wf_parser_accept(parser, "False"))
        return literal(parser, wf_boolean(false));
    if (wf_parser_accept(parser, "none") || wf_parser_accept(parser, "None"))
        return literal(parser, (wf_value){WF_NONE});
    if (wf_parser_accept(parser, "["))
        return wf_parser_node(parser, WF_SYNTAX_LIST,
                              parse_items(parser, wf_parse_expression, "]"));
    if (wf_parser_accept(parser, "{"))
        return wf_parser_node(parser, WF_SYNTAX_DICT, parse_items(parser, parse_entry, "}"));
    if (wf_parser_accept(parser, "(")) {
        wf_syntax *inner = wf_parser_sees(parser, ")")
                               ? wf_parser_node(parser, WF_SYNTAX_TUPLE, NULL)
                               : wf_parse_tuple(parser, true);
        wf_parser_expect(parser, ")");
        return inner;
    }
    if (parser->at->kind != WF_LEXEME_NAME)
        refuse_token(parser, "", "a value");
    wf_syntax *node = wf_parser_node(parser, WF_SYNTAX_NAME, NULL);
    node->name = wf_parser_name(parser);
    return node;
}

static wf_syntax *parse_bound(wf_parser *parser) {
    return wf_parser_sees(parser, ":") || wf_parser_sees(parser, "]") ? NULL
                                                                      : wf_parse_expression(parser);
}

static wf_syntax *parse_subscript(wf_parser *parser, wf_syntax *object) {
    wf_syntax *node = wf_parser_node(parser, WF_SYNTAX_ITEM, object);
    node->b = wf_parser_sees(parser, ":") ? NULL : wf_parse_expression(parser);
    if (wf_parser_accept(parser, ":")) {
        node->kind = WF_SYNTAX_SLICE;
        node->c = parse_bound(parser);
        node->d = wf_parser_accept(parser, ":") ? parse_bound(parser) : NULL;
    }
    wf_parser_expect(parser, "]");
    return node;
}

static wf_syntax *parse_postfix(wf_parser *parser, wf_syntax *node) {
    for (;;) {
        if (wf_parser_accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (wf_parser_sees(parser, "(")) {
            node = wf_parser_node(parser, WF_SYNTAX_CALL, node);
            node->b = wf_parse_arguments(parser);
        } else if (!wf_parser_accept(parser, ".")) {
            return node;
        } else if (parser->at->value.kind == WF_INTEGER) {
            node = wf_parser_node(parser, WF_SYNTAX_ITEM, node);
            node->b = parse_literal(parser);
        } else {
            node = wf_parser_node(parser, WF_SYNTAX_ATTRIBUTE, node);
            node->name = wf_parser_name(parser);
        }
    }
}

wf_syntax *wf_parse_filter(wf_parser *parser, wf_syntax *subject) {
    wf_syntax *node = wf_parser_node(parser, WF_SYNTAX_FILTER, subject);
    node->name = wf_parser_name(parser);
    node->b = wf_parse_arguments(parser);
    return node;
}

/* A test's one argument needs no brackets. */
static bool sees_bare_argument(const wf_parser *parser) {
    if (parser->at->kind == WF_LEXEME_NAME)
        return !wf_parser_sees(parser, "else") && !wf_parser_sees(parser, "or") &&
               !wf_parser_sees(parser, "and");
    return parser->at->kind == WF_LEXEME_LITERAL || wf_parser_sees(parser, "[") ||
           wf_parser_sees(parser, "{");
}

static wf_syntax *parse_test(wf_parser *parser, wf_syntax *subject) {
    bool is_negated = wf_parser_accept(parser, "not");
    wf_syntax *node = wf_parser_node(parser, WF_SYNTAX_TEST, subject);
    node->name = wf_parser_name(parser);
    node->b = sees_bare_argument(parser) ? parse_postfix(parser, parse_primary(parser))
                                         : wf_parse_arguments(parser);
    return is_negated ? wf_parser_node(parser, WF_SYNTAX_NOT, node) : node;
}

static wf_syntax *parse_signed(wf_parser *parser) {
    const char *sign = wf_parser_accept(parser, "-")   ? "-"
                       : wf_parser_accept(parser, "+") ? "+"
                                                       : NULL;
    if (!sign || !wf_work_enter(parser->work))
        return parse_postfix(parser, parse_primary(parser));
    wf_syntax *node = wf_parser_node(parser, WF_SYNTAX_SIGN, parse_signed(parser));
    node->name = wf_bytes_of(sign);
    wf_work_leave(parser->work);
    return node;
}

static wf_syntax *parse_filtered(wf_parser *parser) {
    for (wf_syntax *node = parse_signed(parser);;) {
        if (wf_parser_accept(parser, "|"))
            node = wf_parse_filter(parser, node);
        else if (wf_parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else
            return node;
    }
}

/* From the loosest to the tightest. */
enum level {
    OR,
    AND,
    COMPARISON,
    SUM,
    CONCATENATION,
    PRODUCT,
    POWER,
    OPERAND
};

static const char *accept_operator(wf_parser *parser, enum level level) {
    static const char *const symbols[OPERAND][8] = {
        [OR] = {"or"},
        [AND] = {"and"},
        [COMPARISON] = {"==", "!=", "<", "<=", ">", ">=", "in"},
        [SUM] = {"+", "-"},
        [CONCATENATION] = {"~"},
        [PRODUCT] = {"*", "/", "//", "%"},
        [POWER] = {"**"}};
    if (level == COMPARISON && wf_parser_sees(parser, "not") && is_word(parser->at + 1, "in")) {
        parser->at += 2;
        return "not in";
    }
    for (const char *const *symbol = symbols[level]; *symbol; symbol++)
        if (wf_parser_accept(parser, *symbol))
            return *symbol;
    return NULL;
}

static wf_syntax *join(wf_parser *parser, wf_syntax_kind kind, const char *symbol, wf_syntax *a,
                       wf_syntax *b) {
    wf_syntax *node = wf_parser_node(parser, kind, a);
    node->name = wf_bytes_of(symbol);
    node->b = b;
    return node;
}

static wf_syntax *parse_level(wf_parser *parser, enum level level) {
    if (level == OPERAND)
        return parse_filtered(parser);
    if (level == COMPARISON && wf_parser_accept(parser, "not") && wf_work_enter(parser->work)) {
        wf_syntax *negated = parse_level(parser, COMPARISON);
        wf_work_leave(parser->work);
        return wf_parser_node(parser, WF_SYNTAX_NOT, negated);
    }
    wf_syntax_kind kind = level == OR    ? WF_SYNTAX_OR
                          : level == AND ? WF_SYNTAX_AND
                                         : WF_SYNTAX_BINARY;
    wf_syntax *node = parse_level(parser, level + 1), *compared = NULL;
    for (const char *symbol; (symbol = accept_operator(parser, level));) {
        wf_syntax *right = parse_level(parser, level + 1);
        /* a < b < c is a < b and b < c. */
        node = compared ? join(parser, WF_SYNTAX_AND, "and", node,
                               join(parser, kind, symbol, compared, right))
                        : join(parser, kind, symbol, node, right);
        compared = level == COMPARISON ? right : NULL;
    }
    return node;
}

static wf_syntax *parse_choice(wf_parser *parser, bool allows_choice) {
    if (!wf_work_enter(parser->work))
        return literal(parser, (wf_value){WF_NONE});
    wf_syntax *node = parse_level(parser, OR);
    while (allows_choice && wf_parser_accept(parser, "if")) {
        node = wf_parser_node(parser, WF_SYNTAX_CHOICE, node);
        node->b = parse_level(parser, OR);
        node->c = wf_parser_accept(parser, "else") ? wf_parse_expression(parser) : NULL;
    }
    wf_work_leave(parser->work);
    return node;
}

wf_syntax *wf_parse_expression(wf_parser *parser) {
    return parse_choice(parser, true);
}

wf_syntax *wf_parse_tuple(wf_parser *parser, bool allows_choice) {
    wf_syntax *first = parse_choice(parser, allows_choice), *last = first;
    if (!wf_parser_sees(parser, ","))
        return first;
    while (wf_parser_accept(parser, ",") && !wf_parser_sees(parser, ")") &&
           !wf_parser_sees(parser, "}}") && !wf_parser_sees(parser, "%}")) {
        last->next = parse_choice(parser, allows_choice);
        last = last->next;
    }
    return wf_parser_node(parser, WF_SYNTAX_TUPLE, first);
}
