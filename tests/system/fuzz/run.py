"""Seeds each fuzzer from real files, and runs it. Corpora and findings stay in build/fuzz."""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
BUILD = ROOT / "build" / "fuzz"
LONGEST_INPUT = 32_000


def save_weights(folder, suffix, stock_save):
    import lowtide
    import torch

    state = {"a.b": torch.ones(2, 3), "c": torch.arange(3), "empty": torch.ones(0).bfloat16()}
    lowtide.save(state, folder / f"ours{suffix}")
    stock_save(state, folder / f"stock{suffix}")


def seed_safetensors(folder):
    from safetensors.torch import save_file

    save_weights(folder, ".safetensors", save_file)


def seed_zip(folder):
    import torch

    save_weights(folder, ".pt", torch.save)
    for path in (ROOT / "tests" / "support" / "data").glob("checkpoint-*/*.pt"):
        shutil.copy(path, folder / path.parent.name)


def seed_shard_index(folder):
    shards = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    index = json.dumps({"metadata": {"total_size": 8}, "weight_map": shards})
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (folder / encoding).write_text(index, encoding)


def recordings():
    paths = sorted((ROOT / "tests" / "support" / "data").rglob("recording.jsonl"))
    return [path.read_text().splitlines(keepends=True) for path in paths]


def seed_recording(folder):
    for number, lines in enumerate(recordings()):
        for stride in (3, 10, 40):
            kept = [
                line
                for at, line in enumerate(lines)
                if at % stride == 0
                or json.loads(line)["type"] not in ("sample", "process", "probe", "census")
            ]
            (folder / f"{number}-{stride}").write_text("".join(kept))


def seed_probe_message(folder):
    for number, lines in enumerate(recordings()):
        messages = [line for line in lines if json.loads(line)["type"] == "probe"]
        (folder / str(number)).write_text("".join(messages[:2] + messages[-4:]))


def seed_kernel_text(folder):
    own = ("stat", "statm", "status", "smaps", "io", "limits", "cgroup", "mountinfo")
    for name in ("meminfo", "loadavg", *(f"self/{name}" for name in own)):
        (folder / Path(name).name).write_text(Path("/proc", name).read_text()[:3000])
    records = [json.loads(line) for lines in recordings() for line in lines]
    logged = [line for record in records for line in record.get("log", [])]
    (folder / "log").write_text("".join(f"3,1,1000,-;{line}\n" for line in logged))
    (folder / "others").write_text(
        "some avg10=1.50 avg60=0 avg300=0 total=1\nfull avg10=0.25 avg60=0 avg300=0 total=1\n"
        "oom_kill 1\nRANK=1\0LOCAL_RANK=1\0\n0::/\n"
        "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
        "1.5 host systemd-oomd[1]: Killed /a.slice due to memory used (9) / total (10)\n"
        '1.5 host earlyoom[5]: sending SIGTERM to process 7 uid 0 "python": VmRSS 9 MiB\n'
    )


FUZZERS = {
    "safetensors": ("archive", seed_safetensors),
    "zip": ("archive", seed_zip),
    "shard_index": ("shard_index", seed_shard_index),
    "recording": ("recording", seed_recording),
    "probe_message": ("probe_message", seed_probe_message),
    "kernel_text": ("kernel_text", seed_kernel_text),
}


def survives(name, seconds):
    target, seed = FUZZERS[name]
    corpus = BUILD / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    seed(corpus)
    flags = [f"-max_total_time={seconds}", f"-max_len={LONGEST_INPUT}", "-timeout=20"]
    program = BUILD / "tests" / "system" / "fuzz" / f"fuzz_{target}"
    command = [program, *flags, f"-artifact_prefix={BUILD}/{name}-", corpus]
    return subprocess.run(command).returncode == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(FUZZERS)}; by default all")
    parser.add_argument("--seconds", type=int, default=600, help="for each")
    given = parser.parse_args()
    failed = [name for name in given.names or FUZZERS if not survives(name, given.seconds)]
    sys.exit(f"findings in: {', '.join(failed)}" if failed else 0)
