from skippr_assets.cli.commands import main

main(prog_name="skippr-assets")
