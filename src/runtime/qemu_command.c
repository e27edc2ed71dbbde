#include "runtime/qemu_command.h"

#include "base/memory.h"

#define OPTION(argv, name, ...) (strings_add(argv, name), strings_addf(argv, __VA_ARGS__))

static bool is_emulated(const struct platform *platform)
{
    return !platform_has_kvm(&platform->config, &platform->cpu);
}

static void add_machine(struct strings *argv, const struct platform *platform,
                        const struct shape *shape)
{
    AUTO_FREE char *cpu = cpu_for_qemu(platform->config.cpu, is_emulated(platform));
    /* A translation cache under 32 MiB thrashes; a larger one costs only what is used. */
    OPTION(argv, "-accel", "%s", is_emulated(platform) ? "tcg,tb-size=64" : "kvm");
    OPTION(argv, "-M", "microvm,acpi=on,rtc=on,suppress-vmdesc=on,mem-merge=off");
    OPTION(argv, "-cpu", "%s", cpu);
    OPTION(argv, "-smp", "%u", shape->cpus);
    OPTION(argv, "-m", "%lluM", (unsigned long long)(shape->memory / MiB));
    OPTION(argv, "-display", "none");
    OPTION(argv, "-serial", "stdio");
    OPTION(argv, "-sandbox",
           "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
    OPTION(argv, "-chardev", "socket,id=monitor,fd=%d", QEMU_FD_MONITOR);
    OPTION(argv, "-mon", "monitor,mode=control");
    strings_add(argv, "-nodefaults");
    strings_add(argv, "-no-user-config");
    strings_add(argv, "-no-reboot");
}

/* Gives the node for the device. No guest and no snapshot can tell a filter from its absence. */
static const char *add_disk_limits(struct strings *argv, const struct disk_limits *limits)
{
    if (!limits->rate && !limits->iops)
        return "disk";
    OPTION(argv, "-object",
           "{\"qom-type\":\"throttle-group\",\"id\":\"limits\","
           "\"limits\":{\"bps-total\":%ju,\"iops-total\":%u}}",
           (uintmax_t)limits->rate, limits->iops);
    OPTION(argv, "-blockdev",
           "driver=throttle,node-name=limited,throttle-group=limits,file=disk,discard=unmap");
    return "limited";
}

static void add_devices(struct strings *argv, const char *disk, const struct disk_limits *limits)
{
    OPTION(argv, "-global", "virtio-mmio.force-legacy=false");

    /*
     * A running disk is never durable, only its captures are, so flushes need not reach the store.
     * Writes must: a slot's file has no page cache, and a block device's is bypassed.
     */
    OPTION(argv, "-blockdev",
           "%s,node-name=disk,filename=" JAIL_DISK ",locking=off,cache.no-flush=on,discard=unmap",
           block_device_at(disk) ? "driver=host_device,cache.direct=on" : "driver=file");
    const char *drive = add_disk_limits(argv, limits);
    OPTION(argv, "-device", "virtio-blk-device,drive=%s,serial=root,werror=report", drive);
    OPTION(argv, "-blockdev",
           "driver=file,node-name=tools,filename=/vm/tools,locking=off,read-only=on");
    OPTION(argv, "-device", "virtio-blk-device,drive=tools,serial=tools");

    OPTION(argv, "-chardev", "socket,id=channel,fd=%d", QEMU_FD_CHANNEL);
    OPTION(argv, "-device", "virtio-serial-device,max_ports=2");
    OPTION(argv, "-device", "virtserialport,chardev=channel,nr=1,name=agent");

    OPTION(argv, "-netdev", "tap,id=net,fd=%d", QEMU_FD_TAP);
    OPTION(argv, "-device",
           "virtio-net-device,netdev=net,mac=02:72:61:6d:65:74,guest_announce=off");

    /*
     * A reported page shows the snapshot's file again, not zeros. Without page-poison a kernel that
     * relies on what its free pages hold reports none.
     */
    OPTION(argv, "-device", "virtio-balloon-device,free-page-reporting=on,page-poison=off");
}

static void add_boot(struct strings *argv, const struct platform *platform)
{
    /*
     * Emulated, the timers cannot be calibrated on a busy host, and there is no speculation. Each
     * new process also translates anew whatever the kernel runs, so it is spared some bookkeeping.
     */
    AUTO_FREE char *emulated = xasprintf(" tsc_early_khz=%u tsc=reliable no_timer_check "
                                         "mitigations=off psi=0 hardened_usercopy=off "
                                         "cgroup.memory=nokmem,nosocket",
                                         platform->cpu.khz);
    OPTION(argv, "-kernel", "/kernel");
    OPTION(argv, "-initrd", "/initramfs");
    OPTION(argv, "-append", PLATFORM_KERNEL_OPTIONS PLATFORM_REPORTING_OPTION " reboot=t%s",
           PLATFORM_REPORTING_ORDER, is_emulated(platform) ? emulated : "");
    strings_add(argv, "-S");
}

void qemu_command_build(struct strings *argv, const char *program, const struct platform *platform,
                        const struct machine_spec *spec)
{
    strings_add(argv, program);
    add_machine(argv, platform, &spec->shape);
    add_devices(argv, spec->disk, &platform->config.disk_limits);
    /* Emulated, an eventfd saves no exit, and each stop and start would remake them all. */
    if (is_emulated(platform))
        OPTION(argv, "-global", "virtio-mmio.ioeventfd=false");
    if (spec->boot) {
        add_boot(argv, platform);
    } else {
        OPTION(argv, "-incoming", "fd:%d", QEMU_FD_DEVICES);
        OPTION(argv, "-global", "migration.announce-rounds=0");
    }
}
