"""`python -m mtsm`."""

from mtsm.cli.main import main

main(prog_name="mtsm")
