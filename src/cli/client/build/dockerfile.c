/*
 * Variables are left in the steps for the server, which alone knows the image's. Only what is
 * needed here is expanded here: FROM, and the sources and modes of COPY.
 */
#include "cli/client/build/dockerfile.h"

#include <strings.h>

#include "base/memory.h"
#include "cli/client/build/syntax.h"
#include "image/manifest.h"
#include "template/builds/scope.h"

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+/.,:@%"

struct reading {
    struct dockerfile *out;
    const json_t *given;
    json_t *globals;    /* the ARGs before FROM */
    struct scope scope; /* as far as it is known without the image */
    struct plan plan;   /* the steps again, checked as the server will check them */
    const struct instruction *instruction;

    /* As text for `sh -c`. */
    char *shell; /* or NULL */
    char *entrypoint;
    bool entrypoint_takes_command;
    char *command;
    char *command_as_arguments;
};

static void replace(char **field, char *text)
{
    free(*field);
    *field = text;
}

static int unsupported(const char *what, struct error *err)
{
    return error_set(err, ERROR_INVALID, "%.200s is not supported", what);
}

/* The value of one of the instruction's flags, or NULL. */
static const char *flag_value(const struct reading *reading, const char *prefix)
{
    const struct strings *flags = &reading->instruction->flags;
    for (size_t i = flags->count; i-- > 0;) {
        if (text_after(flags->items[i], prefix))
            return text_after(flags->items[i], prefix);
    }
    return NULL;
}

static char *expand_here(const struct reading *reading, const char *word, struct error *err)
{
    AUTO_FREE char *unquoted = syntax_unquote(word, err);
    return unquoted ? scope_expand(&reading->scope, unquoted, err) : NULL;
}

/* Takes the reference to the arguments. */
static int add_step(struct reading *reading, const char *type, json_t *arguments, struct error *err)
{
    json_array_append_new(reading->out->steps,
                          json_pack("{ss so sI}", "type", type, "args", arguments, "line",
                                    (json_int_t)reading->instruction->line));
    char any_upload[UPLOAD_NAME_SIZE] = "";
    memset(any_upload, '0', sizeof(any_upload) - 1);
    if (plan_add_step(&reading->plan, type, arguments, any_upload, false, err) < 0)
        return -1;
    const struct buffer *steps = &reading->plan.steps;
    return scope_apply(&reading->scope, (const struct step *)(steps->data + steps->len) - 1, err);
}

/* FROM */

static int check_platform(const struct reading *reading, struct error *err)
{
    AUTO_FREE char *platform = expand_here(reading, flag_value(reading, "--platform=") ?: "", err);
    AUTO_FREE char *ours = manifest_own_platform();
    if (platform && *platform && !text_after(platform, ours))
        return error_set(err, ERROR_INVALID, "the platform %.200s is not %s", platform, ours);
    return platform ? 0 : -1;
}

static int read_from(struct reading *reading, struct error *err)
{
    if (reading->out->from)
        return unsupported("a second FROM, for a build of several stages,", err);
    AUTO_STRINGS struct strings words = { 0 };
    syntax_split(&words, reading->instruction->rest);
    if (words.count != 1 && (words.count != 3 || strcasecmp(words.items[1], "AS") != 0))
        return error_set(err, ERROR_INVALID, "FROM takes an image, and optionally AS and a name");
    if (check_platform(reading, err) < 0 ||
        !(reading->out->from = expand_here(reading, words.items[0], err)))
        return -1;
    if (!*reading->out->from)
        return error_set(err, ERROR_INVALID, "FROM %.200s comes to nothing", words.items[0]);
    json_object_update(reading->globals, reading->scope.arguments);
    json_object_clear(reading->scope.arguments);
    reading->scope.lacks_image = true;
    return text_equal(reading->out->from, "scratch") ? unsupported("FROM scratch", err) : 0;
}

/* Commands */

static void append_quoted(struct buffer *out, const char *word)
{
    bool plain = *word && !word[strspn(word, PLAIN_CHARACTERS)];
    buffer_append_text(out, out->len ? " " : "");
    buffer_append_text(out, plain ? "" : "'");
    for (const char *c = word; *c; c++)
        buffer_printf(out, *c == '\'' ? "'\\'%c" : "%c", *c);
    buffer_append_text(out, plain ? "" : "'");
}

/* The JSON form as a new command of the shell, or NULL if the text is in the shell form. */
static char *join_json(const char *text)
{
    AUTO_STRINGS struct strings words = { 0 };
    if (!syntax_split_json(&words, text))
        return NULL;
    AUTO_BUFFER struct buffer out = { 0 };
    for (size_t i = 0; i < words.count; i++)
        append_quoted(&out, words.items[i]);
    return xstrdup(buffer_text(&out));
}

