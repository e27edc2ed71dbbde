/* A WebAssembly worker's reply. */
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "cascade/wasm_worker.h"
#include "fuzz.h"

#define LIMIT (4 * KiB)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    AUTO_CLOSE int ours = ends[0];
    REQUIRE(write_all(ends[1], data, MIN(len, 2 * LIMIT)) == 0);
    close(ends[1]);

    /* A socket that has hung up stands in for a process that has ended. */
    struct wasm_worker worker = { .jail.pidfd = ours, .socket = ours };
    struct buffer nothing = { 0 };
    struct wasm_order order = { WASM_RUN, { &nothing, &nothing }, SECOND, LIMIT, -1 };
    AUTO_WASM_OUTCOME struct wasm_outcome out = { 0 };
    bool goes_on = wasm_worker_ask(&worker, &order, &out);

    size_t taken = out.events.len + out.change.len;
    if (out.verdict == WASM_ANSWERED) {
        REQUIRE(goes_on && taken <= LIMIT && sizeof(struct wasm_head) + taken <= len);
        return 0;
    }
    REQUIRE(out.verdict == WASM_REPEAT_HIGHER && taken == 0);
    AUTO_BUFFER struct buffer visible = { 0 };
    text_append_visible(&visible, out.reason);
    REQUIRE(text_equal(buffer_text(&visible), out.reason));
    return 0;
}
