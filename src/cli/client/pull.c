#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "cli/client/client.h"
#include "image/reference.h"
#include "store/remote/credentials.h"

/* The server's folder is not this one. */
static char *make_absolute(const char *image, struct error *err)
{
    const char *path = reference_local_path(image);
    if (!path || *path == '/')
        return xstrdup(image);
    AUTO_FREE char *folder = get_current_dir_name();
    if (!folder) {
        error_system(err, errno, "find the current folder");
        return NULL;
    }
    return xasprintf("%.*s%s/%s", (int)(path - image), image, folder, path);
}

/* Gives 1 if the server was denied the image, and this user's login for it is now in the body. */
static int add_login(json_t *body, const json_t *last, struct error *err)
{
    json_int_t code = json_integer_value(json_object_get(json_object_get(last, "error"), "code"));
    const char *image = json_get_text(body, "image", "");
    struct reference reference;
    if ((code != 403 && code != 404) || reference_local_path(image) ||
        reference_parse(image, &reference, err) < 0)
        return 0;
    AUTO_JSON json_t *login = credentials_find(reference.host, err);
    if (!login)
        return -1;
    if (!*json_get_text(login, "password", ""))
        return 0;
    json_object_del(login, "identityToken");
    json_object_update(body, login);
    return 1;
}

static int pull(struct remote *remote, const struct arguments *arguments, struct error *err)
{
    AUTO_FREE char *image = make_absolute(arguments->operands.items[0], err);
    if (!image || argument_check_utf8(image, err) < 0)
        return -1;
    AUTO_JSON json_t *body = json_pack("{ss ss*}", "image", image, "name", arguments->name);
    AUTO_FREE char *route = with_tenant("/ramet/v1/images", arguments);
    bool quiet = arguments->given & FLAG_QUIET;
    AUTO_JSON json_t *first = remote_work(remote, route, json_incref(body), quiet, err);
    int again = first ? add_login(body, first, err) : -1;
    if (again < 0)
        return -1;
    AUTO_JSON json_t *last =
        again ? remote_work(remote, route, json_incref(body), quiet, err) : json_incref(first);
    const json_t *result = last ? remote_work_result(last, err) : NULL;
    if (!result)
        return -1;
    if (arguments->given & FLAG_JSON)
        print_json(result);
    else
        print_line(stdout, "%s", json_get_text(result, "digest", ""));
    return EXIT_SUCCESS;
}

const struct command pull_command = {
    .name = "pull",
    .summary = "fetch an image, and make a template of it",
    .help = "Usage: ramet pull [OPTION]... IMAGE\n\n"
            "Fetches, converts and boots an image, so that sandboxes start from it at once, and\n"
            "prints its digest. A tag is resolved again. IMAGE is a name as Docker takes it, or\n"
            "oci:DIR[:TAG], oci-archive:FILE[:TAG] or docker-archive:FILE[:TAG] on the server's "
            "host.\n\n"
            "  --name NAME[:TAG]        make a template of it\n"
            "  -q, --quiet              show no progress\n" FOR_TENANT_HELP JSON_HELP DATA_HELP
            "\nExample: ramet pull python:3.12 --name py312\n",
    .client =
        &(const struct client_action){ { FLAG_TENANT | FLAG_NAME | FLAG_QUIET | FLAG_JSON, 1, 1 },
                                       pull },
};
