/* A template's source as tokens, and then as a tree. */
#ifndef WF_TEXT_TEMPLATE_SYNTAX_H
#define WF_TEXT_TEMPLATE_SYNTAX_H

#include "text/template/value.h"

typedef enum wf_lexeme_kind {
    WF_LEXEME_END, /* of the source, or of what could be read of it */
    WF_LEXEME_TEXT,
    WF_LEXEME_NAME,
    WF_LEXEME_LITERAL,
    WF_LEXEME_SYMBOL /* an operator, a bracket, or either end of a tag without its sign */
} wf_lexeme_kind;

typedef struct wf_lexeme {
    wf_lexeme_kind kind;
    int line;
    wf_bytes text;
    wf_value value; /* of a literal */
} wf_lexeme;

/* The last is a WF_LEXEME_END. They point into the work; the array is the caller's to wf_free. */
wf_lexeme *wf_lex(wf_work *work, wf_bytes source);

/* Each kind with what its parts hold. A part may be NULL, or the first of a chain. */
typedef enum wf_syntax_kind {
    WF_SYNTAX_LITERAL,    /* `value` */
    WF_SYNTAX_NAME,       /* `name` */
    WF_SYNTAX_LIST,       /* a: items */
    WF_SYNTAX_TUPLE,      /* a: items */
    WF_SYNTAX_DICT,       /* a: keys and values in turn */
    WF_SYNTAX_ATTRIBUTE,  /* a.name */
    WF_SYNTAX_ITEM,       /* a[b] */
    WF_SYNTAX_SLICE,      /* a[b:c:d] */
    WF_SYNTAX_CALL,       /* a(b) */
    WF_SYNTAX_KEYWORD,    /* name=a, among arguments or parameters */
    WF_SYNTAX_KEYWORDS,   /* **a, among arguments */
    WF_SYNTAX_FILTER,     /* a | name(b) */
    WF_SYNTAX_TEST,       /* a is name(b) */
    WF_SYNTAX_NOT,        /* a */
    WF_SYNTAX_SIGN,       /* name a */
    WF_SYNTAX_AND,        /* a, b */
    WF_SYNTAX_OR,         /* a, b */
    WF_SYNTAX_BINARY,     /* a name b */
    WF_SYNTAX_CHOICE,     /* a if b else c */
    WF_SYNTAX_CAPTURE,    /* what the statements a write, as a string */
    WF_SYNTAX_PRINT,      /* a; this and the rest are statements */
    WF_SYNTAX_IF,         /* if a: b, else c */
    WF_SYNTAX_FOR,        /* for a in b if c: d, else e */
    WF_SYNTAX_SET,        /* a = b */
    WF_SYNTAX_MACRO,      /* name(a): b */
    WF_SYNTAX_GENERATION, /* a */
    WF_SYNTAX_BREAK,
    WF_SYNTAX_CONTINUE
} wf_syntax_kind;

typedef struct wf_syntax {
    wf_syntax_kind kind;
    int line;
    wf_bytes name; /* an operator's has a terminator */
    wf_value value;
    struct wf_syntax *a, *b, *c, *d, *e, *next;
} wf_syntax;

typedef struct wf_parser {
    wf_work *work;
    const wf_lexeme *at;
    int loops;       /* that a `break` here could leave */
    wf_syntax spare; /* stands in for new nodes once the work has failed */
} wf_parser;

/* Whether the next token is that name or symbol; `accept` and `expect` move past it. After a
 * failure none is, so that every loop of the parser ends. */
bool wf_parser_sees(const wf_parser *parser, const char *text);
bool wf_parser_accept(wf_parser *parser, const char *text);
void wf_parser_expect(wf_parser *parser, const char *text);
wf_bytes wf_parser_name(wf_parser *parser);

/* Never NULL. */
wf_syntax *wf_parser_node(wf_parser *parser, wf_syntax_kind kind, wf_syntax *a);

wf_syntax *wf_parse_expression(wf_parser *parser);
wf_syntax *wf_parse_tuple(wf_parser *parser, bool allows_choice);  /* or a lone expression */
wf_syntax *wf_parse_arguments(wf_parser *parser);                  /* in brackets, if any follow */
wf_syntax *wf_parse_filter(wf_parser *parser, wf_syntax *subject); /* after the bar */

struct wf_template {
    wf_work work; /* holds the tree */
    char *name;
    const wf_syntax *statements;
};

#endif
