"""How trials are laid on cores and GPUs, and the batch size that follows. The GPUs here are pretended."""

import pytest
import torch

from algos.devices import find_gpus
from algos.memory_plan import Device
from ops.errors import RunError
from tests.training import market
from tune_configs.cluster import nodes as cluster
from tune_configs.cluster.machines import Machines, find_machines, start_ray_here
from tune_configs.console.stopping import Stop
from tune_configs.run.folds import split
from tune_configs.run.jobs import fitted, with_room
from tune_configs.run.retraining import _device
from tune_configs.settings.dotted import build

CARD = Device("cuda", 80 * 10**9)


@pytest.fixture
def laid_on(monkeypatch):
    def machines(nodes, **values):
        monkeypatch.setattr(cluster, "join", lambda address: None)
        monkeypatch.setattr(cluster, "alive", lambda: dict(enumerate(nodes)))
        monkeypatch.setattr(cluster, "smallest_device", lambda bundle: CARD)
        flat = {name.replace("__", "."): value for name, value in values.items()}
        return find_machines(build({"search.trials": 1000} | flat), "auto")

    return machines


@pytest.mark.parametrize("sharing", [1, 3, 4, 7])
def test_trials_take_a_whole_gpu_or_a_share_of_one(laid_on, sharing):
    machines = laid_on([{"CPU": 4}, {"CPU": 64, "GPU": 8}], resources__trials_per_gpu=sharing)
    assert sharing * machines.bundle["GPU"] <= 1 < (sharing + 1) * machines.bundle["GPU"]
    assert (machines.slots, machines.sharing(1000)) == (8 * sharing, sharing)


def test_only_a_lone_gpu_trains_the_holdouts_windows_in_one_batch(laid_on):
    assert not laid_on([{"CPU": 8, "GPU": 1}]).trains_apart
    assert laid_on([{"CPU": 8, "GPU": 1}] * 2, search__trials=1).trains_apart
    assert not laid_on([{"CPU": 8, "GPU": 1}], resources__trials_per_gpu=4).trains_apart
    assert laid_on([{"CPU": 1}]).trains_apart


def test_cores_can_be_the_limit_and_remote_processes_take_room(laid_on):
    assert laid_on([{"CPU": 3, "GPU": 1}], resources__trials_per_gpu=8).slots == 3
    assert laid_on([{"CPU": 8}] * 2, remote__env_runners=2, remote__learners=2).slots == 3


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"resources__device": "cuda"}, "no machine has a GPU"),
        ({"resources__cpus_per_trial": 6}, "more than 4 cores"),
        ({"remote__learners": 8}, "9 processes, and there is room for 8"),
    ],
)
def test_a_request_that_no_node_can_meet_is_an_error(laid_on, values, message):
    with pytest.raises(RunError, match=message):
        laid_on([{"CPU": 4}] * 2, **values)


def pretend_a_card(monkeypatch, capability=(9, 0), init=lambda: None):
    calls = {"device_count": 1, "get_arch_list": ["sm_75", "sm_90a", "sm_120", "compute_120"]}
    for name, answer in (
        calls | {"get_device_capability": capability, "get_device_name": "GTX 1080"}
    ).items():
        monkeypatch.setattr(torch.cuda, name, lambda *index, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "init", init)


@pytest.fixture
def old_driver(monkeypatch):
    """NVML counts the GPU, and CUDA does not start. Gives what is said of it."""
    cause = "The NVIDIA driver on your system is too old (found version 12020)"

    def init():
        raise RuntimeError(f"{cause}. Please update your GPU driver by downloading and installing a new one.")

    pretend_a_card(monkeypatch, init=init)
    return f"{cause}. Update the NVIDIA driver, or install a torch that is built for it."


@pytest.mark.parametrize(("capability", "usable"), [((6, 1), 0), ((7, 5), 1), ((12, 1), 1)])
def test_a_card_that_is_older_than_torchs_kernels_is_not_used(monkeypatch, capability, usable):
    pretend_a_card(monkeypatch, capability)
    fault = "The GTX 1080 is too old for this torch. Install one that is built for it"
    assert find_gpus() == (usable, None if usable else fault)


