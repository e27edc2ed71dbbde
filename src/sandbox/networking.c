#include "sandbox/networking.h"

#include "net/plan.h"
#include "sandbox/errand.h"
#include "sandbox/internal.h"

#define OWN_AUTHORITIES "/etc/ssl/certs/ramet.pem"
#define ALL_AUTHORITIES "/etc/ssl/certs/ca-certificates.crt"

/* update-ca-certificates would take seconds; whenever it does run, it looks here. */
#define LOCAL_AUTHORITIES "/usr/local/share/ca-certificates/ramet.crt"

/* Only bash itself, as an image may have no cat. The loop is for those that are not like Debian. */
static const char trust_script[] =
    "all=" ALL_AUTHORITIES " own=$(<" OWN_AUTHORITIES ")\n"
    "for other in /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/{ca-bundle,cert}.pem; do\n"
    "    [[ -s $all || ! -f $other ]] || echo \"$(<$other)\" >$all\n"
    "done\n"
    "[[ -f $all && $(<$all) == *\"$own\"* ]] || printf '\\n%s\\n' \"$own\" >>$all";

static struct egress egress_of(const struct sandbox_options *options)
{
    return (struct egress){ options->internet, options->allow_out, options->deny_out };
}

int networking_check(const struct fleet *fleet, const struct sandbox_options *options,
                     struct error *err)
{
    struct egress egress = egress_of(options);
    return network_check(fleet->config.network, &egress, err);
}

int networking_check_reach(const struct runtime_ops *ops, bool internet, const json_t *allow_out,
                           struct error *err)
{
    if (ops->has_network || (!internet && json_array_size(allow_out) == 0))
        return 0;
    return error_set(err, ERROR_INVALID,
                     "%s cannot be granted: a %s sandbox has no outbound network",
                     json_array_size(allow_out) ? "allowOut" : "internet access", ops->name);
}

int networking_enforce(struct vm *vm, const struct sandbox_record *whose,
                       const struct sandbox_options *options, struct error *err)
{
    struct egress egress = egress_of(options);
    egress.tenant = whose->tenant;
    egress.owner = whose->id;
    return vm && vm->link ? link_set_rules(vm->link, &egress, err) : 0;
}

/* Leaves the sandbox with the rules of `rules`, and `rules` with those that the sandbox had. */
static void swap_egress(struct sandbox *sandbox, struct sandbox_options *rules)
{
    LOCK(&sandbox->lock);
    struct sandbox_options *own = &sandbox->record.options, old = *own;
    own->internet = rules->internet;
    own->allow_out = rules->allow_out;
    own->deny_out = rules->deny_out;
    rules->internet = old.internet;
    rules->allow_out = old.allow_out;
    rules->deny_out = old.deny_out;
}

int sandbox_set_egress(struct sandbox *sandbox, const struct sandbox_options *rules,
                       struct error *err)
{
    if (networking_check(sandbox->fleet, rules, err) < 0)
        return -1;
    AUTO_TURN struct sandbox *turn = turn_take_for(sandbox, "network", err);
    if (!turn || spilled_refuse(sandbox, "have its network's rules changed", err) < 0 ||
        custody_claim(sandbox, err) < 0 ||
        (!sandbox->record.tier && networking_check_reach(sandbox_runtime(sandbox), rules->internet,
                                                         rules->allow_out, err) < 0) ||
        networking_enforce(sandbox->vm, &sandbox->record, rules, err) < 0)
        return -1;

    struct sandbox_options other;
    sandbox_options_copy(&other, rules);
    swap_egress(sandbox, &other);
    int result = lifecycle_save(sandbox, err);
    if (result < 0) {
        swap_egress(sandbox, &other);
        networking_enforce(sandbox->vm, &sandbox->record, &sandbox->record.options,
                           &(struct error){ 0 });
    }
    sandbox_options_free(&other);
    return result;
}

int networking_configure(const struct fleet *fleet, struct guest *guest, int64_t deadline,
                         struct error *err)
{
    AUTO_ERRAND struct errand errand;
    struct message_writer request = errand_begin(&errand, guest, -1, REQUEST_NETWORK);
    errand.deadline = deadline;
    message_add_text(request, FIELD_ADDRESS, ADDRESS_TEXT(GUEST_ADDRESS));
    message_add_number(request, FIELD_PREFIX, GUEST_PREFIX);
    message_add_text(request, FIELD_GATEWAY, ADDRESS_TEXT(GUEST_GATEWAY));
    message_add_text(request, FIELD_NAMESERVER, ADDRESS_TEXT(HUB_ADDRESS));
    message_add_number(request, FIELD_MTU, network_mtu(fleet->config.network));
    return errand_run(&errand, err) < 0 ? error_wrap(err, "configure the guest's network") : 0;
}

static int upload(struct guest *guest, const char *path, const struct buffer *contents,
                  int64_t deadline, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    message_add_text(errand_begin(&errand, guest, -1, REQUEST_WRITE), FIELD_PATH, path);
    errand.deadline = deadline;
    struct message entry;
    if (errand_write(&errand, contents->data, contents->len, err) < 0)
        return -1;
    return errand_ask(&errand, REPLY_ENTRY, &entry, err);
}

int networking_add_trust(const struct fleet *fleet, struct guest *guest, int64_t deadline,
                         struct error *err)
{
    const struct buffer *bundle = fleet->config.ca_bundle;
    if (bundle->len == 0)
        return 0;
    /* In some images /usr/local is a link to nothing. */
    upload(guest, LOCAL_AUTHORITIES, bundle, deadline, &(struct error){ 0 });
    if (upload(guest, OWN_AUTHORITIES, bundle, deadline, err) < 0 ||
        guest_exercise(guest, trust_script, deadline, err) < 0)
        return error_wrap(err, "install guest.ca_bundle");
    return 0;
}

json_t *networking_environment(const struct fleet *fleet)
{
    /* For the programs that bring authorities of their own. */
    static const char *const bundle_variables[] = { "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE",
                                                    "NODE_EXTRA_CA_CERTS" };
    json_t *env = json_object();
    for (size_t i = 0; fleet->config.ca_bundle->len > 0 && i < ARRAY_LEN(bundle_variables); i++)
        json_object_set_new(env, bundle_variables[i], json_string(ALL_AUTHORITIES));
    json_object_update(env, fleet->config.guest_env);
    return env;
}
