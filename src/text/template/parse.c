/* Statements, and the template as a whole. */
#include "text/template/syntax.h"

#include "base/memory.h"

static wf_syntax *parse_statements(wf_parser *parser);

/* From the closer of the tag that opens it, to the word of the tag that ends it. */
static wf_syntax *parse_body(wf_parser *parser) {
    wf_parser_accept(parser, ":");
    wf_parser_expect(parser, "%}");
    wf_syntax *body = parse_statements(parser);
    wf_parser_accept(parser, "{%");
    return body;
}

/* A body that runs apart from any loop around it. */
static wf_syntax *parse_closed_body(wf_parser *parser, const char *end) {
    int loops = parser->loops;
    parser->loops = 0;
    wf_syntax *body = parse_body(parser);
    parser->loops = loops;
    wf_parser_expect(parser, end);
    return body;
}

static wf_syntax *parse_if(wf_parser *parser) {
    wf_syntax *first = NULL, **link = &first;
    do {
        wf_syntax *node = *link =
            wf_parser_node(parser, WF_SYNTAX_IF, wf_parse_tuple(parser, false));
        node->b = parse_body(parser);
        link = &node->c;
    } while (wf_parser_accept(parser, "elif"));
    if (wf_parser_accept(parser, "else"))
        *link = parse_body(parser);
    wf_parser_expect(parser, "endif");
    return first;
}

/* A name, a namespace's attribute, or several targets to unpack into. */
static wf_syntax *parse_target(wf_parser *parser) {
    wf_syntax *first = NULL, **link = &first;
    if (!wf_work_enter(parser->work))
        return NULL;
    do {
        wf_syntax *node = wf_parser_node(parser, WF_SYNTAX_NAME, NULL);
        if (wf_parser_accept(parser, "(")) {
            wf_syntax *inner = parse_target(parser);
            node = inner ? inner : node;
            wf_parser_expect(parser, ")");
        } else {
            node->name = wf_parser_name(parser);
        }
        if (wf_parser_accept(parser, ".")) {
            node = wf_parser_node(parser, WF_SYNTAX_ATTRIBUTE, node);
            node->name = wf_parser_name(parser);
        }
        *link = node;
        link = &node->next;
    } while (wf_parser_accept(parser, ","));
    wf_work_leave(parser->work);
    return first->next ? wf_parser_node(parser, WF_SYNTAX_TUPLE, first) : first;
}

static wf_syntax *parse_for(wf_parser *parser) {
    wf_syntax *node = wf_parser_node(parser, WF_SYNTAX_FOR, parse_target(parser));
    wf_parser_expect(parser, "in");
    node->b = wf_parse_tuple(parser, false);
    node->c = wf_parser_accept(parser, "if") ? wf_parse_expression(parser) : NULL;
    if (wf_parser_sees(parser, "recursive"))
        wf_work_unsupported(parser->work, "kind of loop", parser->at->text);
    parser->loops++;
    node->d = parse_body(parser);
    parser->loops--;
    node->e = wf_parser_accept(parser, "else") ? parse_body(parser) : NULL;
    wf_parser_expect(parser, "endfor");
    return node;
}

/* A block's text, through any filters that its opening tag names. */
static wf_syntax *parse_capture(wf_parser *parser, bool starts_with_filter, const char *end) {
    wf_syntax *capture = wf_parser_node(parser, WF_SYNTAX_CAPTURE, NULL);
    wf_syntax *node = starts_with_filter ? wf_parse_filter(parser, capture) : capture;
    while (wf_parser_accept(parser, "|"))
        node = wf_parse_filter(parser, node);
    capture->a = parse_closed_body(parser, end);
    return node;
}

static wf_syntax *parse_set(wf_parser *parser) {
    wf_syntax *node = wf_parser_node(parser, WF_SYNTAX_SET, parse_target(parser));
    node->b = wf_parser_accept(parser, "=") ? wf_parse_tuple(parser, true)
                                            : parse_capture(parser, false, "endset");
    return node;
}

static wf_syntax *parse_filter_block(wf_parser *parser) {
    return wf_parser_node(parser, WF_SYNTAX_PRINT, parse_capture(parser, true, "endfilter"));
}

