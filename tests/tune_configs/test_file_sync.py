from ops.checkpoints import Checkpoints, read_checkpoint, write_checkpoint
from tune_configs.cluster.file_sync import FileTracker


def add_checkpoint(folder, epoch):
    Checkpoints(folder).add(
        epoch, lambda path: write_checkpoint(path, lambda file: file.write_bytes(b"replay"), {"epoch": epoch})
    )


def test_each_change_is_carried_once_and_leaves_both_folders_alike(tmp_path):
    node, driver = tmp_path / "node", tmp_path / "driver"
    tracker = FileTracker(node)
    add_checkpoint(node, 1)
    for name in ("best", "final_epoch1"):
        (node / f"dqn_{name}.safetensors").write_text(name)
    tracker.changes().apply(driver)
    assert tracker.changes() == ({}, 1, {})

    add_checkpoint(node, 2)
    (node / "dqn_final_epoch1.safetensors").rename(node / "dqn_final_epoch2.safetensors")
    files = tracker.changes()
    files.apply(driver)
    assert "dqn_best.safetensors" not in files.weights
    assert {file.name for file in driver.glob("dqn_*")} == {file.name for file in node.glob("dqn_*")}
    assert [read_checkpoint(path)["epoch"] for path in Checkpoints(driver).all()] == [1, 2]


def test_a_checkpoint_ahead_of_the_record_is_dropped(tmp_path):
    for epoch in (1, 2, 3):
        add_checkpoint(tmp_path, epoch)
    assert Checkpoints(tmp_path).rewind(2).name == "epoch_0000002"
    assert Checkpoints(tmp_path).rewind(1) is None  # only the latest two were kept
