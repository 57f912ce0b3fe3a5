from skippr_assets.cli.commands import as_process

as_process()
