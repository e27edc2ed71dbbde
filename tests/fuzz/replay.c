/* Stands in for libFuzzer where there is none: runs a target once on each file that is named. */
#include <fcntl.h>

#include "base/file.h"
#include "base/memory.h"
#include "fuzz.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        AUTO_BUFFER struct buffer file = { 0 };
        struct error err;
        REQUIRE(file_read(AT_FDCWD, argv[i], GiB, &file, &err) == 0);
        /* A buffer has room to spare, in which the sanitizer would miss a read past the end. */
        AUTO_FREE uint8_t *exact = memcpy(xmalloc(file.len), buffer_text(&file), file.len);
        LLVMFuzzerTestOneInput(exact, file.len);
    }
    printf("ran %d inputs\n", argc - 1);
    return 0;
}
