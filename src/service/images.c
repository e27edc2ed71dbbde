#include "service/images.h"

#include "service/internal.h"

int service_pull(struct service *service, const struct caller *caller,
                 const struct image_request *image, const char *name, struct pulled *out,
                 struct error *err)
{
    struct template_record record = { 0 };
    if (service_authorize(service, caller, MAY_ACT, NULL, err) < 0 ||
        (name && templates_parse_name(service->templates, name, &record, err) < 0))
        return -1;

    struct image_request request = *image;
    request.refresh = true;
    request.may_be_local = true; /* the one key that there is, is the administrator's */
    AUTO_IMAGE_DISK struct image_disk disk = { 0 };
    if (images_obtain(service->images, &request, &disk, err) < 0)
        return -1;
    if (request.progress)
        request.progress(request.context, "Booting it");
    AUTO_SNAPSHOT struct snapshot *booted =
        images_boot(service->images, &disk, &images_config(service->images)->shape, err);
    record.env = disk.env;
    record.defaults = disk.defaults;
    if (!booted || (name && templates_put(service->templates, &record, booted, err) < 0))
        return -1;
    TEXT_COPY(out->digest, disk.pinned);
    if (name)
        template_record_copy(&out->template, &record);
    return 0;
}
