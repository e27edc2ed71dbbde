#include "cascade/syntax.h"

#include <tree_sitter/api.h>

#include "base/memory.h"

/* Recovering from errors can take time that grows faster than the source. */
#define PARSE_LIMIT_MICROSECONDS 2000000

/* The grammar's scanner saves its open indents in 1 KiB, and may write past that when it is full.
 */
#define INDENT_LIMIT 320

const TSLanguage *tree_sitter_python(void);

/* A line of its own for CPython or IPython may be the rest of a comment for the grammar. */
static bool is_odd_line_end(const char *at, size_t left)
{
    static const char *const ends[] = { "\v",   "\f",       "\x1c",   "\x1d",
                                        "\x1e", "\xc2\x85", "\u2028", "\u2029" };
    if (*at >= ' ' && *at <= '~')
        return false;
    for (size_t i = 0; i < ARRAY_LEN(ends); i++) {
        if (left >= strlen(ends[i]) && memcmp(at, ends[i], strlen(ends[i])) == 0)
            return true;
    }
    return *at == '\0' || (*at == '\r' && (left == 1 || at[1] != '\n'));
}

static int screen(const char *source, size_t len, uint32_t *line, struct error *err)
{
    size_t indent = 0;
    bool indenting = true, continued = false;
    *line = 1;
    if (len > SYNTAX_SOURCE_LIMIT)
        return error_set(err, ERROR_TOO_LARGE, "is too long to be read");
    for (size_t i = 0; i < len; i++) {
        char c = source[i];
        if (is_odd_line_end(source + i, len - i))
            return error_set(err, ERROR_INVALID, "has a control character");
        if (c == '\n') {
            ++*line;
            indent = continued && indenting ? indent : 0;
            indenting = true;
        } else if (indenting && (c == ' ' || c == '\t')) {
            indent += c == ' ' ? 1 : 8;
        } else if (c != '\\' && c != '\r') {
            indenting = false;
        }
        continued = c == '\\' || (continued && c == '\r');
        if (indent > INDENT_LIMIT)
            return error_set(err, ERROR_INVALID, "is indented too far to be read");
    }
    return 0;
}

static uint32_t line_of_error(TSTreeCursor *cursor)
{
    TSNode last = ts_tree_cursor_current_node(cursor);
    for (bool more = ts_tree_cursor_goto_first_child(cursor); more;) {
        TSNode node = ts_tree_cursor_current_node(cursor);
        bool holds_it = ts_node_has_error(node);
        last = holds_it ? node : last;
        more = holds_it ? ts_tree_cursor_goto_first_child(cursor)
                        : ts_tree_cursor_goto_next_sibling(cursor);
    }
    return ts_node_start_point(last).row + 1;
}

static bool matters(TSNode node)
{
    return (ts_node_is_named(node) && !ts_node_is_extra(node)) ||
           text_equal(ts_node_type(node), "async");
}

/* Copies the cursor's node and all below it. If that is too deep, *line says where. */
static bool copy(TSTreeCursor *cursor, const char *source, int depth, struct syntax_node *out,
                 uint32_t *line)
{
    TSNode node = ts_tree_cursor_current_node(cursor);
    out->type = ts_node_type(node);
    out->field = ts_tree_cursor_current_field_name(cursor) ?: "";
    out->text = source + ts_node_start_byte(node);
    out->len = ts_node_end_byte(node) - ts_node_start_byte(node);
    out->line = *line = ts_node_start_point(node).row + 1;
    if (!ts_tree_cursor_goto_first_child(cursor))
        return true;
    if (depth == SYNTAX_DEPTH_LIMIT)
        return false;
    struct syntax_node **link = &out->child;
    do {
        if (!matters(ts_tree_cursor_current_node(cursor)))
            continue;
        *link = xcalloc(1, sizeof(**link));
        (*link)->parent = out;
        if (!copy(cursor, source, depth + 1, *link, line))
            return false;
        link = &(*link)->next;
    } while (ts_tree_cursor_goto_next_sibling(cursor));
    return ts_tree_cursor_goto_parent(cursor);
}

static TSTree *parse(const char *source, size_t len)
{
    TSParser *parser = ts_parser_new();
    ts_parser_set_language(parser, tree_sitter_python());
    ts_parser_set_timeout_micros(parser, PARSE_LIMIT_MICROSECONDS);
    TSTree *tree = ts_parser_parse_string(parser, NULL, source, len);
    ts_parser_delete(parser);
    return tree;
}

struct syntax_node *syntax_parse(const char *source, size_t len, uint32_t *line, struct error *err)
{
    if (screen(source, len, line, err) < 0)
        return NULL;
    TSTree *tree = parse(source, len);
    if (!tree) {
        *line = 1;
        error_fill(err, ERROR_TIMEOUT, "takes too long to parse");
        return NULL;
    }
    TSTreeCursor cursor = ts_tree_cursor_new(ts_tree_root_node(tree));
    struct syntax_node *root = xcalloc(1, sizeof(*root));
    if (ts_node_has_error(ts_tree_root_node(tree))) {
        *line = line_of_error(&cursor);
        error_fill(err, ERROR_INVALID, "does not parse as Python");
        syntax_free(&root);
    } else if (!copy(&cursor, source, 1, root, line)) {
        error_fill(err, ERROR_INVALID, "is nested too deeply to be read");
        syntax_free(&root);
    }
    ts_tree_cursor_delete(&cursor);
    ts_tree_delete(tree);
    return root;
}

void syntax_free(struct syntax_node **root)
{
    while (*root) {
        struct syntax_node *node = *root;
        *root = node->next;
        syntax_free(&node->child);
        free(node);
    }
}

const struct syntax_node *syntax_field(const struct syntax_node *node, const char *field)
{
    SYNTAX_FOREACH (child, node) {
        if (text_equal(child->field, field))
            return child;
    }
    return NULL;
}