static char *as_argument_of(const char *program, const char *script)
{
    AUTO_BUFFER struct buffer out = { 0 };
    buffer_append_text(&out, program);
    append_quoted(&out, script);
    return xstrdup(buffer_text(&out));
}

static char *in_shell(const struct reading *reading, const char *script)
{
    return reading->shell ? as_argument_of(reading->shell, script) : xstrdup(script);
}

static char *either_form(const struct reading *reading, const char *text)
{
    return join_json(text) ?: in_shell(reading, text);
}

static char *run_as_file(const char *script)
{
    AUTO_FREE char *write = as_argument_of("f=$(mktemp) && printf %s", script);
    return xasprintf("%s >$f && chmod +x $f && $f; status=$?; rm -f $f; exit $status", write);
}

static char *run_with_heredocs(const struct reading *reading)
{
    const struct instruction *instruction = reading->instruction;
    const struct heredoc *first = (void *)instruction->heredocs.data;
    if (syntax_is_heredoc(instruction->rest) && !strpbrk(instruction->rest, " \t")) {
        const char *script = buffer_text(&first->text);
        return text_after(script, "#!") ? run_as_file(script) : in_shell(reading, script);
    }
    AUTO_BUFFER struct buffer script = { 0 };
    buffer_append_text(&script, instruction->rest);
    BUFFER_FOREACH (struct heredoc, heredoc, &instruction->heredocs)
        buffer_printf(&script, "\n%s%s", buffer_text(&heredoc->text), heredoc->name);
    return in_shell(reading, buffer_text(&script));
}

static int read_run(struct reading *reading, struct error *err)
{
    const struct instruction *instruction = reading->instruction;
    AUTO_FREE char *command = instruction->heredocs.len ? run_with_heredocs(reading)
                                                        : either_form(reading, instruction->rest);
    return add_step(reading, "RUN", json_pack("[s]", command), err);
}

static int read_shell(struct reading *reading, struct error *err)
{
    replace(&reading->shell, join_json(reading->instruction->rest));
    if (!reading->shell || !*reading->shell)
        return error_set(err, ERROR_INVALID, "SHELL takes a JSON array, like [\"bash\", \"-c\"]");
    return 0;
}

static int read_entrypoint(struct reading *reading, struct error *err)
{
    const char *text = reading->instruction->rest;
    replace(&reading->entrypoint, join_json(text));
    reading->entrypoint_takes_command = reading->entrypoint;
    reading->entrypoint = reading->entrypoint ?: in_shell(reading, text);
    return 0;
}

static int read_cmd(struct reading *reading, struct error *err)
{
    const char *text = reading->instruction->rest;
    replace(&reading->command, either_form(reading, text));
    replace(&reading->command_as_arguments,
            join_json(text) ?: as_argument_of(reading->shell ?: "/bin/sh -c", text));
    return 0;
}

static int read_healthcheck(struct reading *reading, struct error *err)
{
    const char *text = reading->instruction->rest;
    size_t len = strcspn(text, " \t");
    if (strcasecmp(text, "NONE") == 0)
        replace(&reading->out->ready, NULL);
    else if (text[len] && len == strlen("CMD") && strncasecmp(text, "CMD", len) == 0)
        replace(&reading->out->ready, either_form(reading, text + len + 1));
    else
        return error_set(err, ERROR_INVALID, "HEALTHCHECK takes NONE, or CMD and a command");
    return 0;
}

static char *choose_start(const struct reading *reading)
{
    if (!reading->entrypoint && !reading->command)
        return NULL;
    if (!reading->entrypoint || !*reading->entrypoint)
        return xstrdup(reading->command ?: "");
    if (!reading->entrypoint_takes_command || !reading->command)
        return xstrdup(reading->entrypoint);
    return xasprintf("%s %s", reading->entrypoint, reading->command_as_arguments);
}

/* Variables, users and folders */

static int append_unquoted(json_t *arguments, const char *word, struct error *err)
{
    AUTO_FREE char *unquoted = syntax_unquote(word, err);
    return unquoted ? json_array_append_new(arguments, json_string(unquoted)) : -1;
}

static int append_pair(json_t *pairs, const char *word, struct error *err)
{
    const char *equals = strchr(word, '=');
    if (!equals)
        return error_set(err, ERROR_INVALID, "\"%.200s\" is not NAME=VALUE", word);
    AUTO_FREE char *name = xstrndup(word, equals - word);
    return append_unquoted(pairs, name, err) < 0 ? -1 : append_unquoted(pairs, equals + 1, err);
}

