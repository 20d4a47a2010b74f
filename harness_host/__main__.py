from harness_host.cli.main import main

main(prog_name="harness")
