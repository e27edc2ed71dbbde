sources += files('webhook_wire.c', 'webhooks.c')
sources += files('principal.c')
subdir('audit')
sources += files('action.c', 'approval_view.c', 'approvals.c', 'policies.c', 'rulebook.c')