static int read_env(struct reading *reading, struct error *err)
{
    const char *text = reading->instruction->rest;
    AUTO_STRINGS struct strings words = { 0 };
    size_t name = strcspn(text, "= \t");
    /* In the older form the value is all the rest of the line. */
    if (text[name] && text[name] != '=')
        strings_addf(&words, "%.*s=%s", (int)name, text, text + name + strspn(text + name, " \t"));
    else
        syntax_split(&words, text);

    AUTO_JSON json_t *pairs = json_array();
    for (size_t i = 0; i < words.count; i++) {
        if (append_pair(pairs, words.items[i], err) < 0)
            return -1;
    }
    return add_step(reading, "ENV", json_incref(pairs), err);
}

/* A new string that expands to this text. */
static json_t *literally(const char *text)
{
    AUTO_BUFFER struct buffer out = { 0 };
    for (const char *c = text; *c; c++)
        buffer_printf(&out, *c == '$' ? "\\%c" : "%c", *c);
    return json_string(buffer_text(&out));
}

static int read_one_arg(struct reading *reading, const char *word, struct error *err)
{
    AUTO_FREE char *name = xstrndup(word, strcspn(word, "="));
    bool has_default = strchr(word, '=');
    const char *value = json_get_text(reading->given, name, NULL);
    if (!value && !has_default && !(value = json_get_text(reading->globals, name, NULL)))
        return 0;
    AUTO_JSON json_t *pair = value ? json_pack("[so]", name, literally(value)) : json_array();
    if ((!value && append_pair(pair, word, err) < 0) ||
        add_step(reading, "ARG", json_incref(pair), err) < 0)
        return -1;
    if (!reading->out->from)
        json_array_clear(reading->out->steps);
    return 0;
}

static int read_arg(struct reading *reading, struct error *err)
{
    AUTO_STRINGS struct strings words = { 0 };
    syntax_split(&words, reading->instruction->rest);
    for (size_t i = 0; i < words.count; i++) {
        if (read_one_arg(reading, words.items[i], err) < 0)
            return -1;
    }
    return 0;
}

static int read_one_value(struct reading *reading, struct error *err)
{
    AUTO_JSON json_t *arguments = json_array();
    if (append_unquoted(arguments, reading->instruction->rest, err) < 0)
        return -1;
    return add_step(reading, reading->instruction->keyword, json_incref(arguments), err);
}

/* COPY and ADD */

static int refuse_what_add_does(const char *source, struct error *err)
{
    static const char *const archives[] = { ".tar", ".tar.gz", ".tgz",    ".tar.bz2",
                                            ".txz", ".tar.xz", ".tar.zst" };
    if (strstr(source, "://") || text_after(source, "git@"))
        return unsupported("ADD from a URL", err);
    for (size_t i = 0; i < ARRAY_LEN(archives); i++) {
        size_t len = strlen(source), suffix = strlen(archives[i]);
        if (len > suffix && text_equal(source + len - suffix, archives[i]))
            return unsupported("ADD of an archive, which Docker would unpack,", err);
    }
    return 0;
}

static int add_sources(const struct reading *reading, const struct strings *words, json_t *step,
                       struct error *err)
{
    json_t *sources = json_array(), *texts = json_object();
    json_object_update_new(step, json_pack("{so so}", "sources", sources, "texts", texts));
    for (size_t i = 0; i + 1 < words->count; i++) {
        if (syntax_is_heredoc(words->items[i]))
            continue;
        AUTO_FREE char *source = expand_here(reading, words->items[i], err);
        if (!source || (text_equal(reading->instruction->keyword, "ADD") &&
                        refuse_what_add_does(source, err) < 0))
            return -1;
        json_array_append_new(sources, json_string(source));
    }
    BUFFER_FOREACH (struct heredoc, heredoc, &reading->instruction->heredocs) {
        const char *written = buffer_text(&heredoc->text);
        AUTO_FREE char *text =
            heredoc->expands ? scope_expand(&reading->scope, written, err) : xstrdup(written);
        if (!text)
            return -1;
        json_object_set_new(texts, heredoc->name, json_string(text));
    }
    return 0;
}

static int read_copy(struct reading *reading, struct error *err)
{
    const struct instruction *instruction = reading->instruction;
    AUTO_STRINGS struct strings words = { 0 };
    if (!syntax_split_json(&words, instruction->rest))
        syntax_split(&words, instruction->rest);
    if (words.count < 2)
        return error_set(err, ERROR_INVALID, "%s takes sources and a destination",
                         instruction->keyword);

    AUTO_JSON json_t *arguments = json_pack("[s]", ".");
    AUTO_FREE char *mode = expand_here(reading, flag_value(reading, "--chmod=") ?: "", err);
    if (!mode || append_unquoted(arguments, words.items[words.count - 1], err) < 0 ||
        append_unquoted(arguments, flag_value(reading, "--chown=") ?: "0", err) < 0)
        return -1;
    json_array_append_new(arguments, json_string(mode));
    if (add_step(reading, "COPY", json_incref(arguments), err) < 0)
        return -1;
    json_t *steps = reading->out->steps;
    return add_sources(reading, &words, json_array_get(steps, json_array_size(steps) - 1), err);
}

