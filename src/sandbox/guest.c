#include "sandbox/guest.h"

#include <stdatomic.h>

#include "base/memory.h"
#include "sandbox/errand.h"
#include "sandbox/outputs.h"

struct guest {
    atomic_uint references;
    atomic_uint port_connections;
    struct channel *channel;
    struct outputs *outputs;
};

struct guest *guest_open(const char *folder, const struct buffer *saved, struct error *err)
{
    struct channel *channel = channel_new();
    struct outputs *outputs = outputs_open(channel, folder, saved, err);
    if (!outputs) {
        channel_free(channel);
        return NULL;
    }
    struct guest *guest = xmalloc(sizeof(*guest));
    *guest = (struct guest){ .references = 1, .channel = channel, .outputs = outputs };
    return guest;
}

struct guest *guest_hold(struct guest *guest)
{
    guest->references++;
    return guest;
}

void guest_release(struct guest *guest)
{
    if (!guest || --guest->references > 0)
        return;
    channel_free(guest->channel);
    outputs_free(guest->outputs);
    free(guest);
}

int guest_connect(struct guest *guest, int fd, const char *sandbox_id, void (*lost)(void *context),
                  void *context, int64_t deadline, struct error *err)
{
    outputs_retry(guest->outputs);
    return channel_connect(guest->channel, fd, sandbox_id, lost, context, deadline, err);
}

void guest_suspend(struct guest *guest)
{
    channel_suspend(guest->channel);
}

int guest_save(struct guest *guest, struct buffer *out, struct error *err)
{
    return outputs_save(guest->outputs, out, err);
}

/* In this order, no byte is acknowledged without being kept, and no command is marked as lost. */
void guest_end(struct guest *guest)
{
    channel_suspend(guest->channel);
    guest_abandon(guest);
}

void guest_abandon(struct guest *guest)
{
    outputs_end(guest->outputs);
    channel_end(guest->channel);
}

struct channel *guest_channel(struct guest *guest)
{
    return guest->channel;
}

struct outputs *guest_outputs(struct guest *guest)
{
    return guest->outputs;
}

int guest_admit_connection(struct guest *guest, struct error *err)
{
    if (++guest->port_connections <= GUEST_CONNECTION_LIMIT)
        return 0;
    guest->port_connections--;
    return error_set(err, ERROR_EXHAUSTED,
                     "the sandbox's ports have %d connections, which is the limit",
                     GUEST_CONNECTION_LIMIT);
}

void guest_end_connection(struct guest *guest)
{
    guest->port_connections--;
}

/* What the agent answers does not matter: an image need have neither the file nor a shell. */
static int run_to_its_end(struct errand *errand, int64_t deadline, struct error *err)
{
    errand->deadline = deadline;
    if (errand_send(errand, err) < 0)
        return -1;
    const uint8_t *ignored;
    ssize_t len;
    while ((len = errand_read(errand, &ignored, err)) > 0)
        if (clock_now() >= deadline)
            return error_set(err, ERROR_TIMEOUT, "the sandbox did not finish in time");
    return (int)len;
}

static int run_shell(struct guest *guest, const char *option, const char *script, int64_t deadline,
                     struct error *err)
{
    AUTO_ERRAND struct errand spawn;
    struct message_writer request = errand_begin(&spawn, guest, -1, REQUEST_SPAWN);
    message_add_text(request, FIELD_COMMAND, "/bin/bash");
    message_add_text(request, FIELD_ARGUMENT, option);
    message_add_text(request, FIELD_ARGUMENT, "-c");
    message_add_text(request, FIELD_ARGUMENT, script);
    if (run_to_its_end(&spawn, deadline, err) < 0)
        return error_wrap(err, "exercise the guest with a command");
    return 0;
}

int guest_exercise(struct guest *guest, const char *script, int64_t deadline, struct error *err)
{
    static const char *const on_disk_and_in_memory[] = { "/etc/passwd", "/etc/hosts" };
    for (size_t i = 0; i < ARRAY_LEN(on_disk_and_in_memory); i++) {
        AUTO_ERRAND struct errand read;
        message_add_text(errand_begin(&read, guest, -1, REQUEST_READ), FIELD_PATH,
                         on_disk_and_in_memory[i]);
        if (run_to_its_end(&read, deadline, err) < 0)
            return error_wrap(err, "exercise the guest with a read");
    }
    return script ? run_shell(guest, "-l", script, deadline, err) : 0;
}

int guest_exercise_lightly(struct guest *guest, int64_t deadline, struct error *err)
{
    if (guest_exercise(guest, NULL, deadline, err) < 0)
        return -1;
    return run_shell(guest, "--norc", "/bin/true; :", deadline, err);
}

int guest_add_user(struct guest *guest, const char *user, bool sudo, int64_t deadline,
                   struct error *err)
{
    AUTO_ERRAND struct errand errand;
    struct message_writer request = errand_begin(&errand, guest, -1, REQUEST_ADD_USER);
    errand.deadline = deadline;
    message_add_text(request, FIELD_USER, user);
    message_add_number(request, FIELD_SUDO, sudo);
    return errand_run(&errand, err) < 0 ? error_wrap(err, "add the user \"%.64s\"", user) : 0;
}

int guest_sync(struct guest *guest, int64_t deadline, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    errand_begin(&errand, guest, -1, REQUEST_SYNC);
    errand.deadline = deadline;
    return errand_run(&errand, err) < 0 ? error_wrap(err, "sync the guest's disk") : 0;
}
