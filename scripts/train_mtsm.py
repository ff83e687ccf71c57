"""Train a captioner: `python scripts/train_mtsm.py ARGS` is `mtsm train ARGS`."""

from mtsm.cli.train import command

if __name__ == "__main__":
    command()