/* The file */

static const struct keyword {
    const char *name;
    int (*read)(struct reading *reading, struct error *err); /* NULL if it changes nothing here */
    const char *flags[6];                                    /* how those that it takes begin */
} keywords[] = {
    { "FROM", read_from, { "--platform=" } },
    { "ARG", read_arg },
    { "ENV", read_env },
    { "WORKDIR", read_one_value },
    { "USER", read_one_value },
    /* Without its cache a command is only slower. */
    { "RUN", read_run, { "--mount=type=cache,", "--network=default" } },
    { "COPY", read_copy, { "--chown=", "--chmod=", "--link" } },
    { "ADD", read_copy, { "--chown=", "--chmod=", "--link" } },
    { "SHELL", read_shell },
    { "ENTRYPOINT", read_entrypoint },
    { "CMD", read_cmd },
    { "HEALTHCHECK", read_healthcheck, { "--interval=", "--timeout=", "--start-", "--retries=" } },
    { "EXPOSE" },
    { "LABEL" },
    { "MAINTAINER" },
    { "STOPSIGNAL" },
    { "VOLUME" },
};

static int check_flag(const struct keyword *keyword, const char *flag, struct error *err)
{
    for (const char *const *known = keyword->flags; *known; known++) {
        if (text_after(flag, *known))
            return 0;
    }
    return error_set(err, ERROR_INVALID, "%s %.200s is not supported", keyword->name, flag);
}

static int read_instruction(struct reading *reading, struct error *err)
{
    const struct instruction *instruction = reading->instruction;
    const struct keyword *keyword = keywords;
    while (!text_equal(keyword->name, instruction->keyword)) {
        if (++keyword == keywords + ARRAY_LEN(keywords))
            return error_set(err, ERROR_INVALID, "the instruction \"%s\" is not supported",
                             instruction->keyword);
    }
    if (!reading->out->from && keyword->read != read_from && keyword->read != read_arg)
        return error_set(err, ERROR_INVALID, "%s comes before FROM", keyword->name);
    if (!*instruction->rest)
        return error_set(err, ERROR_INVALID, "%s has no arguments", keyword->name);
    for (size_t i = 0; i < instruction->flags.count; i++) {
        if (check_flag(keyword, instruction->flags.items[i], err) < 0)
            return -1;
    }
    return keyword->read ? keyword->read(reading, err) : 0;
}

static void reading_free(struct reading *reading)
{
    json_decref(reading->globals);
    scope_free(&reading->scope);
    plan_free(&reading->plan);
    free(reading->shell);
    free(reading->entrypoint);
    free(reading->command);
    free(reading->command_as_arguments);
}

/* The ARGs that Docker defines before FROM. */
static void add_platform(json_t *arguments)
{
    AUTO_FREE char *platform = manifest_own_platform();
    const char *architecture = text_after(platform, "linux/");
    json_object_update_new(arguments, json_pack("{ss ss ss ss ss ss}", "TARGETPLATFORM", platform,
                                                "BUILDPLATFORM", platform, "TARGETOS", "linux",
                                                "BUILDOS", "linux", "TARGETARCH", architecture,
                                                "BUILDARCH", architecture));
}

int dockerfile_read(const char *path, const json_t *arguments, struct dockerfile *out,
                    struct error *err)
{
    *out = (struct dockerfile){ .steps = json_array() };
    __attribute__((cleanup(reading_free))) struct reading reading = {
        out, arguments, json_object(), scope_new(NULL, "root", "/")
    };
    add_platform(reading.scope.arguments);
    AUTO_STRINGS struct strings lines = { 0 };
    if (syntax_read_lines(path, &lines, err) < 0)
        return -1;

    for (size_t next = 0; next < lines.count;) {
        AUTO_INSTRUCTION struct instruction instruction = { 0 };
        reading.instruction = &instruction;
        int found = syntax_next(&lines, &next, &instruction, err);
        if (found < 0 || (found && read_instruction(&reading, err) < 0))
            return error_wrap(err, "%s:%zu", path, instruction.line);
    }
    /* With no command there is nothing to be healthy. */
    if (!(out->start = choose_start(&reading)) || !*out->start)
        replace(&out->ready, NULL);
    return out->from ? 0 : error_set(err, ERROR_INVALID, "%s has no FROM", path);
}

void dockerfile_free(struct dockerfile *dockerfile)
{
    free(dockerfile->from);
    json_decref(dockerfile->steps);
    free(dockerfile->start);
    free(dockerfile->ready);
}
