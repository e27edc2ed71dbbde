#include "runtime/autopsy.h"

/* Enough for a kernel's last line, or for the registers that QEMU adds to its own. */
#define LAST_LINE_LIMIT 256
#define LAST_REPORT_LIMIT (4 * KiB)

struct phrase {
    const char *text;
    enum end_reason reason;
    bool halts; /* as its last line it means that the kernel spins, and will not reset */
};

/* Linux's. */
static const struct phrase phrases[] = {
    { "reboot: Restarting", END_GUEST_EXIT },
    { "sysrq: Resetting", END_GUEST_EXIT },
    { "reboot: Power ", END_GUEST_EXIT, true },
    { "reboot: System halted", END_GUEST_EXIT, true },
    { "Kernel panic - not syncing: ", END_GUEST_PANIC },
    { "end Kernel panic - not syncing: ", END_GUEST_PANIC, true },
    { "not syncing: System is deadlocked on memory", END_OUT_OF_MEMORY },
    { "not syncing: Out of memory", END_OUT_OF_MEMORY },
};

static const char *last_place(const char *text, const char *words)
{
    const char *last = NULL;
    for (const char *at = text; (at = strstr(at, words)); at++)
        last = at;
    return last;
}

/* What the console's last phrase means, or END_NONE. Its line goes to `line`. */
static enum end_reason read_console(struct vmm *vmm, struct buffer *line)
{
    AUTO_BUFFER struct buffer console = { 0 };
    tail_read(&vmm->console, TAIL_SIZE, &console);
    const char *text = buffer_text(&console), *latest = NULL;
    enum end_reason reason = END_NONE;
    for (size_t i = 0; i < ARRAY_LEN(phrases); i++) {
        const char *place = last_place(text, phrases[i].text);
        if (place && (!latest || place > latest)) {
            latest = place;
            reason = phrases[i].reason;
        }
    }
    if (latest)
        text_append_utf8(line, latest, MIN(strcspn(latest, "\n"), LAST_LINE_LIMIT));
    return reason;
}

bool autopsy_console_bids_farewell(struct vmm *vmm)
{
    AUTO_BUFFER struct buffer ignored = { 0 };
    return read_console(vmm, &ignored) != END_NONE;
}

static bool kernel_has_halted(struct vmm *vmm)
{
    AUTO_BUFFER struct buffer end = { 0 };
    tail_read(&vmm->console, LAST_LINE_LIMIT, &end);
    const char *text = buffer_text(&end);
    const char *newline = end.len > 1 ? memrchr(text, '\n', end.len - 1) : NULL;
    for (size_t i = 0; i < ARRAY_LEN(phrases); i++) {
        if (phrases[i].halts && strstr(newline ?: text, phrases[i].text))
            return true;
    }
    return false;
}

/* QEMU lives on after KVM has given up on a vCPU. */
static bool vcpu_has_failed(struct vmm *vmm)
{
    AUTO_BUFFER struct buffer end = { 0 };
    tail_read(&vmm->messages, LAST_REPORT_LIMIT, &end);
    const char *text = buffer_text(&end);
    return strstr(text, "KVM internal error") || strstr(text, "KVM: entry failed") ||
           strstr(text, "kvm run failed");
}

bool autopsy_looks_halted(struct vmm *vmm)
{
    return kernel_has_halted(vmm) || vcpu_has_failed(vmm);
}

/* The VMM is the init of its namespace, so nobody else can send it one of these. */
static bool is_own_signal(int number)
{
    return number == SIGSEGV || number == SIGABRT || number == SIGILL || number == SIGFPE ||
           number == SIGTRAP || number == SIGSYS;
}

enum vmm_fate autopsy_read_end(const siginfo_t *end)
{
    if (end->si_code == CLD_EXITED)
        return end->si_status == 0 ? FATE_DISMISSED : FATE_CRASHED;
    return is_own_signal(end->si_status) ? FATE_CRASHED : FATE_KILLED;
}

static enum end_reason explain_guests_end(struct vmm *vmm, struct buffer *detail)
{
    AUTO_BUFFER struct buffer line = { 0 };
    enum end_reason reason = read_console(vmm, &line) ?: END_GUEST_EXIT;
    if (reason == END_GUEST_EXIT)
        buffer_append_text(detail, "the guest shut down or rebooted");
    else
        buffer_printf(detail, "the guest's kernel panicked (%s)", buffer_text(&line));
    return reason;
}

static void describe_death(const struct vmm *vmm, const char *what, struct buffer *detail)
{
    buffer_append_text(detail, what);
    siginfo_t end;
    if (jail_find_end(&vmm->jail, 0, &end))
        buffer_printf(detail, end.si_code == CLD_EXITED ? " with status %d" : " of signal %d",
                      end.si_status);
}

static enum end_reason explain(struct vmm *vmm, enum vmm_fate fate, struct buffer *detail)
{
    if (fate == FATE_DISMISSED || (fate == FATE_ANSWERS && kernel_has_halted(vmm)))
        return explain_guests_end(vmm, detail);
    if (fate == FATE_CRASHED || (fate == FATE_ANSWERS && vcpu_has_failed(vmm))) {
        describe_death(vmm, "the guest crashed its virtual machine", detail);
        return END_GUEST_PANIC;
    }
    if (fate == FATE_ANSWERS) {
        buffer_append_text(detail, "the guest's agent stopped keeping to its protocol");
        return END_NONE;
    }
    if (fate == FATE_STUCK) {
        buffer_append_text(detail, "its VMM does not respond");
        return END_HOST_FAULT;
    }
    if (jail_outgrew_memory(&vmm->jail)) {
        buffer_append_text(detail, "its VMM was killed for passing the sandbox's limit on memory");
        return END_OUT_OF_MEMORY;
    }
    describe_death(vmm, "its VMM died", detail);
    return END_HOST_FAULT;
}

enum end_reason autopsy_conclude(struct vmm *vmm, enum vmm_fate fate, struct buffer *detail)
{
    enum end_reason reason = explain(vmm, fate, detail);
    vmm_append_last_words(vmm, detail);
    return reason;
}
