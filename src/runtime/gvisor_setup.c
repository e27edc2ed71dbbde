#include "runtime/gvisor_setup.h"

#include "base/json.h"
#include "runtime/jail.h"
#include "wire/protocol.h"

#define FIRST_WITH_SETUID 20250820

/* Each process of a guest costs the host some threads, and gVisor dies if it cannot have one. */
#define PROCESS_LIMIT 512

void gvisor_add_flags(struct strings *argv, int release)
{
    /* Without directfs the sentry is nobody, in a user namespace of its own, and opens no file. */
    strings_split(argv, "--platform=systrap --network=none --ignore-cgroups --directfs=false", " ");
    if (release >= FIRST_WITH_SETUID)
        strings_add(argv, "--allow-suid");
}

/* They are gVisor's own, and mean nothing to the host. */
static json_t *describe_capabilities(void)
{
    AUTO_STRINGS struct strings names = { 0 };
    strings_split(
        &names,
        "AUDIT_WRITE CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK KILL MKNOD "
        "NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_ADMIN SYS_CHROOT SYS_NICE "
        "SYS_PTRACE SYS_RESOURCE",
        " ");
    AUTO_JSON json_t *all = json_array();
    for (size_t i = 0; i < names.count; i++)
        json_array_append_new(all, json_sprintf("CAP_%s", names.items[i]));
    return json_pack("{sO sO sO}", "bounding", all, "effective", all, "permitted", all);
}

static json_t *describe_limit(const char *type, int soft, int hard)
{
    return json_pack("{ss si si}", "type", type, "soft", soft, "hard", hard);
}

/* A mount of the agent's program would need a gofer, and a checkpoint could not hold it. */
static json_t *describe_process(void)
{
    static const char script[] = "read -r length && head -c \"$length\" >\"$0\" && "
                                 "chmod 700 \"$0\" && exec \"$0\" " AGENT_STDIN_OPTION;
    return json_pack("{s[ssss] s[s] ss s{si si} so s[ooo]}", "args", "/bin/sh", "-c", script,
                     "/tmp/ramet-agent", "env", "PATH=/usr/bin:/bin", "cwd", "/", "user", "uid", 0,
                     "gid", 0, "capabilities", describe_capabilities(), "rlimits",
                     describe_limit("RLIMIT_NOFILE", 65536, 1048576),
                     describe_limit("RLIMIT_CORE", 0, 0),
                     describe_limit("RLIMIT_NPROC", PROCESS_LIMIT, PROCESS_LIMIT));
}

void gvisor_describe_sandbox(struct buffer *out)
{
    json_t *root = json_pack("{ss ss ss}", "dev.gvisor.spec.rootfs.source", JAIL_IMAGE,
                             "dev.gvisor.spec.rootfs.type", "erofs",
                             "dev.gvisor.spec.rootfs.overlay", "memory");
    /* The root's path must be there, but is not used. */
    AUTO_JSON json_t *sandbox =
        json_pack("{ss s{ss} so so s{}}", "ociVersion", "1.0.0", "root", "path", "/dev", "process",
                  describe_process(), "annotations", root, "linux");
    json_append(out, sandbox);
}
