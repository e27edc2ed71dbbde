#include "net/network.h"

#include <errno.h>
#include <net/ethernet.h>
#include <netpacket/packet.h>

#include <linux/filter.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "net/devices.h"
#include "net/gateway.h"
#include "net/hub.h"
#include "net/namespace.h"
#include "net/plan.h"
#include "net/rules.h"
#include "net/tripwire.h"

enum standing {
    NUMBER_FREE,
    NUMBER_TAKEN,
    NUMBER_LEFT,  /* an earlier server's link */
    NUMBER_STALE, /* an earlier server's rules, whose link has gone */
};

struct network {
    char *hub_path;
    bool allow_by_default;
    unsigned mtu;
    struct link_limits limits;
    int hub;
    struct resolver *resolver;
    struct filter *filter;
    struct exceptions *exceptions;
    struct contacts *contacts;
    struct rules *rules;
    struct gateway *gateway;
    struct tripwire *tripwire;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t one_destroyed;
    unsigned destroying;
    unsigned next_number;
    enum standing numbers[LINK_LIMIT];
};

struct link {
    struct network *network;
    unsigned number;
    struct tap tap;
    int echo;
};

static struct link *link_new(struct network *network, unsigned number)
{
    struct link *link = xmalloc(sizeof(*link));
    *link = (struct link){ network, number, { .fd = -1, .netfilter = -1 }, -1 };
    return link;
}

/* Numbers go round, so that a link does not meet the tracked flows of the one just before it. */
static struct link *take_free_number(struct network *network, struct error *err)
{
    LOCK(&network->lock);
    for (unsigned tried = 0; tried < LINK_LIMIT; tried++) {
        unsigned number = network->next_number++ % LINK_LIMIT;
        if (network->numbers[number] == NUMBER_FREE) {
            network->numbers[number] = NUMBER_TAKEN;
            return link_new(network, number);
        }
    }
    error_fill(err, ERROR_EXHAUSTED, "all %d network links are in use", LINK_LIMIT);
    return NULL;
}

static struct link *take_number(struct network *network, unsigned number, enum standing expected)
{
    LOCK(&network->lock);
    if (number >= LINK_LIMIT || network->numbers[number] != expected)
        return NULL;
    network->numbers[number] = NUMBER_TAKEN;
    return link_new(network, number);
}

struct link *link_create(struct network *network, struct error *err)
{
    struct link *link = take_free_number(network, err);
    if (!link)
        return NULL;
    if (tap_create(network->hub, link->number, network->mtu, &network->limits, &link->tap, err) ==
            0 &&
        link_set_rules(link, &(struct egress){ .internet = true }, err) == 0)
        return link;
    error_prefix(err, "make a network link");
    link_destroy(link);
    return NULL;
}

struct link *link_adopt(struct network *network, unsigned number, struct error *err)
{
    struct link *link = take_number(network, number, NUMBER_LEFT);
    if (!link)
        error_fill(err, ERROR_NOT_FOUND, "its network link is gone");
    return link;
}

unsigned link_number(const struct link *link)
{
    return link->number;
}

int link_tap(const struct link *link)
{
    return link->tap.fd;
}

int link_open_namespace(const struct link *link, struct error *err)
{
    return tap_open_namespace(&link->tap, err);
}

int link_yield_tap(struct link *link, uid_t user, struct error *err)
{
    return tap_yield(&link->tap, user, err);
}

/* In the hub, where an adopted link can be reached too, and the VMM cannot take a packet first. */
int link_echo(struct link *link, struct error *err)
{
    if (link->echo >= 0)
        return link->echo;
    struct sock_filter towards_guest[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_PKTTYPE),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_OUTGOING, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = { ARRAY_LEN(towards_guest), towards_guest };
    struct sockaddr_ll device = { .sll_family = AF_PACKET,
                                  .sll_protocol = htons(ETH_P_ALL),
                                  .sll_ifindex = LINK_INDEX(link->number) };
    AUTO_CLOSE int echo = namespace_socket(link->network->hub, AF_PACKET, SOCK_DGRAM, err);
    if (echo < 0)
        return -1;
    if (setsockopt(echo, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) < 0 ||
        setsockopt(echo, SOL_SOCKET, SO_RCVBUF, &(int){ 0 }, sizeof(int)) < 0 ||
        bind(echo, (struct sockaddr *)&device, sizeof(device)) < 0)
        return error_system(err, errno, "listen on network link %u", link->number);
    return link->echo = take_fd(&echo);
}

int link_set_rules(struct link *link, const struct egress *egress, struct error *err)
{
    if (exceptions_assign(link->network->exceptions, link->number, egress->tenant, err) < 0)
        return -1;
    return rules_set(link->network->rules, link->number, egress, err);
}

int network_set_wall(struct network *network, const char *tenant, struct wall *wall,
                     struct error *err)
{
    return rules_set_wall(network->rules, tenant, wall, err);
}

int network_set_passes(struct network *network, const char *owner, json_t *hosts, struct error *err)
{
    return rules_set_passes(network->rules, owner, hosts, err);
}

void network_observe(struct network *network, refusal_fn *observe, void *context)
{
    contacts_observe(network->contacts, observe, context);
}

/* The veth goes before the rules, in case the guest still runs. */
static int remove_from_hub(const struct link *link, struct error *err)
{
    AUTO_BATCH struct batch batch = { 0 };
    devices_delete(&batch, LINK_INDEX(link->number));
    if ((devices_apply_in(link->network->hub, &batch, err) < 0 && err->errnum != ENODEV) ||
        exceptions_assign(link->network->exceptions, link->number, NULL, err) < 0)
        return -1;
    return filter_set(link->network->filter, link->number, &(struct policy){ 0 }, err);
}

