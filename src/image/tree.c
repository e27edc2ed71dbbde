#include "image/tree.h"

#include "base/memory.h"
#include "base/text.h"

/* As many as Linux follows in one path. */
#define LINK_LIMIT 40

static const struct attributes implied_folder = { .mode = S_IFDIR | 0755 };

static bool is_folder(const struct node *node)
{
    return node->entry.type == EXT2_FT_DIR;
}

static uint8_t type_of(mode_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFDIR:
        return EXT2_FT_DIR;
    case S_IFLNK:
        return EXT2_FT_SYMLINK;
    case S_IFCHR:
        return EXT2_FT_CHRDEV;
    case S_IFBLK:
        return EXT2_FT_BLKDEV;
    case S_IFIFO:
        return EXT2_FT_FIFO;
    default:
        return EXT2_FT_REG_FILE;
    }
}

static struct node *new_node(struct node *parent, const struct folder_entry *entry)
{
    size_t size = strlen(entry->name) + 1;
    struct node *node = xcalloc(1, sizeof(*node) + size);
    memcpy(node->name, entry->name, size);
    node->entry = (struct folder_entry){ node->name, entry->number, entry->type };
    node->parent = parent ? parent : node;
    if (parent) {
        node->depth = parent->depth + 1;
        map_put(&parent->children, node->name, node);
    }
    return node;
}

static void free_node(struct node *node)
{
    size_t count = node->children.count;
    AUTO_FREE void **children = map_values(&node->children);
    map_free(&node->children);
    for (size_t i = 0; i < count; i++)
        free_node(children[i]);
    free(node);
}

static void on_entry(void *folder, const struct folder_entry *entry)
{
    new_node(folder, entry);
}

static int load(struct tree *tree, struct node *folder, struct error *err)
{
    if (folder->loaded)
        return 0;
    folder->loaded = true;
    return folder_read(tree->ext4, folder->entry.number, on_entry, folder, err);
}

typedef int node_action(struct tree *tree, struct node *node, struct error *err);

/* The action may remove the child that it is given. */
static int for_children(struct tree *tree, struct node *folder, node_action *act, struct error *err)
{
    if (load(tree, folder, err) < 0)
        return -1;
    size_t count = folder->children.count;
    AUTO_FREE void **children = map_values(&folder->children);
    for (size_t i = 0; i < count; i++) {
        if (act(tree, children[i], err) < 0)
            return -1;
    }
    return 0;
}

static int remove_node(struct tree *tree, struct node *node, struct error *err)
{
    if ((is_folder(node) && for_children(tree, node, remove_node, err) < 0) ||
        inode_drop_name(tree->ext4, node->entry.number, err) < 0)
        return -1;
    map_remove(&node->parent->children, node->name);
    node->parent->changed = true;
    free_node(node);
    return 0;
}

static void imply(struct node *folder)
{
    for (; folder->origin == ORIGIN_BELOW; folder = folder->parent)
        folder->origin = ORIGIN_IMPLIED;
}

static struct node *attach(struct tree *tree, struct node *folder, const struct folder_entry *entry,
                           struct error *err)
{
    if (strlen(entry->name) > EXT2_NAME_LEN) {
        error_fill(err, ERROR_INVALID, "a name in it is longer than %d bytes", EXT2_NAME_LEN);
        return NULL;
    }
    if (folder->depth >= TREE_DEPTH_LIMIT || ++tree->added > TREE_NAME_LIMIT) {
        error_fill(err, ERROR_TOO_LARGE, "a layer may have %d files, %d folders deep",
                   TREE_NAME_LIMIT, TREE_DEPTH_LIMIT);
        return NULL;
    }
    struct node *old = map_get(&folder->children, entry->name);
    if (old && remove_node(tree, old, err) < 0)
        return NULL;
    imply(folder);
    folder->changed = true;
    struct node *node = new_node(folder, entry);
    node->origin = ORIGIN_HERE;
    node->loaded = node->changed = node->opaque = is_folder(node);
    return node;
}

static struct node *create(struct tree *tree, struct node *folder, const char *name,
                           const struct attributes *attributes, struct error *err)
{
    struct folder_entry entry = { .name = name, .type = type_of(attributes->mode) };
    if (ext4_take_inode(tree->ext4, S_ISDIR(attributes->mode), &entry.number, err) < 0 ||
        inode_init(tree->ext4, entry.number, attributes, err) < 0)
        return NULL;
    return attach(tree, folder, &entry, err);
}

struct walk {
    struct tree *tree;
    bool making;
    unsigned links;
    struct node *at; /* a loaded folder, or NULL once the path has led nowhere */
};

static int follow(struct walk *walk, const char *path, struct error *err);

static int follow_link(struct walk *walk, const struct node *link, struct error *err)
{
    if (++walk->links > LINK_LIMIT)
        return error_set(err, ERROR_INVALID, "it leads through too many symbolic links");
    char target[EXT4_TARGET_SIZE];
    if (inode_read_target(walk->tree->ext4, link->entry.number, target, err) < 0)
        return -1;
    if (target[0] == '/')
        walk->at = walk->tree->root;
    return follow(walk, target, err);
}

