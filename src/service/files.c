#include "service/files.h"

#include "service/traffic.h"

int service_stat(struct service *service, const struct visitor *visitor, const char *path,
                 struct entry_receiver receiver, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return files_stat(&visit, path, receiver, err);
}

int service_make_folder(struct service *service, const struct visitor *visitor, const char *path,
                        struct entry_receiver receiver, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return files_make_folder(&visit, path, receiver, err);
}

int service_move(struct service *service, const struct visitor *visitor, const char *path,
                 const char *destination, struct entry_receiver receiver, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return files_move(&visit, path, destination, receiver, err);
}

int service_remove(struct service *service, const struct visitor *visitor, const char *path,
                   struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return files_remove(&visit, path, err);
}

int service_list_folder(struct service *service, const struct visitor *visitor, const char *path,
                        uint32_t depth, struct entry_receiver receiver, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return files_list(&visit, path, depth, receiver, err);
}

void transfer_end(struct transfer *transfer)
{
    errand_end(&transfer->errand);
    visit_end(&transfer->visit);
}

int service_download(struct service *service, const struct visitor *visitor, const char *path,
                     struct file_range range, struct transfer *out, struct download *download,
                     struct error *err)
{
    if (service_visit(service, visitor, &out->visit, err) < 0)
        return -1;
    return files_download(&out->visit, path, range, &out->errand, download, err);
}

int service_upload(struct service *service, const struct visitor *visitor, const char *path,
                   const struct strings *metadata, struct transfer *out, struct error *err)
{
    if (service_visit(service, visitor, &out->visit, err) < 0)
        return -1;
    files_upload(&out->visit, path, metadata, &out->errand);
    return 0;
}

int service_watch(struct service *service, const struct visitor *visitor,
                  const struct watch_spec *spec, struct transfer *out, struct error *err)
{
    if (service_visit(service, visitor, &out->visit, err) < 0)
        return -1;
    int result = files_watch(&out->visit, spec, &out->errand, err);
    visit_linger(&out->visit);
    return result;
}

char *service_create_watcher(struct service *service, const struct visitor *visitor,
                             const struct watch_spec *spec, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return NULL;
    return files_create_watcher(&visit, spec, err);
}

int service_poll_watcher(struct service *service, const struct visitor *visitor, const char *id,
                         struct change_receiver receiver, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return files_poll_watcher(&visit, id, receiver, err);
}

int service_remove_watcher(struct service *service, const struct visitor *visitor, const char *id,
                           struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    if (service_visit(service, visitor, &visit, err) < 0)
        return -1;
    return files_remove_watcher(&visit, id, err);
}
