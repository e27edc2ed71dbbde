#include "service/images.h"

#include "service/deed.h"
#include "service/internal.h"

static int pull(struct service *service, const struct caller *caller,
                const struct tenant_record *tenant, const struct image_request *image,
                const char *name, struct pulled *out, struct error *err)
{
    struct template_record record = { 0 };
    if (name && templates_parse_name(service->templates, tenant->name, name, &record, err) < 0)
        return -1;

    struct image_request request = *image;
    request.tenant = tenant;
    request.refresh = true;
    request.may_be_local = service_authorize(service, caller, MAY_OPERATE, NULL, err) == 0;
    const struct image_shape *shape = &images_config(service->images)->shape;
    struct amounts to_boot = amounts_to_run(&(struct shape){ shape->cpus, shape->memory });
    AUTO_IMAGE_DISK struct image_disk disk = { 0 };
    if (fleet_check_space(service->fleet, err) < 0 ||
        quotas_check(service->quotas, tenant->name, to_boot, err) < 0 ||
        images_obtain(service->images, &request, &disk, err) < 0)
        return -1;
    if (request.progress)
        request.progress(request.context, "Booting it");
    AUTO_SNAPSHOT struct snapshot *booted = images_boot(service->images, &disk, shape, err);
    record.env = disk.env;
    record.defaults = disk.defaults;
    if (images_settle(service->images, &disk, booted, err) < 0 ||
        (name && templates_put(service->templates, &record, booted, err) < 0))
        return -1;
    TEXT_COPY(out->digest, disk.pinned);
    if (name)
        template_record_copy(&out->template, &record);
    return 0;
}

int service_pull(struct service *service, const struct caller *caller,
                 const struct image_request *image, const char *name, struct pulled *out,
                 struct error *err)
{
    AUTO_TENANT struct tenant_record tenant = { 0 };
    AUTO_DEED struct deed deed = { 0 };
    struct intent intent = { "image.pull", deed_describe_name("pull", image->reference, NULL) };
    if (deed_begin_on_template(&deed, service, caller, intent, &tenant, err) < 0)
        return -1;
    return deed_check(&deed, pull(service, caller, &tenant, image, name, out, err), err);
}
