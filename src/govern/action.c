#include "govern/action.h"

#include <ctype.h>

#include "base/memory.h"

static const char *const names[] = {
    [ACTION_COMMAND] = "command",     [ACTION_CODE] = "code",
    [ACTION_FILE_READ] = "file.read", [ACTION_FILE_WRITE] = "file.write",
    [ACTION_EGRESS] = "egress",       [ACTION_TERMINAL] = "terminal",
    [ACTION_CREATE] = "create",
};

const char *action_name(enum action_kind kind)
{
    return names[kind];
}

int action_parse(const char *name, enum action_kind *out, struct error *err)
{
    for (*out = 0; *out < ARRAY_LEN(names); ++*out) {
        if (text_equal(name, names[*out]))
            return 0;
    }
    return error_set(err, ERROR_INVALID,
                     "\"action\" must be command, code, file.read, file.write, egress, terminal or "
                     "create, not \"%.100s\"",
                     name);
}

/* The index of the text that a shell is given to run, or 0 if this is no such call. */
static size_t find_script(const char *program, const struct strings *arguments)
{
    const char *name = text_after(program, "/bin/") ?: text_after(program, "/usr/bin/") ?: program;
    if (!text_equal(name, "bash") && !text_equal(name, "sh"))
        return 0;
    bool has_script = false;
    size_t at = 0;
    for (const char *flags; at < arguments->count; at++) {
        if (!(flags = text_after(arguments->items[at], "-")) || flags[strspn(flags, "ceilux")])
            break;
        has_script |= strchr(flags, 'c') != NULL;
    }
    return has_script && at < arguments->count ? at : 0;
}

char *action_command_subject(const char *program, const struct strings *arguments)
{
    AUTO_BUFFER struct buffer words = { 0 };
    size_t first = find_script(program, arguments);
    buffer_append_text(&words, first ? "" : program);
    for (size_t i = first; i < arguments->count; i++) {
        buffer_append_text(&words, " ");
        buffer_append_text(&words, arguments->items[i]);
    }
    return action_trim(buffer_text(&words));
}

char *action_trim(const char *text)
{
    const char *start = text, *end = start + strlen(text);
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    return xstrndup(start, end - start);
}

bool action_is_bare_shell(const char *subject)
{
    return text_equal(subject, "/bin/bash -i -l") || text_equal(subject, "/bin/bash -l");
}
