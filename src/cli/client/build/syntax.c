#include "cli/client/build/syntax.h"

#include <ctype.h>
#include <fcntl.h>
#include <strings.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "template/builds/expand.h"

#define FILE_LIMIT (1 * MiB)
#define BLANKS " \t"

int syntax_read_lines(const char *path, struct strings *out, struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    if (file_read(AT_FDCWD, path, FILE_LIMIT, &text, err) < 0)
        return -1;
    const char *rest = buffer_text(&text);
    AUTO_JSON json_t *checked = json_string(rest);
    if (!checked || strlen(rest) != text.len)
        return error_set(err, ERROR_INVALID, "%s is not text in UTF-8", path);
    for (rest = text_after(rest, "\ufeff") ?: rest; *rest; rest += *rest == '\n') {
        int len = (int)strcspn(rest, "\r\n");
        strings_addf(out, "%.*s", len, rest);
        rest += len + (rest[len] == '\r');
    }
    return 0;
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, BLANKS);
}

static size_t word_length(const char *word)
{
    char quote = 0;
    size_t len = 0;
    for (size_t braces = 0; word[len]; len++) {
        char c = word[len];
        if (c == '\\' && quote != '\'' && word[len + 1])
            len++;
        else if (quote)
            quote = (char)(c == quote ? 0 : quote);
        else if (c == '"' || c == '\'')
            quote = c;
        else if (c == '$' && word[len + 1] == '{')
            braces++;
        else if (c == '}' && braces)
            braces--;
        else if (!braces && isblank((unsigned char)c))
            break;
    }
    return len;
}

/* Gives what follows the word and its blanks. */
static const char *take_word(struct strings *out, const char *text)
{
    size_t len = word_length(text);
    AUTO_FREE char *word = xstrndup(text, len);
    strings_add(out, word);
    return skip_blanks(text + len);
}

void syntax_split(struct strings *out, const char *text)
{
    for (text = skip_blanks(text); *text;)
        text = take_word(out, text);
}

bool syntax_split_json(struct strings *out, const char *text)
{
    AUTO_JSON json_t *array = json_loads(text, 0, NULL);
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (!json_is_string(json_array_get(array, i)))
            return false;
    }
    for (size_t i = 0; i < json_array_size(array); i++)
        strings_add(out, json_string_value(json_array_get(array, i)));
    return json_is_array(array);
}

static void append_literal(struct buffer *out, char c)
{
    buffer_printf(out, "%s%c", c == '$' ? "\\" : "", c);
}

char *syntax_unquote(const char *word, struct error *err)
{
    AUTO_BUFFER struct buffer out = { 0 };
    char quote = 0;
    for (const char *at = word; *at; at++) {
        int name = *at == '$' ? (int)expand_name_length(at + 1) : 0;
        if (*at == quote || (!quote && (*at == '"' || *at == '\''))) {
            quote = (char)(quote ? 0 : *at);
        } else if (quote == '\'') {
            append_literal(&out, *at);
        } else if (*at == '\\' && at[1] && (!quote || strchr("\"$\\", at[1]))) {
            append_literal(&out, *++at);
        } else if (name) {
            /* In braces, or it would run into what followed a quote. */
            buffer_printf(&out, "${%.*s}", name, at + 1);
            at += name;
        } else {
            buffer_append(&out, at, 1);
        }
    }
    if (!quote)
        return xstrdup(buffer_text(&out));
    error_set(err, ERROR_INVALID, "a %c is not closed in %.200s", quote, word);
    return NULL;
}

/* <<NAME, after a descriptor's number, with a hyphen before the name and quotes around it or not.
 */
static bool parse_heredoc(const char *word, struct heredoc *out)
{
    const char *name = text_after(word + strspn(word, "0123456789"), "<<");
    if (!name)
        return false;
    out->drops_tabs = *name == '-';
    name += out->drops_tabs;
    out->expands = *name != '"' && *name != '\'';
    size_t len = strcspn(name += !out->expands, "\"'<>()|&;");
    if (len == 0 || isdigit((unsigned char)*name) || (!out->expands && name[len] != name[-1]))
        return false;
    out->name = xstrndup(name, len);
    return true;
}

