#include "cli/remote_settings.h"

#include <stdlib.h>

const char *aws_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

json_t *remote_settings(const struct config *config)
{
    return config->store.remote ? remote_settings_at(config, config->store.remote) : NULL;
}

json_t *remote_settings_at(const struct config *config, const char *url)
{
    const char *const members[][2] = {
        { "url", url },
        { "endpoint", config->store.s3_endpoint ?: aws_variable("AWS_ENDPOINT_URL_S3") ?: aws_variable("AWS_ENDPOINT_URL") },
        { "addressing", config->store.s3_addressing },
        { "region", aws_variable("AWS_REGION") ?: aws_variable("AWS_DEFAULT_REGION") },
        { "accessKey", aws_variable("AWS_ACCESS_KEY_ID") },
        { "secretKey", aws_variable("AWS_SECRET_ACCESS_KEY") },
        { "sessionToken", aws_variable("AWS_SESSION_TOKEN") },
    };
    json_t *settings = json_object();
    for (size_t i = 0; i < ARRAY_LEN(members); i++)
        if (members[i][1])
            json_object_set_new(settings, members[i][0], json_text(members[i][1]));
    return settings;
}
