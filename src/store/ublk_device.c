/*
 * A device has UBLK_DEPTH tags, and each goes round for as long as the device lives:
 *
 *   the kernel --a request--> the ring's thread --> the crew --the result--> the ring's thread
 *
 * The kernel wants one thread to fetch and commit all of a device's tags. That thread serves every
 * device and never blocks. The crew reads and writes the slots, and copies the data straight from
 * and to the request, so that an idle device costs a descriptor and a page, and no thread.
 */
#include "store/ublk_device.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/capability.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "store/crew.h"
#include "store/pending.h"
#include "store/ublk_control.h"

#define SUBMISSIONS 256
#define COMPLETIONS 8192 /* the kernel keeps those that do not fit */
#define MIN_SEATS 8
#define MAX_SEATS 64
#define STOP_TIMEOUT (10 * SECOND)

/* Where a tag's data is in the character device. */
#define DATA_OFFSET(tag) (UBLKSRV_IO_BUF_OFFSET + ((uint64_t)(tag) << 25))
#define DESCRIPTIONS_SIZE roundup(UBLK_DEPTH * sizeof(struct ublksrv_io_desc), getpagesize())

struct tag {
    struct job job; /* in the crew's queue, or among the ring's answers */
    struct ublk_device *device;
    uint16_t number;
    unsigned opcode;
    uint64_t slot; /* the serial of the one that the device showed when the request came */
    int32_t result;
};

STAILQ_HEAD(jobs, job);

struct ublk_ring {
    struct slots *slots;
    uint64_t owner;
    struct crew *crew;
    struct io_uring uring; /* the thread's alone */
    pthread_t thread;
    int bell; /* an eventfd that wakes the thread */
    eventfd_t rings;
    atomic_bool stopping;

    pthread_mutex_t lock; /* guards the rest */
    struct jobs answers;  /* tags to be given to the kernel */
    pthread_cond_t tag_ended;
};

struct ublk_device {
    struct ublk_ring *ring;
    uint32_t id;
    uint64_t size;
    char path[sizeof("/dev/ublkb4294967295")];
    int fd;
    const struct ublksrv_io_desc *descriptions; /* by tag; the kernel writes them */
    _Atomic uint64_t slot;
    atomic_int lost_write;
    atomic_uint live_tags; /* falls under the ring's lock */
    struct tag tags[UBLK_DEPTH];
};

static bool push_answer(struct ublk_ring *ring, struct tag *tag)
{
    LOCK(&ring->lock);
    bool first = STAILQ_EMPTY(&ring->answers);
    STAILQ_INSERT_TAIL(&ring->answers, &tag->job, link);
    return first;
}

/* The tag is no longer the caller's. */
static void answer(struct tag *tag, unsigned command, int32_t result)
{
    struct ublk_ring *ring = tag->device->ring;
    tag->opcode = UBLK_OPCODE(command, ublksrv_io_cmd);
    tag->result = result;
    if (push_answer(ring, tag))
        eventfd_write(ring->bell, 1);
}

/* These two give the number of bytes, or a negative errno. */
static int serve_read(const struct tag *tag, struct slot *slot, uint64_t offset, uint64_t len,
                      void *data)
{
    struct error err;
    if (!slot)
        memset(data, 0, len);
    for (int64_t deadline = 0; slot && slot_read(slot, ROLE_DISK, offset, len, data, &err) < 0;)
        if (!slot_await_retry(&err, &deadline))
            return -slot_errno(&err);
    return pwrite_all(tag->device->fd, data, len, DATA_OFFSET(tag->number)) < 0 ? -EIO : (int)len;
}

/* With data NULL it writes zeros. */
static int serve_write(const struct tag *tag, struct slot *slot, uint64_t offset, uint64_t len,
                       void *data)
{
    struct error err;
    if (!slot)
        return -ESTALE;
    if (data && pread_all(tag->device->fd, data, len, DATA_OFFSET(tag->number)) < 0) {
        tag->device->lost_write = EIO;
        return -EIO;
    }
    int64_t deadline = 0;
    do {
        if (slot_write(slot, offset, len, data, &err) == 0)
            return data ? (int)len : 0;
    } while (slot_await_retry(&err, &deadline));
    int failure = slot_errno(&err);
    /* A write to an unbound slot has no snapshot to be missing from. */
    if (failure != EROFS)
        tag->device->lost_write = failure;
    return -failure;
}