static wf_syntax *parse_macro(wf_parser *parser) {
    wf_syntax *node = wf_parser_node(parser, WF_SYNTAX_MACRO, NULL);
    node->name = wf_parser_name(parser);
    node->a = wf_parse_arguments(parser);
    for (const wf_syntax *each = node->a; each && wf_work_ok(parser->work); each = each->next)
        if (each->kind != WF_SYNTAX_NAME && each->kind != WF_SYNTAX_KEYWORD)
            wf_work_fail(parser->work, "a macro's parameters must be names");
    node->b = parse_closed_body(parser, "endmacro");
    return node;
}

static wf_syntax *parse_generation(wf_parser *parser) {
    return wf_parser_node(parser, WF_SYNTAX_GENERATION, parse_closed_body(parser, "endgeneration"));
}

static wf_syntax *parse_jump(wf_parser *parser) {
    wf_bytes word = parser->at[-1].text;
    if (parser->loops == 0)
        wf_work_fail(parser->work, "'%.*s' is outside any loop", WF_BYTES(word));
    return wf_parser_node(parser,
                          wf_bytes_are(word, "break") ? WF_SYNTAX_BREAK : WF_SYNTAX_CONTINUE, NULL);
}

static wf_syntax *parse_block(wf_parser *parser) {
    static const struct {
        const char *word;
        wf_syntax *(*parse)(wf_parser *parser);
    } blocks[] = {{"if", parse_if},
                  {"for", parse_for},
                  {"set", parse_set},
                  {"macro", parse_macro},
                  {"filter", parse_filter_block},
                  {"generation", parse_generation},
                  {"break", parse_jump},
                  {"continue", parse_jump}};
    for (size_t i = 0; i < WF_COUNT(blocks); i++)
        if (wf_parser_accept(parser, blocks[i].word))
            return blocks[i].parse(parser);
    wf_work_unsupported(parser->work, "tag", wf_parser_name(parser));
    return wf_parser_node(parser, WF_SYNTAX_PRINT, NULL);
}

static bool sees_end_of_body(const wf_parser *parser) {
    if (!wf_parser_sees(parser, "{%"))
        return parser->at->kind == WF_LEXEME_END;
    wf_bytes word = parser->at[1].text;
    return wf_bytes_start_with(word, wf_bytes_of("end")) || wf_bytes_are(word, "else") ||
           wf_bytes_are(word, "elif");
}

static wf_syntax *parse_statement(wf_parser *parser) {
    wf_syntax *node;
    if (wf_parser_accept(parser, "{%")) {
        node = parse_block(parser);
        wf_parser_expect(parser, "%}");
    } else if (wf_parser_accept(parser, "{{")) {
        node = wf_parser_node(parser, WF_SYNTAX_PRINT, wf_parse_tuple(parser, true));
        wf_parser_expect(parser, "}}");
    } else {
        wf_syntax *text = wf_parser_node(parser, WF_SYNTAX_LITERAL, NULL);
        text->value = parser->at++->value;
        node = wf_parser_node(parser, WF_SYNTAX_PRINT, text);
    }
    return node;
}

static wf_syntax *parse_statements(wf_parser *parser) {
    wf_syntax *first = NULL, **link = &first;
    while (!sees_end_of_body(parser) && wf_work_enter(parser->work)) {
        *link = parse_statement(parser);
        link = &(*link)->next;
        wf_work_leave(parser->work);
    }
    return first;
}

static void parse_source(wf_template *template, wf_bytes source) {
    wf_work *work = &template->work;
    *work = (wf_work){.name = template->name, .line = 1};
    wf_lexeme *tokens = wf_lex(work, source);
    if (tokens && wf_work_ok(work)) {
        wf_parser parser = {work, tokens};
        work->line = 1;
        template->statements = parse_statements(&parser);
        if (wf_parser_accept(&parser, "{%"))
            wf_work_fail(work, "'%.*s' belongs to no open block", WF_BYTES(parser.at->text));
    }
    wf_free(tokens);
}

weft_status wf_template_open(wf_template **out, wf_bytes source, const char *name) {
    weft_status status;
    WF_TRY(WF_NEW(*out, 1));
    WF_CHECK(wf_text_copy(&(*out)->name, name));
    parse_source(*out, source);
    status = wf_failure_take(&(*out)->work.failure);
done:
    if (status != WEFT_OK) {
        wf_template_close(*out);
        *out = NULL;
    }
    return status;
}

void wf_template_close(wf_template *template) {
    if (!template)
        return;
    wf_work_release(&template->work);
    wf_free(template->name);
    wf_free(template);
}
