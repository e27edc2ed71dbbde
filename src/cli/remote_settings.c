#include "cli/remote_settings.h"

#include <stdlib.h>

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

json_t *remote_settings(const struct config *config)
{
    if (!config->store.remote)
        return NULL;
    const char *const members[][2] = {
        { "url", config->store.remote },
        { "endpoint", config->store.s3_endpoint ?: variable("AWS_ENDPOINT_URL_S3") ?: variable("AWS_ENDPOINT_URL") },
        { "addressing", config->store.s3_addressing },
        { "region", variable("AWS_REGION") ?: variable("AWS_DEFAULT_REGION") },
        { "accessKey", variable("AWS_ACCESS_KEY_ID") },
        { "secretKey", variable("AWS_SECRET_ACCESS_KEY") },
        { "sessionToken", variable("AWS_SESSION_TOKEN") },
    };
    json_t *settings = json_object();
    for (size_t i = 0; i < ARRAY_LEN(members); i++)
        if (members[i][1])
            json_object_set_new(settings, members[i][0], json_text(members[i][1]));
    return settings;
}
