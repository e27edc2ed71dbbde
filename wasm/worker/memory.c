/*
 * Dropping a cell's pages would make the next cell fault on each again, and cells mostly write the
 * same few hundred. So the image is mapped read-only, the first write to a page is noted by a
 * signal handler, and a reset copies the noted pages back. Past the image, pages are simply
 * dropped.
 */
#include "memory.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "order.h"

#define PAGE 4096

/* With more than these, copying costs more than it saves, and an idle worker is large. */
#define KEPT_PAGES 1024

static struct {
    uint8_t *base;
    size_t size;
    const uint8_t *image;
    size_t image_size;
    uint32_t written[KEPT_PAGES]; /* their offsets */
    size_t written_count;
    bool is_all_writable;
} memory;

static struct sigaction wasmtime_handler;

static void must(bool worked, const char *what)
{
    if (!worked)
        order_fail("the worker cannot %s: error %d", what, errno);
}

void memory_adopt(uint8_t *base, size_t size)
{
    memory.base = base;
    memory.size = size;
}

void *memory_at(uint32_t offset, uint32_t len)
{
    return (size_t)offset + len <= memory.size ? memory.base + offset : NULL;
}

static void note_write(int signal, siginfo_t *fault, void *context)
{
    size_t offset = ((uintptr_t)fault->si_addr - (uintptr_t)memory.base) / PAGE * PAGE;
    if (offset >= memory.image_size) {
        wasmtime_handler.sa_sigaction(signal, fault, context);
        return;
    }
    size_t len = PAGE;
    if (memory.written_count < KEPT_PAGES) {
        memory.written[memory.written_count++] = offset;
    } else {
        memory.is_all_writable = true;
        offset = 0;
        len = memory.image_size;
    }
    if (mprotect(memory.base + offset, len, PROT_READ | PROT_WRITE) < 0)
        _exit(EXIT_FAILURE);
}

void memory_map_image(int fd)
{
    size_t size = memory.image_size = lseek(fd, 0, SEEK_END);
    must(size <= memory.size && size % PAGE == 0, "use an image of this size");
    memory.image = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    must(memory.image != MAP_FAILED &&
             mmap(memory.base, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0) != MAP_FAILED,
         "map the image");
    close(fd);

    struct sigaction action = { .sa_sigaction = note_write,
                                .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER };
    sigaction(SIGSEGV, &action, &wasmtime_handler);
}

void memory_reset(void)
{
    size_t kept = memory.image_size;
    if (memory.is_all_writable) {
        must(mprotect(memory.base, memory.image_size, PROT_READ) == 0, "protect its memory");
        kept = memory.written_count = 0;
        memory.is_all_writable = false;
    }
    for (size_t i = 0; i < memory.written_count; i++)
        memcpy(memory.base + memory.written[i], memory.image + memory.written[i], PAGE);
    must(madvise(memory.base + kept, memory.size - kept, MADV_DONTNEED) == 0, "drop its memory");
}
