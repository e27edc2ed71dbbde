/* The first bytes of a guest's TLS connection. */
#include "base/text.h"
#include "fuzz.h"
#include "net/hello.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    char name[NAME_SIZE], early_name[NAME_SIZE];
    struct error err;
    int verdict = hello_server_name(&(struct hello){ 0 }, data, len, name, &err);
    REQUIRE(verdict <= 0 || (*name && strnlen(name, NAME_SIZE) < NAME_SIZE));

    /* Bytes that come later never change a name that was already acted on. */
    if (hello_server_name(&(struct hello){ 0 }, data, len - len / 8, early_name, &err) > 0)
        REQUIRE(verdict > 0 && text_equal(name, early_name));
    return 0;
}