bool syntax_is_heredoc(const char *word)
{
    struct heredoc heredoc = { 0 };
    bool is_one = parse_heredoc(word, &heredoc);
    free(heredoc.name);
    return is_one;
}

static bool read_heredoc(const struct strings *lines, size_t *next, struct heredoc *heredoc)
{
    while (*next < lines->count) {
        const char *line = lines->items[(*next)++];
        line += heredoc->drops_tabs ? strspn(line, "\t") : 0;
        if (text_equal(line, heredoc->name))
            return true;
        buffer_printf(&heredoc->text, "%s\n", line);
    }
    return false;
}

static int read_heredocs(const struct strings *lines, size_t *next, struct instruction *out,
                         struct error *err)
{
    AUTO_STRINGS struct strings words = { 0 };
    syntax_split(&words, out->rest);
    for (size_t i = 0; i < words.count; i++) {
        struct heredoc heredoc = { 0 };
        if (!parse_heredoc(words.items[i], &heredoc))
            continue;
        bool ended = read_heredoc(lines, next, &heredoc);
        buffer_append(&out->heredocs, &heredoc, sizeof(heredoc));
        if (!ended)
            return error_set(err, ERROR_INVALID, "no line ends the heredoc %.200s", heredoc.name);
    }
    return 0;
}

static bool is_comment(const char *line)
{
    return !*skip_blanks(line) || *skip_blanks(line) == '#';
}

static bool changes_escape(const char *line)
{
    const char *directive = skip_blanks(line + (*line == '#'));
    if (strncasecmp(directive, "escape", strlen("escape")) != 0)
        return false;
    const char *equals = skip_blanks(directive + strlen("escape"));
    return *equals == '=' && *skip_blanks(equals + 1) == '`';
}

/* Comments and empty lines may stand among the continued ones. */
static void join_lines(const struct strings *lines, size_t *next, struct buffer *out)
{
    for (bool continues = true; continues && *next < lines->count;) {
        const char *line = lines->items[(*next)++];
        if (is_comment(line))
            continue;
        size_t len = strlen(line);
        while (isblank((unsigned char)line[len - 1]))
            len--;
        continues = line[len - 1] == '\\';
        buffer_append(out, line, len - continues);
    }
}

int syntax_next(const struct strings *lines, size_t *next, struct instruction *out,
                struct error *err)
{
    bool at_top = *next == 0;
    for (; *next < lines->count && is_comment(lines->items[*next]); ++*next) {
        out->line = *next + 1;
        if (at_top && changes_escape(lines->items[*next]))
            return error_set(err, ERROR_INVALID, "the escape directive is not supported");
    }
    if (*next == lines->count)
        return 0;
    out->line = *next + 1;
    AUTO_BUFFER struct buffer whole = { 0 };
    join_lines(lines, next, &whole);

    const char *text = skip_blanks(buffer_text(&whole));
    size_t len = strcspn(text, BLANKS);
    for (size_t i = 0; i < MIN(len, sizeof(out->keyword) - 1); i++)
        out->keyword[i] = (char)toupper((unsigned char)text[i]);
    for (text = skip_blanks(text + len); text_after(text, "--");)
        text = take_word(&out->flags, text);
    out->rest = xstrdup(text);

    bool takes_heredocs = text_equal(out->keyword, "RUN") || text_equal(out->keyword, "COPY") ||
                          text_equal(out->keyword, "ADD");
    return takes_heredocs && read_heredocs(lines, next, out, err) < 0 ? -1 : 1;
}

void instruction_free(struct instruction *instruction)
{
    BUFFER_FOREACH (struct heredoc, heredoc, &instruction->heredocs) {
        free(heredoc->name);
        buffer_free(&heredoc->text);
    }
    buffer_free(&instruction->heredocs);
    strings_free(&instruction->flags);
    free(instruction->rest);
}
