#include "cli/client/build/ignore.h"

#include <ctype.h>
#include <fnmatch.h>

#include "cli/client/build/syntax.h"

#define ANY_DEPTH "**"

struct rule {
    bool is_exception;
    struct strings globs; /* one for each name of a path */
};

static void add_rule(struct ignore *ignore, char *line)
{
    for (size_t len = strlen(line); len > 0 && isspace((unsigned char)line[len - 1]);)
        line[--len] = '\0';
    line += strspn(line, " \t");
    struct rule rule = { .is_exception = *line == '!' };
    AUTO_STRINGS struct strings names = { 0 };
    strings_split(&names, line + (rule.is_exception ? strspn(line, "! \t") : 0), "/");
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (text_after(name, ANY_DEPTH) && !text_equal(name, ANY_DEPTH))
            strings_add(&rule.globs, ANY_DEPTH);
        if (!text_equal(name, "."))
            strings_add(&rule.globs, name);
    }
    if (rule.globs.count == 0)
        return;
    /* A last one stands for what is in a folder, and not for the folder. */
    if (text_equal(rule.globs.items[rule.globs.count - 1], ANY_DEPTH))
        strings_add(&rule.globs, "*");
    ignore->has_exceptions |= rule.is_exception;
    buffer_append(&ignore->rules, &rule, sizeof(rule));
}

int ignore_read(struct ignore *ignore, const char *path, struct error *err)
{
    AUTO_STRINGS struct strings lines = { 0 };
    if (syntax_read_lines(path, &lines, err) < 0)
        return -1;
    for (size_t i = 0; i < lines.count; i++) {
        if (*lines.items[i] != '#')
            add_rule(ignore, lines.items[i]);
    }
    return 0;
}

void ignore_free(struct ignore *ignore)
{
    BUFFER_FOREACH (struct rule, rule, &ignore->rules)
        strings_free(&rule->globs);
    buffer_free(&ignore->rules);
}

/* Whether they match the path or a folder above it. Only the last ** is ever given more names. */
static bool globs_match(const struct strings *globs, const struct strings *names)
{
    size_t retry_glob = 0, retry_name = 0;
    for (size_t glob = 0, name = 0; glob < globs->count;) {
        if (text_equal(globs->items[glob], ANY_DEPTH)) {
            retry_glob = ++glob;
            retry_name = name;
        } else if (name < names->count && fnmatch(globs->items[glob], names->items[name], 0) == 0) {
            glob++;
            name++;
        } else if (retry_glob && retry_name < names->count) {
            glob = retry_glob;
            name = ++retry_name;
        } else {
            return false;
        }
    }
    return true;
}

bool ignore_matches(const struct ignore *ignore, const char *path)
{
    AUTO_STRINGS struct strings parts = { 0 };
    AUTO_STRINGS struct strings names = { 0 };
    strings_split(&parts, path, "/");
    for (size_t i = 0; i < parts.count; i++) {
        if (!text_equal(parts.items[i], "."))
            strings_add(&names, parts.items[i]);
    }
    bool ignored = false;
    BUFFER_FOREACH (struct rule, rule, &ignore->rules) {
        if (ignored == rule->is_exception && globs_match(&rule->globs, &names))
            ignored = !ignored;
    }
    return ignored;
}
