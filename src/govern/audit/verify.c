/*
 * One pass over the segments, which trusts nothing but them and the head. Whether a hole between
 * two segments was pruned shows only in a later record, so holes are judged at the end, and the
 * fault with the lowest number is the one that is told.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "base/file.h"
#include "base/memory.h"
#include "govern/audit/internal.h"

#define ALTERED "altered"
#define MISSING "missing"
#define REORDERED "reordered"

struct hole {
    uint64_t first;
    uint64_t last;
};

struct inspection {
    int folder;
    const struct audit_doubt *doubt;
    EVP_MD_CTX *digest;

    struct audit_link head;
    struct audit_link last; /* its hash is empty after a line that has none */
    bool has_jumped;        /* the last line did not have the number that was due */
    uint64_t due;           /* and this is the one */
    uint64_t count;
    struct buffer holes; /* of struct hole */
    struct buffer ends;  /* of struct audit_link: each segment's last */
    json_t *kept;        /* by the newest record of a pruning */

    uint64_t fault; /* 0 for none */
    const char *kind;
    const char *detail;
};

static void inspection_free(struct inspection *inspection)
{
    close_fd(&inspection->folder);
    EVP_MD_CTX_free(inspection->digest);
    buffer_free(&inspection->holes);
    buffer_free(&inspection->ends);
    json_decref(inspection->kept);
}

static void blame(struct inspection *inspection, uint64_t sequence, const char *kind,
                  const char *detail)
{
    if (sequence <= inspection->doubt->after ||
        (inspection->fault && inspection->fault <= sequence))
        return;
    inspection->fault = sequence;
    inspection->kind = kind;
    inspection->detail = detail;
}

static void blame_range(struct inspection *inspection, uint64_t first, uint64_t last,
                        const char *detail)
{
    first = MAX(first, inspection->doubt->after + 1);
    if (first <= last)
        blame(inspection, first, MISSING, detail);
}

/* What seemed to be missing has turned out to be something else. */
static void blame_anew(struct inspection *inspection, uint64_t sequence, const char *kind,
                       const char *detail)
{
    if (inspection->fault == sequence && !text_equal(inspection->kind, ALTERED))
        inspection->fault = 0;
    blame(inspection, sequence, kind, detail);
}

static void compare(struct inspection *inspection, const struct audit_link *link,
                    const struct audit_link *witness, const char *detail)
{
    if (link->sequence == witness->sequence && !text_equal(link->hash, witness->hash))
        blame(inspection, link->sequence, ALTERED, detail);
}

static void note_pruning(struct inspection *inspection, const struct chain_reader *reader)
{
    static const char sign[] = "Z\",\"action\":\"" AUDIT_PRUNE "\"";
    if (!memmem(reader->line, MIN(reader->place.shown, 256), sign, strlen(sign)))
        return;
    AUTO_JSON json_t *record = chain_parse(reader->line, reader->place.shown, &(struct error){ 0 });
    if (!text_equal(json_get_text(record, "action", ""), AUDIT_PRUNE))
        return;
    json_decref(inspection->kept);
    inspection->kept = json_incref(json_object_get(json_object_get(record, "input"), "kept"));
}

static void inspect_line(struct inspection *inspection, const struct chain_reader *reader)
{
    struct audit_link link = reader->link;
    uint64_t due = inspection->last.sequence + 1;
    bool follows =
        link.sequence && (!*inspection->last.hash ||
                          chain_reader_follows(reader, inspection->digest, inspection->last.hash));
    if (link.sequence == 0) {
        link.sequence = due;
        blame(inspection, due, ALTERED, "its line is malformed");
    } else if (link.sequence == due) {
        if (!follows)
            blame(inspection, due, ALTERED, "its hash does not match its contents");
    } else if (inspection->has_jumped && link.sequence == inspection->due + 1 && follows) {
        blame_anew(inspection, inspection->due, ALTERED, "its number was changed");
    } else if (link.sequence > due) {
        blame_range(inspection, due, link.sequence - 1, "a later record is in its place");
    } else {
        blame_anew(inspection, MAX(link.sequence, inspection->fault == link.sequence ? 0 : due),
                   REORDERED, "it is not next to the records that it was written between");
    }
    compare(inspection, &link, &inspection->head,
            "the head has another hash for it, so it or an earlier record was rewritten");
    compare(inspection, &link, &inspection->doubt->expected,
            "another hash was expected for it, so it or an earlier record was rewritten");
    note_pruning(inspection, reader);
    inspection->has_jumped = link.sequence != due;
    inspection->due = due;
    inspection->last = link;
    inspection->count++;
}

static void inspect_header(struct inspection *inspection, const struct chain_reader *reader)
{
    uint64_t first = reader->place.segment, due = inspection->last.sequence + 1;
    if (first > due)
        buffer_append(&inspection->holes, &(struct hole){ due, first - 1 }, sizeof(struct hole));
    else if (first < due)
        blame(inspection, first, REORDERED, "it is in two files");
    if (!reader->has_header)
        blame(inspection, first, ALTERED, "the first line of its file is malformed");
    else if (inspection->count > 0)
        compare(inspection, &inspection->last, &reader->before,
                "the next file has another hash for it, so it or an earlier record was rewritten");
    inspection->last = reader->has_header ? reader->before : (struct audit_link){ first - 1 };
}

