"""`ops pods launch`: stage a training on a network volume, and rent a pod that mounts it.

The pod writes its run to the volume, which S3 shows from outside, so it is given no key of ours.
"""

import argparse
import io
import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from ops.bucket import Bucket, StorageError
from ops.errors import RunError
from ops.heartbeat import Heartbeat
from ops.location import S3Run
from ops.run_folder import STAGED
from ops.runpod import Pod, PodError, RunPod
from ops.text import note, usd
from ops.watch import EXIT_STATUS, Watch

MOUNT, SCRIPT, PRICE = "/workspace", "pod_start.sh", "usd_per_hour"
CHECKOUT = Path(__file__).parents[1]
LOG_LINES = 30
LEAST_CUDA = "13.0"  # of the host's driver: the pod installs PyPI's torch, which is built for it


def launch(args: argparse.Namespace) -> int:
    bucket = Bucket(args.out, args.s3_endpoint, args.s3_profile)
    api = None if args.dry_run else RunPod(note)
    if api and (found := [name for name in bucket.files() if not name.startswith(f"{STAGED}/")]):
        if not args.resume:
            raise RunError(f"{bucket.uri} already holds {found[0]}. Choose another --out, or add --resume.")
        _require_idle(bucket)
    elif api and args.resume:
        raise RunError(f"{bucket.uri} holds no run to resume. Check --out, or leave out --resume.")

    with TemporaryDirectory(prefix="frontmonth-") as scratch:
        staged = Path(scratch, STAGED)
        request = _request(args, bucket, _stage_training(args.training, staged))
        if api is None:
            print(json.dumps(request, indent=2))
            return 0
        _require_no_twin(api, request["name"])
        _stage_program(args.wheel, staged)
        _upload(staged, bucket)
    earlier = bucket.files().get(Heartbeat.FILE)
    pod = api.create(request)
    print(pod.id, flush=True)
    _send_price(pod, bucket)
    note(f"Pod {pod.id} is {pod.status}, at {usd(pod.usd_per_hour)} an hour. To follow it:")
    note(f"  python -m ops pods logs {shlex.quote(pod.id)}")
    note(f"  python -m ops watch {shlex.join([bucket.uri, *bucket.flags])}")
    return _monitor(api, pod.id, bucket, earlier, args.every) if args.monitor else 0


def _require_idle(bucket: Bucket) -> None:
    with TemporaryDirectory(prefix="frontmonth-") as scratch:
        if Watch(S3Run(bucket, Path(scratch))).view()["state"] == "running":
            raise RunError(f"{bucket.uri} is still being trained. Stop its pod first, or let it end.")


def _require_no_twin(api: RunPod, name: str) -> None:
    """A pod that is still installing has written nothing yet, so the bucket cannot tell of it."""
    for pod in api.pods():
        if pod.name == name and not pod.is_down:
            raise RunError(
                f"Pod {pod.id}, also named {name}, is {pod.status}. Stop it if it is this run's, or give "
                "another --name."
            )


def _request(args: argparse.Namespace, bucket: Bucket, training: list[str]) -> dict[str, Any]:
    script = PurePosixPath(MOUNT, bucket.prefix, STAGED, SCRIPT)
    return {
        "name": args.name or f"frontmonth-{script.parents[1].name}",
        "image": args.image,
        "args": shlex.join(["bash", str(script), args.at_end, *training]),
        "disk": args.disk_gb,
        "gpu": {"id": args.gpu, "count": args.gpu_count, "minCudaVersion": LEAST_CUDA},
        "mounts": {"network": [{"volumeId": bucket.name, "path": MOUNT}]},
        "dataCenterIds": [bucket.data_center] if bucket.data_center else [],
    }


