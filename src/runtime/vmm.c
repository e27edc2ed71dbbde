#include "runtime/vmm.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "runtime/autopsy.h"

#define LAST_WORDS 600

/* What a VMM needs beside the guest's RAM: itself, translated code and buffers. */
#define MEMORY_OVERHEAD (512 * MiB)
#define THREAD_OVERHEAD 256

static struct vmm *vmm_of(struct machine *machine)
{
    return CONTAINER_OF(machine, struct vmm, machine);
}

/* The console's, and then the VMM's own, which say more if there are any. */
static void read_last_words(struct vmm *vmm, struct buffer *out)
{
    AUTO_BUFFER struct buffer words = { 0 };
    tail_read(&vmm->console, LAST_WORDS, &words);
    tail_read(&vmm->messages, LAST_WORDS, &words);
    buffer_consume(&words, words.len - MIN(words.len, LAST_WORDS));
    size_t len = words.len;
    while (len > 0 && words.data[len - 1] == '\n')
        len--;
    text_append_utf8(out, words.data, len);
}

void vmm_append_last_words(struct vmm *vmm, struct buffer *out)
{
    AUTO_BUFFER struct buffer words = { 0 };
    read_last_words(vmm, &words);
    if (words.len > 0)
        buffer_printf(out, "; it last said: %s", buffer_text(&words));
}

int vmm_add_last_words(struct vmm *vmm, struct error *err)
{
    AUTO_BUFFER struct buffer message = { 0 };
    buffer_append_text(&message, err->message);
    vmm_append_last_words(vmm, &message);
    TEXT_COPY(err->message, buffer_text(&message));
    return -1;
}

static char *read_log(struct tail *log)
{
    AUTO_BUFFER struct buffer text = { 0 };
    tail_read(log, TAIL_SIZE, &text);
    return xstrdup(buffer_text(&text));
}

struct machine_logs vmm_read_logs(struct machine *machine)
{
    struct vmm *vmm = vmm_of(machine);
    return (struct machine_logs){ read_log(&vmm->console), read_log(&vmm->messages) };
}

bool vmm_check_up(struct machine *machine)
{
    struct vmm *vmm = vmm_of(machine);
    tail_trim(&vmm->console);
    tail_trim(&vmm->messages);
    return autopsy_looks_halted(vmm);
}

struct vmm vmm_new(const struct runtime_ops *ops)
{
    return (struct vmm){
        .machine.ops = ops, .jail.pidfd = -1, .console.fd = -1, .messages.fd = -1, .channel = -1
    };
}

int vmm_launch(struct vmm *vmm, struct jails *jails, struct jail_spec spec, struct error *err)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (null < 0)
        return error_system(err, errno, "open /dev/null");
    if (tail_open(&vmm->console, err) < 0 || tail_open(&vmm->messages, err) < 0)
        return -1;
    spec.fds[STDIN_FILENO] = null;
    spec.fds[STDOUT_FILENO] = vmm->console.fd;
    spec.fds[STDERR_FILENO] = vmm->messages.fd;
    spec.fd_count = MAX(spec.fd_count, VMM_STANDARD_FDS);
    return jail_start(jails, &spec, &vmm->jail, err);
}

static struct jail_spec with_overhead(struct jail_spec spec)
{
    spec.limits.cpus += 1;
    spec.limits.memory += MEMORY_OVERHEAD;
    spec.limits.threads += THREAD_OVERHEAD;
    return spec;
}

int vmm_start(struct vmm *vmm, const struct platform *platform, const struct machine_spec *spec,
              struct jail_spec jail, struct error *err)
{
    vmm->needs = json_incref(platform->runtime.needs);
    jail.name = spec->name;
    jail.folder = spec->folder;
    jail.disk = spec->disk;
    jail.kernel = spec->boot ? platform->kernel : NULL;
    jail.initramfs = spec->boot ? platform->initramfs : NULL;
    jail.kvm = platform_has_kvm(&platform->config, &platform->cpu);
    jail.background = spec->background;
    jail.limits.cpus = jail.limits.threads = spec->shape.cpus;
    jail.limits.memory += spec->shape.memory;
    return vmm_launch(vmm, platform->runtime.jails, with_overhead(jail), err);
}

int vmm_open_pair(int type, int *ours, int *theirs, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) < 0)
        return error_system(err, errno, "create a socket pair");
    *ours = ends[0];
    *theirs = ends[1];
    return 0;
}

int vmm_ask(struct jails *jails, struct jail_spec jail, struct buffer *answer, struct error *err)
{
    char name[ID_SIZE];
    random_id(name);
    jail.name = name;
    struct vmm vmm = vmm_new(NULL);
    int result = vmm_launch(&vmm, jails, with_overhead(jail), err);
    if (result == 0) {
        jail_ended(&vmm.jail, deadline_in(VMM_PATIENCE));
        jail_destroy(&vmm.jail);
        read_last_words(&vmm, answer);
    }
    vmm_detach(&vmm);
    return result;
}

json_t *vmm_describe(struct machine *machine)
{
    struct vmm *vmm = vmm_of(machine);
    return json_pack("{ss sO si}", "name", vmm->jail.name, "needs", vmm->needs, "pid",
                     vmm->jail.pid);
}

int vmm_attach(struct vmm *vmm, struct jails *jails, const json_t *description, struct error *err)
{
    const char *name;
    json_t *needs;
    int pid;
    if (json_unpack((json_t *)description, "{ss so si}", "name", &name, "needs", &needs, "pid",
                    &pid) < 0)
        return error_set(err, ERROR_INTERNAL, "the catalog's description of its VMM is damaged");
    vmm->needs = json_incref(needs);
    if (jail_attach(jails, name, pid, &vmm->jail, err) < 0 ||
        (vmm->console.fd = jail_borrow_fd(&vmm->jail, STDOUT_FILENO, err)) < 0 ||
        (vmm->messages.fd = jail_borrow_fd(&vmm->jail, STDERR_FILENO, err)) < 0)
        return -1;
    return 0;
}

void vmm_set_background(struct machine *machine, bool background)
{
    jail_set_background(&vmm_of(machine)->jail, background);
}

void vmm_kill(struct machine *machine)
{
    jail_kill(&vmm_of(machine)->jail);
}

void vmm_detach(struct vmm *vmm)
{
    jail_detach(&vmm->jail);
    close_fd(&vmm->channel);
    close_fd(&vmm->console.fd);
    close_fd(&vmm->messages.fd);
    json_decref(vmm->needs);
}

void vmm_destroy(struct machine *machine)
{
    struct vmm *vmm = vmm_of(machine);
    if (vmm->jail.pidfd >= 0)
        jail_destroy(&vmm->jail);
    machine->ops->detach(machine);
}
