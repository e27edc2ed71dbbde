#include "runtime/firecracker_boot.h"

#include "net/plan.h"
#include "runtime/vmm.h"

#define GUEST_CID 3

/* Of the 65,530 mappings that a process may have by default. */
#define MAPPING_LIMIT 32768
#define LARGEST_ORDER 10

/* A restored Firecracker makes a mapping of each run that its guest gives back. */
static unsigned reporting_order(uint64_t memory)
{
    unsigned order = PLATFORM_REPORTING_ORDER;
    while (order < LARGEST_ORDER && memory / STORE_PAGE_SIZE >> order > MAPPING_LIMIT)
        order++;
    return order;
}

/*
 * Firecracker ends when the keyboard controller is told to reset, which is all that it is good for.
 * It gives disks no serial numbers of our choosing, so the agent is told their names.
 */
static json_t *kernel_options(const struct shape *shape)
{
    return json_sprintf(PLATFORM_KERNEL_OPTIONS PLATFORM_REPORTING_OPTION
                        " reboot=k initcall_blacklist=i8042_init swiotlb=noforce"
                        " ramet_root=/dev/vda ramet_tools=/dev/vdb ramet_channel=vsock",
                        reporting_order(shape->memory));
}

/* By default it offers the guest no flush, and a running disk needs none: only captures last. */
static json_t *drive(const char *id, const char *path, bool read_only)
{
    return json_pack("{ss ss sb sb}", "drive_id", id, "path_on_host", path, "is_read_only",
                     read_only, "is_root_device", false);
}

json_t *firecracker_describe_boot(const struct shape *shape, enum cpu_baseline baseline)
{
    json_t *parts = json_object();
    json_object_set_new(parts, "/machine-config",
                        json_pack("{si sI sb}", "vcpu_count", shape->cpus, "mem_size_mib",
                                  (json_int_t)(shape->memory / MiB), "track_dirty_pages", true));
    json_object_set_new(parts, "/cpu-config", cpu_for_firecracker(baseline));
    json_object_set_new(parts, "/boot-source",
                        json_pack("{ss ss so}", "kernel_image_path", "/kernel", "initrd_path",
                                  "/initramfs", "boot_args", kernel_options(shape)));
    json_object_set_new(parts, "/drives/root", drive("root", JAIL_DISK, false));
    json_object_set_new(parts, "/drives/tools", drive("tools", "/vm/tools", true));
    json_object_set_new(parts, "/network-interfaces/net",
                        json_pack("{ss ss ss}", "iface_id", "net", "host_dev_name", TAP_NAME,
                                  "guest_mac", GUEST_MAC));
    json_object_set_new(parts, "/vsock",
                        json_pack("{si ss}", "guest_cid", GUEST_CID, "uds_path",
                                  JAIL_SCRATCH "/" FIRECRACKER_VSOCK_SOCKET));
    json_object_set_new(parts, "/balloon",
                        json_pack("{si sb sb}", "amount_mib", 0, "deflate_on_oom", false,
                                  "free_page_reporting", true));
    return parts;
}

int firecracker_prepare_boot(struct firecracker_api *api, const struct shape *shape,
                             enum cpu_baseline baseline, struct error *err)
{
    AUTO_JSON json_t *parts = firecracker_describe_boot(shape, baseline);
    const char *path;
    json_t *part;
    json_object_foreach (parts, path, part) {
        if (firecracker_call(api, "PUT", path, json_incref(part), deadline_in(VMM_PATIENCE), err) <
            0)
            return -1;
    }
    return 0;
}

/* One of size 0 is none. */
static json_t *bucket(uint64_t per_second)
{
    return json_pack("{sI si}", "size", (json_int_t)per_second, "refill_time",
                     (int)(SECOND / MILLISECOND));
}

int firecracker_limit_disk(struct firecracker_api *api, const struct disk_limits *limits,
                           struct error *err)
{
    if (!limits->rate && !limits->iops)
        return 0;
    json_t *change = json_pack("{ss s{so so}}", "drive_id", "root", "rate_limiter", "bandwidth",
                               bucket(limits->rate), "ops", bucket(limits->iops));
    return firecracker_call(api, "PATCH", "/drives/root", change, deadline_in(VMM_PATIENCE), err);
}