def _stage_training(words: list[str], staged: Path) -> list[str]:
    """Stages the settings and the built market. Returns the command and flags that are left for the pod."""
    # `-m` would take a tune_configs.py in the working folder for ours.
    script = f"import runpy, sys; sys.path.insert(0, {str(CHECKOUT)!r}); import tune_configs; del sys.path[0]"
    script += "; runpy.run_module('tune_configs.stage', run_name='__main__')"
    command = [sys.executable, "-c", script, str(staged), *(words or ["hyperopt"])]
    staging = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if staging.returncode or not staged.exists():
        raise RunError("No pod was rented. Mend the training command after `--`.")
    return json.loads(staging.stdout)


def _stage_program(wheel: Path | None, staged: Path) -> None:
    shutil.copy(Path(__file__).with_name(SCRIPT), staged)
    pins = CHECKOUT / "constraints.txt"
    (staged / pins.name).write_text(pins.read_text() if pins.exists() else "")
    if wheel is not None:
        if wheel.suffix != ".whl" or not wheel.is_file():
            raise RunError(f"--wheel {wheel} is no wheel. Build one with `pip wheel --no-deps .`.")
        shutil.copy(wheel, staged)
        return
    if not (CHECKOUT / "pyproject.toml").exists():
        raise RunError("This frontmonth is no checkout, so it cannot build its wheel. Give one with --wheel.")
    note("Building the wheel.")
    source = staged.with_name("source")  # a copy: a build in place would pack files left by earlier ones
    for package in CHECKOUT.glob("*/__init__.py"):
        shutil.copytree(package.parent, source / package.parent.name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    pip = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation"]
    if subprocess.run([*pip, "-w", str(staged), str(source)], stdout=sys.stderr, check=False).returncode:
        raise RunError("pip could not build the wheel. Mend what it says, or give one with --wheel.")


def _upload(staged: Path, bucket: Bucket) -> None:
    files = {path.relative_to(staged.parent).as_posix(): path for path in staged.rglob("*") if path.is_file()}
    note(f"Sending {sum(path.stat().st_size for path in files.values()) / 1e6:,.1f} MB to {bucket.uri}.")
    for name, path in files.items():
        with path.open("rb") as file:
            bucket.upload(name, file)
    for name in bucket.files().keys() - files.keys():
        if name.startswith(f"{STAGED}/") and name.endswith((".whl", "/exit_status", f"/{PRICE}")):
            bucket.delete(name)  # an earlier pod's


def _send_price(pod: Pod, bucket: Bucket) -> None:
    """The price is known only once the pod is rented. The pod reads it minutes later, after its install."""
    try:
        if pod.usd_per_hour:
            bucket.upload(f"{STAGED}/{PRICE}", io.BytesIO(f"{pod.usd_per_hour}\n".encode()))
    except StorageError as error:  # the pod is rented, so this is no failed launch
        note(f"warning: the pod was not told its price, and will ask RunPod for it. {error}")


def _monitor(api: RunPod, pod_id: str, bucket: Bucket, earlier: object, every_seconds: float) -> int:
    """Waits for a heartbeat other than the `earlier` one, and then watches."""
    note("Waiting for the run to start. Ctrl-C leaves the pod running.")
    while True:
        try:
            is_down, files = api.is_down(pod_id), bucket.files()
            if files.get(Heartbeat.FILE) != earlier:
                break
            if is_down or f"{STAGED}/exit_status" in files:
                log = bucket.read(f"{STAGED}/pod.log") if f"{STAGED}/pod.log" in files else b""
                note("\n".join(log.decode(errors="replace").splitlines()[-LOG_LINES:]))
                note(
                    f"error: pod {pod_id} trained nothing. `python -m ops pods status` shows if it is billed."
                )
                return EXIT_STATUS["failed"]
        except (StorageError, PodError) as error:
            note(f"{error} Reconnecting.")
        time.sleep(every_seconds)
    with TemporaryDirectory(prefix="frontmonth-") as scratch:
        return Watch(S3Run(bucket, Path(scratch)), every_seconds=every_seconds).follow()
