"""How long a command takes from a warm disk, beside importing TensorFlow.

python benchmarks/startup.py RUN PHOTO [--runs 5] [--precisions float32 int8]
"""

import argparse
import statistics
import subprocess
import sys
import time

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("photo")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--precisions", nargs="+", default=["float32"])
    options = parser.parse_args()
    caption = ["-m", "mtsm", "caption", "--model", options.run, options.photo, "--precision"]
    commands = {
        "import tensorflow": ["-c", "import tensorflow"],
        **{f"mtsm caption in {name}": [*caption, name] for name in options.precisions},
        "mtsm --help": ["-m", "mtsm", "--help"],
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(1 + options.runs):
        for name, arguments in commands.items():
            started = time.perf_counter()
            done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
            seconds[name].append(time.perf_counter() - started)
            if done.returncode:
                sys.exit(done.stderr)
    for name, (_cold, *warm) in seconds.items():
        print(f"{name}: {statistics.median(warm):.2f} s ({min(warm):.2f} to {max(warm):.2f})")
