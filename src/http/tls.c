#include "http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "base/thread.h"
#include "http/server.h"

struct tls {
    char *certificate;
    char *key;
    pthread_mutex_t lock; /* guards the pointer below; each session holds its own reference */
    SSL_CTX *context;
};

struct tls_client {
    SSL_CTX *context;
};

struct tls_session {
    pthread_mutex_t lock; /* held for each call on ssl, none of which waits */
    SSL *ssl;
};

static int error_from_openssl(struct error *err, enum error_kind kind, const char *what,
                              const char *path)
{
    unsigned long code = ERR_get_error();
    const char *reason = ERR_SYSTEM_ERROR(code) ? strerrordesc_np(ERR_GET_REASON(code))
                                                : ERR_reason_error_string(code);
    ERR_clear_error();
    return error_set(err, kind, "%s%s: %s", what, path, reason ? reason : "no reason given");
}

static int choose_protocol(SSL *ssl, const unsigned char **out, unsigned char *out_len,
                           const unsigned char *offered, unsigned offered_len, void *unused)
{
    static const unsigned char ours[] = "\x08http/1.1";
    int outcome = SSL_select_next_proto((unsigned char **)out, out_len, ours, sizeof(ours) - 1,
                                        offered, offered_len);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

static int use_identity(SSL_CTX *context, const char *certificate, const char *key,
                        struct error *err)
{
    /* An empty pass phrase, so that an encrypted key fails instead of prompting. */
    SSL_CTX_set_default_passwd_cb_userdata(context, "");
    if (SSL_CTX_use_certificate_chain_file(context, certificate) != 1)
        return error_from_openssl(err, ERROR_INVALID, "TLS certificate ", certificate);
    if (SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1)
        return error_from_openssl(err, ERROR_INVALID, "TLS key ", key);
    return 0;
}

static int configure(SSL_CTX *context, const struct tls *tls, struct error *err)
{
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* HTTP frames its own messages, so a missing close_notify hides no truncation. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    return use_identity(context, tls->certificate, tls->key, err);
}

int tls_reload(struct tls *tls, struct error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context)
        return error_from_openssl(err, ERROR_INTERNAL, "set up TLS", "");
    if (configure(context, tls, err) < 0) {
        SSL_CTX_free(context);
        return -1;
    }
    LOCK(&tls->lock);
    SSL_CTX_free(tls->context);
    tls->context = context;
    return 0;
}

struct tls *tls_open(const char *certificate, const char *key, struct error *err)
{
    struct tls *tls = xcalloc(1, sizeof(*tls));
    tls->certificate = xstrdup(certificate);
    tls->key = xstrdup(key);
    if (tls_reload(tls, err) == 0)
        return tls;
    tls_close(tls);
    return NULL;
}

void tls_close(struct tls *tls)
{
    if (!tls)
        return;
    SSL_CTX_free(tls->context);
    free(tls->certificate);
    free(tls->key);
    free(tls);
}

/* One read into out, or else one write of data. Gives the bytes moved, or 0 at the end. */
static ssize_t transfer(struct transport *transport, void *out, const void *data, size_t len,
                        int64_t deadline, struct error *err)
{
    struct socket_transport *socket = CONTAINER_OF(transport, struct socket_transport, base);
    SSL *ssl = socket->tls->ssl;
    for (;;) {
        int outcome;
        {
            LOCK(&socket->tls->lock);
            size_t moved;
            ERR_clear_error();
            if (out ? SSL_read_ex(ssl, out, len, &moved) : SSL_write_ex(ssl, data, len, &moved))
                return (ssize_t)moved;
            outcome = SSL_get_error(ssl, 0);
        }
        if (outcome == SSL_ERROR_ZERO_RETURN && out)
            return 0;
        if (outcome != SSL_ERROR_WANT_READ && outcome != SSL_ERROR_WANT_WRITE)
            return error_from_openssl(err, ERROR_DISCONNECTED, "the TLS connection broke", "");
        short events = outcome == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
        if (socket_wait(socket, events, deadline, err) < 0)
            return -1;
    }
}

static ssize_t tls_receive(struct transport *transport, void *out, size_t size, int64_t deadline,
                           struct error *err)
{
    return transfer(transport, out, NULL, size, deadline, err);
}

