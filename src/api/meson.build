sources += files('api.c', 'create.c', 'destination.c', 'fields.c', 'idempotency.c', 'lifecycle.c',
  'lists.c', 'reply.c', 'router.c', 'routes.c', 'snapshots.c', 'views.c')