def test_with_an_old_driver_auto_says_so_and_uses_the_cpu_and_cuda_is_an_error(old_driver, monkeypatch):
    warning = f"training on the CPU, since torch cannot use the GPU. {old_driver}"
    machines = find_machines(build({}), None)
    assert (machines.device.kind, machines.bundle, machines.warning) == ("cpu", {"CPU": 1}, warning)
    assert find_machines(build({"resources.device": "cpu"}), None).warning is None
    with pytest.raises(RunError, match=r'"cuda", but .* too old .* Or set "auto"'):
        find_machines(build({"resources.device": "cuda"}), None)

    said = []
    assert (_device("auto", said.append), said) == ("cpu", [f"warning: {warning}"])
    with pytest.raises(RunError, match=r"too old .* Or add --device cpu"):
        _device("cuda", said.append)

    monkeypatch.setattr(
        "tune_configs.cluster.machines.start_embedded_ray", lambda **given: said.append(given)
    )
    start_ray_here()
    assert said[-1]["num_gpus"] == 0


def test_a_cluster_uses_its_cpus_only_if_torch_can_use_none_of_its_gpus(old_driver, monkeypatch):
    good = []

    def ask_nodes(bundle, ask, use_gpu, **options):
        return [*good, ("the node 10.0.0.2", ask(use_gpu))]

    monkeypatch.setattr(cluster, "join", lambda address: None)
    monkeypatch.setattr(cluster, "alive", lambda: {"a": {"CPU": 4, "GPU": 1}})
    monkeypatch.setattr(cluster, "_ask_nodes", ask_nodes)
    machines = find_machines(build({}), "auto")
    assert (machines.device.kind, machines.bundle) == ("cpu", {"CPU": 1})
    assert machines.warning.endswith(f"On the node 10.0.0.2: {old_driver}")
    with pytest.raises(RunError, match=r'"cuda", but .* 10\.0\.0\.2: .* too old'):
        find_machines(build({"resources.device": "cuda"}), "auto")
    good.append(("the node 10.0.0.1", CARD))
    with pytest.raises(RunError, match=r"10\.0\.0\.2: .* too old .* take that node out"):
        find_machines(build({}), "auto")


def test_a_run_stops_when_the_nodes_that_are_left_have_no_room(monkeypatch):
    stop = Stop()
    watch = cluster.RoomWatch({"CPU": 1, "GPU": 1}, 1, stop)
    monkeypatch.setattr(cluster, "NO_ROOM_SECONDS", 0)
    for nodes, stops in (({"head": {"CPU": 4, "GPU": 1}}, False), ({"head": {"CPU": 4}}, True)):
        monkeypatch.setattr(cluster, "alive", nodes.copy)
        watch.on_step_begin()
        assert stop.at_once is stops


def batch_size(device, sharing=1, **flat):
    settings = build({"search.trials": sharing} | flat)
    windows = split(market(160), settings.folds, settings.holdout)
    machines = Machines(
        device, {"CPU": 1} | ({"GPU": 1} if device.kind == "cuda" else {}), 1, sharing, sharing
    )
    return fitted(settings, windows, market(160), machines).learner.batch_size


def test_the_batch_size_is_the_same_on_a_gpu_as_on_a_cpu_unless_it_is_set():
    assert batch_size(CARD) == batch_size(Device("cpu", 16 * 10**9)) == 2048
    assert batch_size(CARD, **{"learner.batch_size": 100}) == 100


def test_the_memory_plan_counts_the_trials_that_share_a_gpu_the_holdouts_seeds_and_the_spaces_corners():
    small = Device("cuda", 4 * 10**9)
    assert batch_size(small)
    widest = {"search.space.network.hidden": {"choices": [[64], [4096] * 4]}}
    for more in ({"sharing": 5}, {"holdout.seeds": 64}, widest):
        with pytest.raises(RunError, match=r"A trial needs .* Lower "):
            batch_size(small, **more)


def test_fewer_windows_train_at_a_time_where_the_memory_holds_no_more():
    settings = build({"search.trials": 1})
    windows = split(market(160), settings.folds, settings.holdout)

    def slots(megabytes):
        machines = Machines(Device("cpu", megabytes * 10**6), {"CPU": 1}, 1, 8, 8)
        return with_room(settings, windows, market(160), machines).slots

    found = [slots(round(100 * 1.2**step)) for step in range(30)]
    assert found == sorted(found) and {*found} == {1, 2, 3, 8}  # with the trial, four run at most
