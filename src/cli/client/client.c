#include "cli/client/client.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "http/url.h"

json_t *with_timeout(json_t *body, const struct arguments *arguments)
{
    if (arguments->given & FLAG_TIMEOUT)
        json_object_set_new(body, "timeout", json_integer((json_int_t)arguments->timeout));
    return body;
}

char *with_tenant(const char *target, const struct arguments *arguments)
{
    if (!arguments->tenant)
        return xstrdup(target);
    AUTO_BUFFER struct buffer tenant = { 0 };
    url_encode(&tenant, arguments->tenant);
    return xasprintf("%s%ctenant=%s", target, strchr(target, '?') ? '&' : '?',
                     buffer_text(&tenant));
}

/* Or a socket would take the place of one that is closed, and be read or written as it. */
static void fill_standard_descriptors(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        continue;
    close(fd);
}

static int act(const struct client_action *action, const struct arguments *arguments,
               struct error *err)
{
    __attribute__((cleanup(endpoint_free))) struct endpoint endpoint = { 0 };
    AUTO_REMOTE struct remote remote = { .endpoint = &endpoint, .interrupt_fd = -1 };
    bool alone = action->needs_no_server && action->needs_no_server(arguments);
    if (!alone && endpoint_find(&endpoint, arguments->data, err) < 0)
        return -1;
    int status = action->act(alone ? NULL : &remote, arguments, err);
    if (status < 0 || (fflush(stdout) == 0 && !ferror(stdout)))
        return status;
    return errno == EPIPE ? 128 + SIGPIPE : error_system(err, errno, "write the output");
}

int client_run(const struct command *command, int argc, char **argv)
{
    fill_standard_descriptors();
    struct error err;
    __attribute__((cleanup(arguments_free))) struct arguments arguments = { 0 };
    if (arguments_read(&arguments, &command->client->syntax, argc, argv, &err) < 0) {
        print_line(stderr, "ramet: %s; see `ramet %s --help`", err.message, command->name);
        return EXIT_USAGE;
    }
    if (arguments.given & FLAG_HELP) {
        fputs(command->help, stdout);
        return EXIT_SUCCESS;
    }
    int status = act(command->client, &arguments, &err);
    if (status >= 0)
        return status;
    print_failure(&err);
    if (command->client->passes_status_on)
        return EXIT_NOT_RUN;
    return err.kind == ERROR_INVALID ? EXIT_USAGE : EXIT_FAILURE;
}
