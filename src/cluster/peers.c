/*
 * A pass is "SENDER.NONCE.SIGNATURE", where the signature covers the receiver too. So a server that
 * has taken over a node's address learns nothing that any node would take from it.
 */
#include "cluster/peers.h"

#include "base/memory.h"
#include "govern/keys.h"

#define NONCE_SIZE 25

struct peers {
    char *secret;
    char own_id[ID_SIZE];
    struct tls_client *tls;
    struct http_pool *pool;
};

struct peers *peers_new(const char *secret, const char *own_id, struct tls_client *tls)
{
    struct peers *peers = xmalloc(sizeof(*peers));
    *peers = (struct peers){ .secret = xstrdup(secret), .tls = tls, .pool = http_pool_new(tls) };
    TEXT_COPY(peers->own_id, own_id);
    return peers;
}

void peers_halt(struct peers *peers)
{
    if (peers)
        http_pool_halt(peers->pool);
}

void peers_free(struct peers *peers)
{
    if (!peers)
        return;
    http_pool_free(peers->pool);
    free(peers->secret);
    free(peers);
}

struct tls_client *peers_tls(struct peers *peers)
{
    return peers->tls;
}

static void sign_pass(const struct peers *peers, const char *to, const char *head, size_t len,
                      char out[SIGNATURE_SIZE])
{
    AUTO_FREE char *text = xasprintf("pass %s %.*s", to, (int)len, head);
    key_sign(peers->secret, text, out);
}

static void make_proof(const struct peers *peers, const char *pass, char out[PROOF_SIZE])
{
    AUTO_FREE char *text = xasprintf("proof %s", pass);
    key_sign(peers->secret, text, out);
}

void peers_make_pass(struct peers *peers, const char *to, char out[PASS_SIZE])
{
    _Static_assert(ID_SIZE + NONCE_SIZE + SIGNATURE_SIZE <= PASS_SIZE, "a pass must fit");
    char *nonce = stpcpy(stpcpy(out, peers->own_id), ".");
    random_hex(nonce, NONCE_SIZE);
    char *signature = stpcpy(nonce + strlen(nonce), ".");
    sign_pass(peers, to, out, signature - out, signature);
}

bool peers_check_proof(struct peers *peers, const char *pass, const char *proof)
{
    char genuine[PROOF_SIZE];
    make_proof(peers, pass, genuine);
    return text_equal_secret(proof, genuine);
}

static bool is_genuine(const struct peers *peers, const char *pass)
{
    const char *dot = strrchr(pass, '.');
    if (!dot || strlen(pass) >= PASS_SIZE)
        return false;
    char genuine[SIGNATURE_SIZE];
    sign_pass(peers, peers->own_id, pass, dot + 1 - pass, genuine);
    return text_equal_secret(dot + 1, genuine);
}

int peers_admit(struct peers *peers, struct http_request *request, char from[ID_SIZE],
                struct error *err)
{
    const char *pass = http_header(request, PASS_HEADER);
    if (!pass)
        return 0;
    if (!peers)
        return error_set(err, ERROR_UNAUTHENTICATED, "this node is in no cluster");
    if (!is_genuine(peers, pass))
        return error_set(err, ERROR_UNAUTHENTICATED,
                         "the pass was made with another cluster.secret, or for another node");
    text_copy(from, MIN(strcspn(pass, ".") + 1, ID_SIZE), pass);
    char proof[PROOF_SIZE];
    make_proof(peers, pass, proof);
    http_add_header(request, PROOF_HEADER, "%s", proof);
    http_vouch(request);
    return 1;
}

int peers_call(struct peers *peers, const struct member *to, const struct peer_call *call,
               struct http_answer *answer, struct error *err)
{
    char pass[PASS_SIZE];
    peers_make_pass(peers, to->id, pass);
    AUTO_STRINGS struct strings headers = { 0 };
    AUTO_BUFFER struct buffer body = { 0 };
    strings_addf(&headers, PASS_HEADER ": %s", pass);
    for (size_t i = 0; call->headers && i < call->headers->count; i++)
        strings_add(&headers, call->headers->items[i]);
    if (call->body) {
        strings_add(&headers, "Content-Type: application/json");
        json_append(&body, call->body);
    }
    struct http_question question = { to->url,  call->method, call->target,
                                      &headers, &body,        call->deadline };
    if (http_pool_ask(peers->pool, &question, answer, err) < 0) {
        err->kind = err->kind == ERROR_TIMEOUT ? ERROR_TIMEOUT : ERROR_DISCONNECTED;
        return error_wrap(err, "node %s", to->id);
    }
    if (!peers_check_proof(peers, pass, http_answer_header(answer, PROOF_HEADER)))
        return error_set(err, ERROR_DISCONNECTED, "what answers at %s, with %d, is not node %s",
                         to->url, answer->status, to->id);
    return 0;
}