static int inspect_segment(struct inspection *inspection, uint64_t segment, struct error *err)
{
    AUTO_CHAIN_READER struct chain_reader reader = { 0 };
    if (chain_reader_open(&reader, inspection->folder, segment, err) < 0)
        return err->errnum == ENOENT ? 0 : -1;
    inspect_header(inspection, &reader);
    int found;
    while ((found = chain_reader_next(&reader, err)) > 0)
        inspect_line(inspection, &reader);
    buffer_append(&inspection->ends, &inspection->last, sizeof(inspection->last));
    return found;
}

/* Until no more appear: the record of a pruning that happens meanwhile may be in a new one. */
static int inspect_segments(struct inspection *inspection, struct error *err)
{
    for (uint64_t done = 0, before = 1; done != before;) {
        AUTO_BUFFER struct buffer segments = { 0 };
        if (chain_list(inspection->folder, &segments, err) < 0)
            return -1;
        before = done;
        BUFFER_FOREACH (const uint64_t, segment, &segments) {
            if (*segment > done && inspect_segment(inspection, done = *segment, err) < 0)
                return -1;
        }
    }
    return 0;
}

static void judge_run(struct inspection *inspection, const json_t *run)
{
    uint64_t first = audit_number(run, "first");
    struct audit_link end = { audit_number(run, "last") ?: UINT64_MAX };
    TEXT_COPY(end.hash, json_get_text(run, "hash", ""));
    BUFFER_FOREACH (const struct hole, hole, &inspection->holes)
        blame_range(inspection, MAX(hole->first, first), MIN(hole->last, end.sequence),
                    "it was not pruned, and no file holds it");
    BUFFER_FOREACH (const struct audit_link, link, &inspection->ends)
        compare(inspection, link, &end,
                "a later record has another hash for it, so it or an earlier one was rewritten");
}

static void judge(struct inspection *inspection)
{
    if (json_array_size(inspection->kept) == 0)
        judge_run(inspection, NULL);
    for (size_t i = 0; i < json_array_size(inspection->kept); i++)
        judge_run(inspection, json_array_get(inspection->kept, i));

    uint64_t end = inspection->last.sequence;
    blame_range(inspection, end + 1, inspection->head.sequence,
                "the head names a record after the last, so the end was cut off");
    blame_range(inspection, end + 1, inspection->doubt->expected.sequence,
                "the expected record is after the last, so the end was cut off");
    if (!*inspection->head.hash)
        blame(inspection, MAX(end, inspection->doubt->after) + 1, MISSING,
              "or it may be: the head, which tells, is missing or damaged");
}

static int check_expectation(const struct inspection *inspection, struct error *err)
{
    uint64_t expected = inspection->doubt->expected.sequence;
    BUFFER_FOREACH (const struct hole, hole, &inspection->holes)
        if (!inspection->fault && hole->first <= expected && expected <= hole->last)
            return error_set(err, ERROR_CONFLICT,
                             "record %" PRIu64 " was pruned, so its hash can prove nothing",
                             expected);
    return 0;
}

static json_t *describe_fault(const struct inspection *inspection)
{
    if (!inspection->fault)
        return json_null();
    return json_pack("{ss sI so}", "kind", inspection->kind, "sequence",
                     (json_int_t)inspection->fault, "message",
                     json_sprintf("record %" PRIu64 " is %s: %s", inspection->fault,
                                  inspection->kind, inspection->detail));
}

static json_t *verify(const char *data_dir, const struct audit_link *head,
                      const struct audit_doubt *doubt, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/" CHAIN_FOLDER, data_dir);
    __attribute__((cleanup(inspection_free))) struct inspection inspection = {
        .doubt = doubt,
        .digest = chain_digest_new(),
    };
    if ((inspection.folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0) {
        error_system(err, errno, "open the audit trail in %s", path);
        return NULL;
    }
    /* Before the records, as it is written after them. */
    if (head)
        inspection.head = *head;
    else if (chain_read_head(inspection.folder, &inspection.head, err) < 0)
        inspection.head = (struct audit_link){ 0 };
    if (inspect_segments(&inspection, err) < 0)
        return NULL;
    judge(&inspection);
    if (check_expectation(&inspection, err) < 0)
        return NULL;
    return json_pack("{sI sI ss so}", "records", (json_int_t)inspection.count, "sequence",
                     (json_int_t)inspection.last.sequence, "hash", inspection.last.hash, "fault",
                     describe_fault(&inspection));
}

json_t *audit_verify(const char *data_dir, const struct audit_doubt *doubt, struct error *err)
{
    return verify(data_dir, NULL, doubt, err);
}

json_t *audit_verify_own(struct audit *audit, const struct audit_doubt *doubt, struct error *err)
{
    struct audit_link head;
    {
        LOCK(&audit->lock);
        head = audit->chain.last;
    }
    return verify(audit->data_dir, &head, doubt, err);
}