static void finish_destroying(void *pointer)
{
    AUTO_FREE struct link *link = pointer;
    struct network *network = link->network;
    struct error err;
    bool removed = remove_from_hub(link, &err) == 0;
    if (!removed)
        log_warn("remove network link %u: %s", link->number, err.message);
    tap_close(&link->tap);
    close_fd(&link->echo);

    LOCK(&network->lock);
    network->numbers[link->number] = removed ? NUMBER_FREE : NUMBER_STALE;
    network->destroying--;
    pthread_cond_signal(&network->one_destroyed);
}

void link_destroy(struct link *link)
{
    if (!link)
        return;
    struct network *network = link->network;
    rules_forget(network->rules, link->number);
    {
        LOCK(&network->lock);
        network->destroying++;
    }
    if (thread_start(NULL, "net-destroy", finish_destroying, link, &(struct error){ 0 }) < 0)
        finish_destroying(link);
}

void link_detach(struct link *link)
{
    if (!link)
        return;
    tap_close(&link->tap);
    close_fd(&link->echo);
    free(link);
}

static void note_left_link(void *context, const struct veth_end *device)
{
    struct network *network = context;
    if (device->index >= LINK_INDEX(0) && device->index < LINK_INDEX(LINK_LIMIT))
        network->numbers[device->index - LINK_INDEX(0)] = NUMBER_LEFT;
}

static int find_left_links(struct network *network, struct error *err)
{
    for (unsigned number = 0; number < LINK_LIMIT; number++)
        if (filter_has_rules(network->filter, number))
            network->numbers[number] = NUMBER_STALE;
    AUTO_RETURN int home = namespace_enter(network->hub, err);
    return home < 0 ? -1 : devices_list(note_left_link, network, err);
}

static int open_parts(struct network *network, const struct network_options *options,
                      struct error *err)
{
    struct hub_options hub = {
        .path = network->hub_path,
        .allow_by_default = options->allow_by_default,
        .mtu = options->mtu,
    };
    if (!(network->resolver = resolver_new(options->dns, err)) ||
        (network->hub = hub_open(&hub, err)) < 0 ||
        !(network->filter = filter_open(network->hub, err)) ||
        !(network->exceptions = exceptions_open(network->hub, err)) ||
        find_left_links(network, err) < 0 ||
        !(network->tripwire = tripwire_open(network->hub, network->contacts, err)))
        return -1;
    network->rules = rules_new(network->filter, network->contacts, network->allow_by_default);
    network->gateway = gateway_start(network->hub, network->contacts, network->resolver, err);
    return network->gateway ? 0 : -1;
}

static void network_free(struct network *network)
{
    if (network->gateway) {
        gateway_stop(network->gateway);
        resolver_abandon(network->resolver);
    }
    tripwire_close(network->tripwire);
    rules_free(network->rules);
    contacts_free(network->contacts);
    gateway_free(network->gateway);
    resolver_free(network->resolver);
    filter_close(network->filter);
    exceptions_close(network->exceptions);
    close_fd(&network->hub);
    free(network->hub_path);
    free(network);
}

static char *hub_path(const char *run_dir)
{
    return xasprintf("%s/net", run_dir);
}

struct network *network_open(const struct network_options *options, struct error *err)
{
    struct network *network = xcalloc(1, sizeof(*network));
    network->hub_path = hub_path(options->run_dir);
    network->allow_by_default = options->allow_by_default;
    network->mtu = options->mtu;
    network->limits = options->limits;
    network->hub = -1;
    network->contacts = contacts_new();
    if (open_parts(network, options, err) == 0)
        return network;
    network_free(network);
    return NULL;
}

void network_sweep(struct network *network)
{
    for (unsigned number = 0; number < LINK_LIMIT; number++) {
        link_destroy(take_number(network, number, NUMBER_LEFT));
        link_destroy(take_number(network, number, NUMBER_STALE));
    }
}

/* Waits for the links that are being destroyed, which wait only for the kernel. */
static bool any_link_lives_on(struct network *network)
{
    LOCK(&network->lock);
    while (network->destroying > 0)
        condition_wait(&network->one_destroyed, &network->lock, NEVER);
    for (unsigned number = 0; number < LINK_LIMIT; number++)
        if (network->numbers[number] == NUMBER_TAKEN || network->numbers[number] == NUMBER_LEFT)
            return true;
    return false;
}

void network_close(struct network *network)
{
    if (!network)
        return;
    struct error err;
    if (!any_link_lives_on(network) && hub_remove(network->hub_path, &err) < 0)
        log_warn("take the sandboxes' network down: %s", err.message);
    network_free(network);
}

int network_remove(const char *run_dir, struct error *err)
{
    AUTO_FREE char *path = hub_path(run_dir);
    return hub_remove(path, err);
}

int network_check(const struct network *network, const struct egress *egress, struct error *err)
{
    AUTO_POLICY struct policy policy = { 0 };
    if (policy_parse(egress, network->allow_by_default, &policy, err) < 0)
        return -1;
    bool denies_all = !egress->internet || !policy.open;
    if (policy.allowed_names.count > 0 && policy.denied_names.count == 0 && !denies_all)
        return error_set(err, ERROR_INVALID,
                         "allowOut names a domain, but all else would stay allowed too: add "
                         "0.0.0.0/0 (ALL_TRAFFIC) to denyOut");
    return 0;
}

int network_set_exceptions(struct network *network, const char *tenant, const struct buffer *list,
                           struct error *err)
{
    return exceptions_set(network->exceptions, tenant, list, err);
}

unsigned network_mtu(const struct network *network)
{
    return network->mtu;
}
