"""Every figure of docs/reference/performance.md, one benchmark after another.

python benchmarks/report.py llama/ photos/ flickr8k/ [--peer-python PYTHON]

Run it on a quiet machine. `llama_cpp.py` says what llama/ holds, and the peers need the extra
`reference`.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

BENCHMARKS = (
    "llama_cpp.py {llama} {photos}",
    "models.py {photos} general pretrained paper --images 16 --runs 2",
    "speed.py --peer-python {peer_python} --precisions float32 mixed_bfloat16 --runs 5",
    "speed.py --peer-python {peer_python} --precisions float32 --photos {photos} --runs 3 "
    "--rows regions",
    "speed.py --peer-python {peer_python} --precisions int8 --photos {photos} --runs 3 "
    "--rows captions --model pretrained",
    "reward.py {dataset}",
    "commands.py {dataset}",
    "server.py {photos} --precision int8 --overload 0",
    "reading.py",
    "containers.py",
    "merging.py",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "llama", "photos", "dataset":
        parser.add_argument(name, type=Path)
    parser.add_argument("--peer-python", default=sys.executable, help="One that has PyTorch.")
    options = vars(parser.parse_args())
    for line in BENCHMARKS:
        script, *arguments = (word.format(**options) for word in shlex.split(line))
        print(f"\n## {script}\n", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)
