/*
 * A tar is hostile, and libarchive and libext2fs are large. So before it reads a byte the process
 * becomes a user that owns nothing, and gives up every system call that could name a file, a socket
 * or another process. What is left of the world is the four descriptors that it was started with.
 */
#include "image/converter.h"

#include <errno.h>
#include <grp.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "image/tar_layer.h"

/* The uid is this plus the pid: above those of the jails, and shared with nothing. */
#define UID_BASE 0x71000000

static const struct {
    int resource;
    rlim_t value;
} limits[] = {
    { RLIMIT_CORE, 0 },       { RLIMIT_CPU, 3600 },
    { RLIMIT_NPROC, 8 },      { RLIMIT_FSIZE, CONVERT_DISK_SIZE },
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* their shadows are vast */
    { RLIMIT_DATA, 2 * GiB },
#endif
};

static const int allowed_calls[] = {
    SCMP_SYS(read),        SCMP_SYS(write),           SCMP_SYS(pread64),
    SCMP_SYS(pwrite64),    SCMP_SYS(fallocate),       SCMP_SYS(brk),
    SCMP_SYS(mmap),        SCMP_SYS(munmap),          SCMP_SYS(mremap),
    SCMP_SYS(mprotect),    SCMP_SYS(madvise),         SCMP_SYS(futex),
    SCMP_SYS(rseq),        SCMP_SYS(set_robust_list), SCMP_SYS(rt_sigprocmask),
    SCMP_SYS(sigaltstack), SCMP_SYS(sched_yield),     SCMP_SYS(clock_gettime),
    SCMP_SYS(getpid),      SCMP_SYS(gettid),          SCMP_SYS(exit),
    SCMP_SYS(exit_group),
};

static int drop_privileges(struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(limits); i++) {
        struct rlimit limit;
        getrlimit(limits[i].resource, &limit);
        limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, limits[i].value);
        if (setrlimit(limits[i].resource, &limit) < 0)
            return error_system(err, errno, "limit the converter's resources");
    }
    uid_t id = UID_BASE + getpid();
    if (setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0)
        return error_system(err, errno, "give the converter a user of its own");

    /* Only now, as a change of user undoes it. A parent that is gone has closed its pipe. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (fd_wait(STDOUT_FILENO, 0, 0) & POLLERR)
        return error_set(err, ERROR_DISCONNECTED, "the server has ended");
    return 0;
}

/* ENOSYS, so that the C library falls back from clone3(), whose flags a filter cannot see. */
static int filter_calls(struct error *err)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                                  SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
    for (size_t i = 0; i < ARRAY_LEN(allowed_calls) && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed_calls[i], 0);
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    return result < 0 ? error_system(err, -result, "filter the converter's system calls") : 0;
}

static int parse_diff_id(const char *text, uint8_t digest[TAR_DIGEST_SIZE], struct error *err)
{
    const char *hex = text_after(text, "sha256:");
    size_t len;
    if (!hex || !OPENSSL_hexstr2buf_ex(digest, TAR_DIGEST_SIZE, &len, hex, '\0') ||
        len != TAR_DIGEST_SIZE)
        return error_set(err, ERROR_INVALID, "the diff id \"%.100s\" is not a SHA-256", text);
    return 0;
}

static int verify(struct tar_stream *stream, const uint8_t *expected, const char *diff_id,
                  struct error *err)
{
    uint8_t digest[TAR_DIGEST_SIZE];
    if (tar_stream_finish(stream, digest, err) < 0)
        return -1;
    if (memcmp(digest, expected, sizeof(digest)) == 0)
        return 0;
    char hex[2 * TAR_DIGEST_SIZE + 1];
    text_hex(hex, digest, sizeof(digest));
    return error_set(err, ERROR_INVALID,
                     "the layer's tar has the digest sha256:%s, but its diff id is %s", hex,
                     diff_id);
}

static int convert(const struct conversion *conversion, struct converted *out, struct error *err)
{
    uint8_t digest[TAR_DIGEST_SIZE];
    if (parse_diff_id(conversion->diff_id, digest, err) < 0)
        return -1;
    __attribute__((cleanup(ext4_close))) struct ext4 ext4 = { 0 };
    __attribute__((cleanup(tree_close))) struct tree tree = { 0 };
    struct tar_stream *stream = tar_stream_open(conversion->blob, conversion->limit, err);
    if (!stream)
        return -1;
    int opened = conversion->first ? ext4_format(&ext4, conversion->disk, digest, err)
                                   : ext4_open(&ext4, conversion->disk, err);
    if (opened < 0 || tree_open(&tree, &ext4, conversion->first, err) < 0 ||
        tar_layer_apply(stream, &tree, err) < 0 ||
        verify(stream, digest, conversion->diff_id, err) < 0 || tree_commit(&tree, err) < 0)
        return -1;
    return ext4_commit(&ext4, out, err);
}

static int run(int argc, char **argv, struct converted *out, struct error *err)
{
    struct conversion conversion = { .blob = STDIN_FILENO, .disk = CONVERTER_DISK_FD };
    if (argc != 4 || !text_to_u64(argv[3], UINT64_MAX, &conversion.limit))
        return error_set(err, ERROR_INVALID, "only `ramet serve` runs this command");
    conversion.first = text_equal(argv[1], "first");
    conversion.diff_id = argv[2];

    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
    if (drop_privileges(err) < 0 || filter_calls(err) < 0)
        return -1;
    return convert(&conversion, out, err);
}

void converter_main(int argc, char **argv)
{
    struct converted converted;
    struct error err;
    int result = run(argc, argv, &converted, &err);
    if (result < 0)
        fputs(err.message, stdout);
    else
        printf("%" PRIu64 " %" PRIu64, converted.size, converted.used);
    fflush(stdout);
    /* The handlers that exit() runs would pull the libraries from under the inflating thread. */
    _exit(result < 0 ? CONVERTER_FAILURE + (int)err.kind : 0);
}