static int serve(const struct tag *tag, void *scratch)
{
    const struct ublksrv_io_desc *request = &tag->device->descriptions[tag->number];
    uint64_t offset = request->start_sector * UBLK_SECTOR;
    uint64_t len = (uint64_t)request->nr_sectors * UBLK_SECTOR;
    AUTO_SLOT struct slot *slot = slot_get_by_serial(tag->device->ring->slots, tag->slot);
    PENDING(tag->slot);
    switch (ublksrv_get_op(request)) {
    case UBLK_IO_OP_READ:
        return len > UBLK_REQUEST_LIMIT ? -EINVAL : serve_read(tag, slot, offset, len, scratch);
    case UBLK_IO_OP_WRITE:
        return len > UBLK_REQUEST_LIMIT ? -EINVAL : serve_write(tag, slot, offset, len, scratch);
    case UBLK_IO_OP_DISCARD:
    case UBLK_IO_OP_WRITE_ZEROES:
        return serve_write(tag, slot, offset, len, NULL);
    default:
        return -EOPNOTSUPP;
    }
}

static void work(struct job *job, void *scratch)
{
    struct tag *tag = CONTAINER_OF(job, struct tag, job);
    answer(tag, UBLK_IO_COMMIT_AND_FETCH_REQ, serve(tag, scratch));
}

static struct io_uring_sqe *next_submission(struct ublk_ring *ring)
{
    struct io_uring_sqe *entry;
    while (!(entry = io_uring_get_sqe(&ring->uring)))
        io_uring_submit(&ring->uring);
    return entry;
}

static void take_answers(struct ublk_ring *ring, struct jobs *out)
{
    LOCK(&ring->lock);
    STAILQ_CONCAT(out, &ring->answers);
}

static void submit_answers(struct ublk_ring *ring)
{
    struct jobs answers = STAILQ_HEAD_INITIALIZER(answers);
    take_answers(ring, &answers);
    struct job *job;
    STAILQ_FOREACH(job, &answers, link)
    {
        struct tag *tag = CONTAINER_OF(job, struct tag, job);
        struct io_uring_sqe *entry = next_submission(ring);
        struct ublksrv_io_cmd *command = ublk_prepare(entry, tag->device->fd, tag->opcode);
        *command = (struct ublksrv_io_cmd){ .tag = tag->number, .result = tag->result };
        io_uring_sqe_set_data(entry, tag);
    }
}

static void listen_for_bell(struct ublk_ring *ring)
{
    struct io_uring_sqe *entry = next_submission(ring);
    io_uring_prep_read(entry, ring->bell, &ring->rings, sizeof(ring->rings), 0);
    io_uring_sqe_set_data(entry, NULL);
}

static void end_tag(struct ublk_ring *ring, struct tag *tag, int result)
{
    if (result != UBLK_IO_RES_ABORT)
        log_error("%s refused a command: %s", tag->device->path, strerror(-result));
    LOCK(&ring->lock);
    tag->device->live_tags--;
    pthread_cond_broadcast(&ring->tag_ended);
}

static void take_completions(struct ublk_ring *ring)
{
    struct io_uring_cqe *completion;
    while (io_uring_peek_cqe(&ring->uring, &completion) == 0) {
        struct tag *tag = io_uring_cqe_get_data(completion);
        int result = completion->res;
        io_uring_cqe_seen(&ring->uring, completion);
        if (!tag) {
            listen_for_bell(ring);
        } else if (result == UBLK_IO_RES_OK) {
            tag->slot = tag->device->slot;
            crew_add(ring->crew, &tag->job);
        } else {
            end_tag(ring, tag, result);
        }
    }
}

/*
 * The kernel never looks for partitions, even when asked to, on a device that a thread without
 * CAP_SYS_ADMIN serves. The system call changes this thread alone.
 */
static void forbid_partition_scans(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
    syscall(SYS_capget, &header, sets);
    sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
    if (syscall(SYS_capset, &header, sets) < 0)
        log_warn("the kernel may look for partitions on guests' disks: capset: %m");
}

static void turn(void *argument)
{
    struct ublk_ring *ring = argument;
    forbid_partition_scans();
    listen_for_bell(ring);
    while (!ring->stopping) {
        submit_answers(ring);
        int64_t due = crew_tend(ring->crew);
        struct __kernel_timespec wait = { .tv_nsec = MAX(due - clock_now(), 0) };
        struct io_uring_cqe *first;
        io_uring_submit_and_wait_timeout(&ring->uring, &first, 1, due == NEVER ? NULL : &wait,
                                         NULL);
        take_completions(ring);
    }
}

static void free_ring(struct ublk_ring *ring)
{
    io_uring_queue_exit(&ring->uring);
    close_fd(&ring->bell);
    free(ring);
}

