#include "api/console.h"

#include "base/text.h"

/* xterm.js writes style elements. Trusted types forbid every way of making markup from a string. */
#define CONTENT_POLICY                                                          \
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; " \
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; " \
    "frame-ancestors 'none'; require-trusted-types-for 'script'"

static const char *type_of(const char *name)
{
    static const char *const types[][2] = {
        { ".css", "text/css; charset=utf-8" },
        { ".html", "text/html; charset=utf-8" },
        { ".js", "text/javascript; charset=utf-8" },
        { ".svg", "image/svg+xml" },
    };
    for (size_t i = 0; i < ARRAY_LEN(types); i++) {
        if (text_equal(strrchr(name, '.'), types[i][0]))
            return types[i][1];
    }
    return "text/plain; charset=utf-8";
}

void console_handle(struct api *api, struct http_request *request)
{
    const char *name = text_after(request->path, CONSOLE_PATH "/");
    const struct embedded_file *file =
        embedded_find(console_files, name && *name ? name : "index.html");
    if (!file) {
        api_reply_message(request, 404, "the console has no such file");
        return;
    }
    http_add_header(request, "Content-Security-Policy", CONTENT_POLICY);
    http_add_header(request, "Cross-Origin-Opener-Policy", "same-origin");
    http_add_header(request, "Cross-Origin-Resource-Policy", "same-origin");
    http_add_header(request, "X-Content-Type-Options", "nosniff");
    http_add_header(request, "Referrer-Policy", "no-referrer");
    http_add_header(request, "Cache-Control", "no-store");
    http_reply(request, 200, type_of(file->name), file->bytes, file->size);
}
