/*
 * What is forked beside gVisor: it holds 100 MiB of pages that all differ, and answers with a piece
 * of them. `holder PORT` answers each connection, and `holder` each line of its input.
 */
#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define HELD ((size_t)100 << 20)
#define ANSWER 1024

static uint64_t held[HELD / sizeof(uint64_t)];

static void answer(int in, int out)
{
    static const char head[] = "HTTP/1.0 200 OK\r\nContent-Length: 1024\r\n\r\n";
    char request[4096];
    if (read(in, request, sizeof(request)) <= 0 || write(out, head, sizeof(head) - 1) < 0 ||
        write(out, (char *)held + HELD / 2, ANSWER) < 0)
        exit(EXIT_FAILURE);
}

static int listen_on(const char *port)
{
    struct sockaddr_in address = { AF_INET, htons(strtoul(port, NULL, 10)) };
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, 1) < 0) {
        perror("listen");
        exit(EXIT_FAILURE);
    }
    return fd;
}

int main(int argc, char **argv)
{
    int listener = argc > 1 ? listen_on(argv[1]) : -1;
    for (size_t i = 0; i < HELD / sizeof(*held); i++)
        held[i] = i * UINT64_C(0x9e3779b97f4a7c15);
    while (listener < 0)
        answer(STDIN_FILENO, STDOUT_FILENO);
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client))
        answer(client, client);
    return EXIT_FAILURE;
}