static int tls_send(struct transport *transport, const void *data, size_t len, struct error *err)
{
    for (size_t done = 0; done < len;) {
        ssize_t sent = transfer(transport, NULL, (const char *)data + done, len - done,
                                deadline_in(HTTP_IDLE_TIMEOUT), err);
        if (sent < 0)
            return -1;
        done += sent;
    }
    return 0;
}

static void tls_finish(struct transport *transport)
{
    struct socket_transport *socket = CONTAINER_OF(transport, struct socket_transport, base);
    LOCK(&socket->tls->lock);
    SSL_shutdown(socket->tls->ssl);
    shutdown(socket->fd, SHUT_WR);
}

static int attach_session(SSL_CTX *context, struct socket_transport *socket, struct error *err)
{
    static const struct transport_ops ops = {
        .receive = tls_receive,
        .send = tls_send,
        .finish = tls_finish,
    };
    SSL *ssl = SSL_new(context);
    if (!ssl || SSL_set_fd(ssl, socket->fd) != 1) {
        SSL_free(ssl);
        return error_from_openssl(err, ERROR_INTERNAL, "start a TLS session", "");
    }
    socket->tls = xcalloc(1, sizeof(*socket->tls));
    socket->tls->ssl = ssl;
    socket->base.ops = &ops;
    return 0;
}

int tls_session_start(struct tls *tls, struct socket_transport *socket, struct error *err)
{
    LOCK(&tls->lock);
    if (attach_session(tls->context, socket, err) < 0)
        return -1;
    SSL_set_accept_state(socket->tls->ssl);
    return 0;
}

static int shake_hands(struct socket_transport *socket, int64_t deadline, struct error *err)
{
    SSL *ssl = socket->tls->ssl;
    for (int result; (result = SSL_connect(ssl)) != 1;) {
        int outcome = SSL_get_error(ssl, result);
        long verdict = SSL_get_verify_result(ssl);
        if (verdict != X509_V_OK)
            return error_set(err, ERROR_UNAUTHENTICATED,
                             "its certificate is not trusted (%s); SSL_CERT_FILE can name its "
                             "authority",
                             X509_verify_cert_error_string(verdict));
        if (outcome != SSL_ERROR_WANT_READ && outcome != SSL_ERROR_WANT_WRITE)
            return error_from_openssl(err, ERROR_DISCONNECTED, "the TLS handshake failed", "");
        if (socket_wait(socket, outcome == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, deadline, err) <
            0)
            return error_set(err, ERROR_TIMEOUT, "the TLS handshake timed out");
    }
    return 0;
}

static int configure_client(SSL_CTX *context, const char *authority, const char *certificate,
                            const char *key, struct error *err)
{
    if (!context)
        return error_from_openssl(err, ERROR_INTERNAL, "set up TLS", "");
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (!authority)
        SSL_CTX_set_default_verify_paths(context);
    else if (SSL_CTX_load_verify_file(context, authority) != 1)
        return error_from_openssl(err, ERROR_INVALID, "TLS authority ", authority);
    return certificate ? use_identity(context, certificate, key ?: certificate, err) : 0;
}

struct tls_client *tls_client_open(const char *authority, const char *certificate, const char *key,
                                   struct error *err)
{
    struct tls_client *client = xmalloc(sizeof(*client));
    client->context = SSL_CTX_new(TLS_client_method());
    if (configure_client(client->context, authority, certificate, key, err) < 0)
        tls_client_close(take_pointer(&client));
    return client;
}

void tls_client_close(struct tls_client *client)
{
    if (client)
        SSL_CTX_free(client->context);
    free(client);
}

int tls_session_dial(struct tls_client *client, struct socket_transport *socket, const char *host,
                     int64_t deadline, struct error *err)
{
    struct tls_client *usual = client ? NULL : tls_client_open(NULL, NULL, NULL, err);
    int result = client || usual ? attach_session((client ?: usual)->context, socket, err) : -1;
    tls_client_close(usual);
    if (result < 0)
        return -1;

    SSL *ssl = socket->tls->ssl;
    bool is_address = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host);
    if (!is_address && (!SSL_set1_host(ssl, host) || !SSL_set_tlsext_host_name(ssl, host)))
        return error_from_openssl(err, ERROR_INVALID, "ask for the certificate of ", host);
    ERR_clear_error();
    return shake_hands(socket, deadline, err);
}

void tls_session_free(struct socket_transport *socket)
{
    if (!socket->tls)
        return;
    SSL_free(socket->tls->ssl);
    free(take_pointer(&socket->tls));
}