static int start_thread(struct ublk_ring *ring, struct error *err)
{
    if ((ring->bell = eventfd(0, EFD_CLOEXEC)) < 0)
        return error_system(err, errno, "make an eventfd");
    size_t seats = MIN(MAX(sysconf(_SC_NPROCESSORS_ONLN), MIN_SEATS), MAX_SEATS);
    ring->crew = crew_new(seats, work, UBLK_REQUEST_LIMIT);
    if (thread_start(&ring->thread, "ublk", turn, ring, err) == 0)
        return 0;
    struct error ignored;
    crew_end(ring->crew, NEVER, &ignored);
    return -1;
}

struct ublk_ring *ublk_ring_start(struct slots *slots, uint64_t owner, struct error *err)
{
    struct ublk_ring *ring = xmalloc(sizeof(*ring));
    *ring = (struct ublk_ring){ .slots = slots, .owner = owner };
    STAILQ_INIT(&ring->answers);
    struct io_uring_params parameters = {
        .flags = IORING_SETUP_CQSIZE | IORING_SETUP_COOP_TASKRUN | IORING_SETUP_SUBMIT_ALL,
        .cq_entries = COMPLETIONS,
    };
    int result = io_uring_queue_init_params(SUBMISSIONS, &ring->uring, &parameters);
    if (result < 0) {
        error_fill_system(err, -result, "start io_uring");
        free(ring);
        return NULL;
    }
    if (start_thread(ring, err) < 0) {
        free_ring(ring);
        return NULL;
    }
    return ring;
}

int ublk_ring_stop(struct ublk_ring *ring, struct error *err)
{
    ring->stopping = true;
    eventfd_write(ring->bell, 1);
    pthread_join(ring->thread, NULL);
    if (crew_end(ring->crew, deadline_in(STOP_TIMEOUT), err) < 0)
        return -1;
    free_ring(ring);
    return 0;
}

static int start_device(struct ublk_device *device, struct error *err)
{
    AUTO_FREE char *path = xasprintf("/dev/ublkc%" PRIu32, device->id);
    if ((device->fd = open(path, O_RDWR | O_CLOEXEC)) < 0)
        return error_system(err, errno, "open %s (a container needs the host's /dev)", path);
    void *map = mmap(NULL, DESCRIPTIONS_SIZE, PROT_READ, MAP_SHARED, device->fd, 0);
    if (map == MAP_FAILED)
        return error_system(err, errno, "map %s", path);
    device->descriptions = map;

    device->live_tags = UBLK_DEPTH;
    for (uint16_t number = 0; number < UBLK_DEPTH; number++) {
        device->tags[number] = (struct tag){ .device = device, .number = number };
        answer(&device->tags[number], UBLK_IO_FETCH_REQ, 0);
    }
    return ublk_control_start(device->id, err);
}

struct ublk_device *ublk_device_create(struct ublk_ring *ring, uint64_t size, struct error *err)
{
    uint32_t id;
    if (ublk_control_add(ring->owner, size, &id, err) < 0)
        return NULL;
    struct ublk_device *device = xmalloc(sizeof(*device));
    *device = (struct ublk_device){ .ring = ring, .id = id, .size = size, .fd = -1 };
    snprintf(device->path, sizeof(device->path), "/dev/ublkb%" PRIu32, id);
    if (start_device(device, err) < 0) {
        ublk_device_destroy(device);
        return NULL;
    }
    return device;
}

static int await_tags(struct ublk_device *device, struct error *err)
{
    int64_t deadline = deadline_in(STOP_TIMEOUT);
    LOCK(&device->ring->lock);
    while (device->live_tags > 0)
        if (!condition_wait(&device->ring->tag_ended, &device->ring->lock, deadline))
            return error_set(err, ERROR_TIMEOUT, "%s does not stop", device->path);
    return 0;
}

static int destroy(struct ublk_device *device, struct error *err)
{
    uint32_t id = device->id;
    /* While a tag lives, the threads may use the device's memory. */
    if ((device->live_tags > 0 && ublk_control_stop(id, err) < 0) || await_tags(device, err) < 0)
        return -1;
    if (device->descriptions)
        munmap((void *)device->descriptions, DESCRIPTIONS_SIZE);
    close_fd(&device->fd);
    free(device);
    return ublk_control_delete(id, err);
}

void ublk_device_destroy(struct ublk_device *device)
{
    struct error err;
    if (device && destroy(device, &err) < 0)
        log_warn("%s", err.message);
}

void ublk_device_show(struct ublk_device *device, const struct slot *slot)
{
    device->lost_write = 0;
    device->slot = slot_serial(slot);
}

const char *ublk_device_path(const struct ublk_device *device)
{
    return device->path;
}

bool ublk_device_fits(const struct ublk_device *device, uint64_t size)
{
    return device->size == size && device->live_tags == UBLK_DEPTH;
}

int ublk_device_lost_write(const struct ublk_device *device)
{
    return device->lost_write;
}
