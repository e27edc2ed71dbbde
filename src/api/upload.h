/* Where SDKs put a build's files. They send no key there, so the URL is signed. */
#pragma once

#include "api/api.h"
#include "service/templates.h"

#define UPLOAD_PATH "/ramet/v1/build-files/"

/* A new absolute URL, on the host that the request came to. */
char *upload_url(const struct api *api, const struct http_request *request,
                 const struct upload_permit *permit);

void upload_handle(struct api *api, struct http_request *request);
