#include "base/memory.h"
#include "cli/client/client.h"

static void print_export(const char *name, const char *value)
{
    printf("export %s='", name);
    for (; *value; value++) {
        if (*value == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*value);
    }
    puts("'");
}

static int print_environment(struct remote *remote, const struct arguments *arguments,
                             struct error *err)
{
    /* Settings that do not work are better refused here than found out by an SDK. */
    AUTO_JSON json_t *proof = remote_call(remote, "GET", "/v2/sandboxes?limit=1", NULL, err);
    if (!proof)
        return -1;

    /* Whatever an SDK derives from its domain would otherwise lead to E2B's cloud. */
    const struct endpoint *endpoint = remote->endpoint;
    const char *host = strstr(endpoint->api_url, "://") + strlen("://");
    AUTO_FREE char *domain = xstrndup(host, strcspn(host, "/"));
    AUTO_JSON json_t *variables =
        json_pack("{so so so so}", "E2B_API_URL", json_text(endpoint->api_url), "E2B_SANDBOX_URL",
                  json_text(endpoint->sandbox_url), "E2B_DOMAIN", json_text(domain), "E2B_API_KEY",
                  json_text(endpoint->key));
    if (arguments->given & FLAG_JSON) {
        print_json(variables);
        return 0;
    }
    const char *name;
    json_t *value;
    json_object_foreach (variables, name, value)
        print_export(name, json_string_value(value));
    return 0;
}

const struct command env_command = {
    .name = "env",
    .summary = "print the exports that point an SDK at the server",
    .help = "Usage: ramet env [OPTION]...\n\n"
            "Prints the variables, the API key among them, by which E2B's SDKs and these commands\n"
            "find the server.\n\n" JSON_HELP DATA_HELP "\nExample: eval \"$(sudo ramet env)\"\n",
    .client = &(const struct client_action){ { FLAG_JSON }, print_environment },
};
