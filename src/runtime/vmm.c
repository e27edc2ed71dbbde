#include "runtime/vmm.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

#define LOG_SIZE (64 * KiB)
#define LAST_WORDS 600

/* What a VMM needs beside the guest's RAM: itself, translated code and buffers. */
#define MEMORY_OVERHEAD (512 * MiB)
#define THREAD_OVERHEAD 256

static struct vmm *vmm_of(struct machine *machine)
{
    return CONTAINER_OF(machine, struct vmm, machine);
}

/* A file in memory that cannot grow, so that a guest which floods its console costs nothing. */
static int open_log(struct error *err)
{
    AUTO_CLOSE int log = memfd_create("log", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (log < 0 || ftruncate(log, LOG_SIZE) < 0 || fcntl(log, F_ADD_SEALS, F_SEAL_GROW) < 0)
        return error_system(err, errno, "create the VMM's log");
    return take_fd(&log);
}

static void read_log_tail(int log, off_t limit, struct buffer *out)
{
    AUTO_FREE char *tail = xmalloc(limit);
    off_t end = lseek(log, 0, SEEK_CUR);
    ssize_t len = pread(log, tail, MIN(MAX(end, 0), limit), MAX(end - limit, 0));
    while (len > 0 && (tail[len - 1] == '\n' || tail[len - 1] == '\r'))
        len--;
    text_append_utf8(out, tail, strnlen(tail, MAX(len, 0)));
}

static void append_last_words(const struct vmm *vmm, struct buffer *out)
{
    AUTO_BUFFER struct buffer words = { 0 };
    read_log_tail(vmm->log, LAST_WORDS, &words);
    if (words.len > 0)
        buffer_printf(out, "; it last said: %s", buffer_text(&words));
}

int vmm_add_last_words(const struct vmm *vmm, struct error *err)
{
    AUTO_BUFFER struct buffer message = { 0 };
    buffer_append_text(&message, err->message);
    append_last_words(vmm, &message);
    TEXT_COPY(err->message, buffer_text(&message));
    return -1;
}

bool vmm_has_said(const struct vmm *vmm, const char *words)
{
    AUTO_BUFFER struct buffer all = { 0 };
    read_log_tail(vmm->log, LOG_SIZE, &all);
    return strstr(buffer_text(&all), words);
}

enum end_reason vmm_explain_end(const struct vmm *vmm, bool alive, bool by_guest,
                                struct buffer *detail)
{
    buffer_append_text(detail, by_guest ? "the guest shut down, rebooted or panicked"
                               : alive  ? "the guest's agent stopped keeping to its protocol"
                                        : "its VMM died");
    siginfo_t end;
    if (!by_guest && !alive && jail_find_end(&vmm->jail, deadline_in(SECOND), &end))
        buffer_printf(detail, end.si_code == CLD_EXITED ? " with status %d" : " of signal %d",
                      end.si_status);
    append_last_words(vmm, detail);
    return by_guest || alive ? END_GUEST_EXIT : END_HOST_FAULT;
}

struct vmm vmm_new(const struct runtime_ops *ops)
{
    return (struct vmm){ .machine.ops = ops, .jail.pidfd = -1, .log = -1, .channel = -1 };
}

static int launch(struct vmm *vmm, struct jails *jails, struct jail_spec spec, struct error *err)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (null < 0)
        return error_system(err, errno, "open /dev/null");
    if ((vmm->log = open_log(err)) < 0)
        return -1;
    spec.fds[STDIN_FILENO] = null;
    spec.fds[STDOUT_FILENO] = spec.fds[STDERR_FILENO] = vmm->log;
    spec.fd_count = MAX(spec.fd_count, VMM_STANDARD_FDS);
    spec.limits.cpus += 1;
    spec.limits.memory += MEMORY_OVERHEAD;
    spec.limits.threads += THREAD_OVERHEAD;
    return jail_start(jails, &spec, &vmm->jail, err);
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
    return launch(vmm, platform->runtime.jails, jail, err);
}

int vmm_ask(struct jails *jails, struct jail_spec jail, struct buffer *answer, struct error *err)
{
    char name[ID_SIZE];
    random_id(name);
    jail.name = name;
    struct vmm vmm = vmm_new(NULL);
    int result = launch(&vmm, jails, jail, err);
    if (result == 0) {
        jail_ended(&vmm.jail, deadline_in(VMM_PATIENCE));
        jail_destroy(&vmm.jail);
        read_log_tail(vmm.log, LAST_WORDS, answer);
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
        (vmm->log = jail_borrow_fd(&vmm->jail, STDERR_FILENO, err)) < 0)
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
    close_fd(&vmm->log);
    json_decref(vmm->needs);
}

void vmm_destroy(struct machine *machine)
{
    struct vmm *vmm = vmm_of(machine);
    if (vmm->jail.pidfd >= 0)
        jail_destroy(&vmm->jail);
    machine->ops->detach(machine);
}