static int step(struct walk *walk, const char *name, struct error *err)
{
    if (text_equal(name, "."))
        return 0;
    struct node *next =
        text_equal(name, "..") ? walk->at->parent : map_get(&walk->at->children, name);
    if (next && next->entry.type == EXT2_FT_SYMLINK)
        return follow_link(walk, next, err);
    if (next && is_folder(next)) {
        walk->at = next;
        return load(walk->tree, next, err);
    }
    if (!walk->making) {
        walk->at = NULL;
        return 0;
    }
    if (next && next->origin == ORIGIN_HERE)
        return error_set(err, ERROR_INVALID, "\"%s\" is not a folder", name);
    walk->at = create(walk->tree, walk->at, name, &implied_folder, err);
    return walk->at ? 0 : -1;
}

static int follow(struct walk *walk, const char *path, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(path);
    char *rest = copy;
    for (const char *name; walk->at && (name = strtok_r(rest, "/", &rest));) {
        if (step(walk, name, err) < 0)
            return -1;
    }
    return 0;
}

int tree_find_folder(struct tree *tree, const char *path, struct node **out, struct error *err)
{
    struct walk walk = { .tree = tree, .at = tree->root };
    int result = follow(&walk, path, err);
    *out = walk.at;
    return result;
}

int tree_make_folder(struct tree *tree, const char *path, struct node **out, struct error *err)
{
    struct walk walk = { .tree = tree, .making = true, .at = tree->root };
    if (follow(&walk, path, err) < 0)
        return -1;
    imply(walk.at);
    *out = walk.at;
    return 0;
}

int tree_put(struct tree *tree, struct node *folder, const char *name,
             const struct attributes *attributes, ext2_ino_t *out, struct error *err)
{
    struct node *node = map_get(&folder->children, name);
    if (node && is_folder(node) && S_ISDIR(attributes->mode)) {
        node->origin = ORIGIN_HERE;
        *out = node->entry.number;
        return inode_restate(tree->ext4, *out, attributes, err);
    }
    node = create(tree, folder, name, attributes, err);
    if (!node)
        return -1;
    *out = node->entry.number;
    return 0;
}

int tree_link(struct tree *tree, struct node *folder, const char *name, const struct node *file,
              struct error *err)
{
    if (is_folder(file))
        return error_set(err, ERROR_INVALID, "it is a hard link to a folder");
    /* The count rises first, because the name that is replaced may be the file's only one. */
    struct folder_entry entry = { name, file->entry.number, file->entry.type };
    if (inode_add_name(tree->ext4, entry.number, err) < 0)
        return -1;
    return attach(tree, folder, &entry, err) ? 0 : -1;
}

/* Leaves the same as if the node had been removed before the layer's first entry. */
static int hide(struct tree *tree, struct node *node, struct error *err)
{
    if (node->origin == ORIGIN_BELOW)
        return remove_node(tree, node, err);
    if (node->origin == ORIGIN_IMPLIED &&
        inode_restate(tree->ext4, node->entry.number, &implied_folder, err) < 0)
        return -1;
    return is_folder(node) ? tree_hide_all(tree, node, err) : 0;
}

int tree_hide(struct tree *tree, struct node *folder, const char *name, struct error *err)
{
    struct node *node = map_get(&folder->children, name);
    return node ? hide(tree, node, err) : 0;
}

int tree_hide_all(struct tree *tree, struct node *folder, struct error *err)
{
    if (folder->opaque)
        return 0;
    folder->opaque = true;
    return for_children(tree, folder, hide, err);
}

int tree_open(struct tree *tree, struct ext4 *ext4, bool first, struct error *err)
{
    struct node *root = new_node(NULL, &(struct folder_entry){ "", EXT2_ROOT_INO, EXT2_FT_DIR });
    root->origin = ORIGIN_HERE;
    root->loaded = root->changed = root->opaque = first;
    *tree = (struct tree){ .ext4 = ext4, .root = root };
    return first ? inode_init(ext4, EXT2_ROOT_INO, &implied_folder, err) : load(tree, root, err);
}

static int write_folder(struct tree *tree, const struct node *folder, struct error *err)
{
    size_t count = folder->children.count;
    AUTO_FREE void **children = map_values(&folder->children);
    AUTO_FREE struct folder_entry *entries = xcalloc(count + 1, sizeof(*entries));
    for (size_t i = 0; i < count; i++)
        entries[i] = ((struct node *)children[i])->entry;
    return folder_write(tree->ext4, folder->entry.number, folder->parent->entry.number, entries,
                        count, err);
}

static int commit(struct tree *tree, struct node *node, struct error *err)
{
    if (node->changed && write_folder(tree, node, err) < 0)
        return -1;
    return node->loaded ? for_children(tree, node, commit, err) : 0;
}

int tree_commit(struct tree *tree, struct error *err)
{
    return commit(tree, tree->root, err);
}

void tree_close(struct tree *tree)
{
    if (tree->root)
        free_node(take_pointer(&tree->root));
}
