#include "runtime/host.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
#include <x86intrin.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

/* /proc/cpuinfo gives the current clock, which on real hardware is not the counter's. */
static unsigned measure_tsc_khz(void)
{
    struct reading {
        int64_t time, doubt;
        uint64_t ticks;
    } ends[2];

    for (size_t end = 0; end < ARRAY_LEN(ends); end++) {
        if (end > 0)
            clock_sleep(20 * MILLISECOND);
        /* The tightest of several readings is one that no interrupt fell into. */
        ends[end].doubt = NEVER;
        for (int try = 0; try < 16; try++) {
            int64_t before = clock_now();
            uint64_t ticks = __rdtsc();
            int64_t doubt = clock_now() - before;
            if (doubt < ends[end].doubt)
                ends[end] = (struct reading){ before + doubt / 2, doubt, ticks };
        }
    }
    return (ends[1].ticks - ends[0].ticks) * MILLISECOND / (ends[1].time - ends[0].time);
}

int host_cpu_read(struct host_cpu *out, struct error *err)
{
    FILE *info = fopen("/proc/cpuinfo", "re");
    if (!info)
        return error_system(err, errno, "open /proc/cpuinfo");

    *out = (struct host_cpu){ .khz = measure_tsc_khz() };
    AUTO_FREE char *line = NULL;
    size_t size = 0;
    while (getline(&line, &size, info) > 1) {
        sscanf(line, "model name : %127[^\n]", out->model);
        sscanf(line, "vendor_id : %15[^\n]", out->vendor);
        if (text_after(line, "flags"))
            out->virtualises = strstr(line, " vmx ") || strstr(line, " svm ");
    }
    fclose(info);

    /* /dev/kvm alone proves nothing: under PVM it opens, but a stock guest kernel cannot run. */
    AUTO_CLOSE int kvm = out->virtualises ? open("/dev/kvm", O_RDWR | O_CLOEXEC) : -1;
    out->hardware_kvm = kvm >= 0;
    out->pvm = !out->virtualises && access("/sys/module/kvm_pvm", F_OK) == 0;
    return 0;
}
