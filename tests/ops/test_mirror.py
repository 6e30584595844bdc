import io
import itertools
import os
import pickle
import shutil

import pytest

from ops.bucket import PART_BYTES, Bucket, StorageError
from ops.checkpoints import Checkpoints
from ops.errors import RunError
from ops.mirror import Mirror
from tests.ops.runs import add_trial, beat, contents, end, start_run, train
from tests.ops.s3_server import KEY, READER, SECRET, needs_real_keys, until


def ignore(line):
    pass


def mirror_on(s3, disk):
    return Mirror(Bucket(s3.uri), disk)


@pytest.fixture
def mirror(s3, tmp_path):
    mirror = mirror_on(s3, tmp_path / "first")
    mirror.begin()
    start_run(mirror.folder.path)
    return mirror


def test_the_bucket_follows_the_folder_with_no_call_that_runpod_lacks(s3, mirror):
    record = add_trial(mirror.folder, "000")
    mirror.folder.write_summary({})
    for change in (
        lambda: None,
        lambda: train(record, 3),
        mirror.folder.summary_file.unlink,
        lambda: end(record),
    ):
        change()
        mirror.copy()
        assert s3.contents() == contents(mirror.folder.path)
    requests = "\n".join(s3.relay.requests).lower()
    assert "delete /" in requests
    assert not any(
        lacking in requests for lacking in ("?delete", "x-amz-checksum-crc", "?location", "x-amz-acl")
    )


def test_a_pass_with_nothing_new_sends_nothing(s3, mirror):
    add_trial(mirror.folder, "000")
    mirror.copy()
    s3.relay.requests.clear()
    mirror.copy()
    assert s3.relay.requests == []


def test_a_large_file_goes_up_in_parts_that_runpod_takes(s3, monkeypatch):
    monkeypatch.setattr("ops.bucket.PART_BYTES", 5 << 20)  # the least that S3 allows
    content = os.urandom(5 << 20) + b"end"
    Bucket(s3.uri).upload("large", io.BytesIO(content))
    assert sum("partNumber=" in request for request in s3.relay.requests) == 2
    assert PART_BYTES < 500e6
    assert s3.read("large") == content


def test_an_empty_disk_gets_the_whole_run_and_sends_none_of_it_back(s3, mirror, tmp_path):
    add_trial(mirror.folder, "000")
    mirror.copy()
    s3.write("trials/", b"")  # RunPod lists folders
    second = mirror_on(s3, tmp_path / "second")
    second.restore(ignore)
    assert contents(second.folder.path) == contents(mirror.folder.path)
    s3.relay.requests.clear()
    second.copy()
    assert s3.relay.requests == []


@pytest.mark.parametrize("change", ["trains on", "ends", "goes back to a checkpoint"])
def test_a_pass_cut_off_at_any_call_leaves_a_run_that_resumes(s3, mirror, tmp_path, change):
    record = add_trial(mirror.folder, "000")
    record.add_epoch({"train/loss": 1.0})
    record.save()
    mirror.copy()
    if change == "goes back to a checkpoint":
        record.rewind(2)
    else:
        train(record, 2, score=2.0)
    if change == "ends":
        end(record)
    cuts, bucket = itertools.count(), Bucket(s3.uri)

    def then_resume(call):
        def cut_here(*args):
            call(*args)
            other = Mirror(bucket, tmp_path / f"cut{next(cuts)}")
            other.restore(ignore)
            [found] = other.folder.records()
            checkpoints = Checkpoints(found.folder)
            checkpoints.check_latest()
            assert len(found.history()) == found.epoch
            if found.ended:
                assert (
                    contents(found.folder)["dqn_best.safetensors"]
                    == contents(record.folder)["dqn_best.safetensors"]
                )
            else:
                assert 2 <= checkpoints.latest_epoch() <= found.epoch

        return cut_here

    mirror.bucket.upload, mirror.bucket.delete = map(
        then_resume, (mirror.bucket.upload, mirror.bucket.delete)
    )
    mirror.copy()
    assert next(cuts) >= 2


def test_bars_that_were_cut_off_are_not_restored(s3, mirror, tmp_path):
    for name in ("0/close.npy", "0/market.json", "universe.json", "with.npy"):
        (path := mirror.folder.market_folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    upload, restored = mirror.bucket.upload, []

    def then_resume(name, file):
        upload(name, file)
        if name.startswith("market/"):
            upload("run.json", io.BytesIO(mirror.folder.plan_file.read_bytes()))
            other = mirror_on(s3, tmp_path / f"cut{len(restored)}")
            other.restore(ignore)
            restored.append(len([*other.folder.path.glob("market/**/*.*")]))

    mirror.bucket.upload = then_resume
    mirror.copy()
    assert restored == [0, 0, 0, 4]


def test_checkpoints_arrive_though_training_replaces_them_faster_than_they_are_sent(s3, mirror, tmp_path):
    record = add_trial(mirror.folder, "000")
    upload = mirror.bucket.upload
    mirror.bucket.upload = lambda *args: (train(record, 3), upload(*args))
    mirror.copy()
    other = mirror_on(s3, tmp_path / "second")
    other.restore(ignore)
    checkpoints = Checkpoints(other.folder.trial_folder("000"))
    checkpoints.check_latest()
    assert checkpoints.latest_epoch() == 2


def test_an_outage_is_told_once_and_loses_nothing(s3, mirror):
    record, outages, said = add_trial(mirror.folder, "000"), [], []
    with mirror.running(0.01, outages.append, said.append):
        until(lambda: "trials/000/trial.json" in s3.names())
        s3.relay.is_up = False
        train(record, 3)
        until(lambda: s3.relay.turned_away >= 4)  # two passes
        s3.relay.is_up = True
        until(lambda: said)
    [outage] = outages
    assert "Nothing is lost" in outage
    assert str(mirror.folder.path) in outage
    assert mirror.finish(0, ignore)
    assert s3.contents() == contents(mirror.folder.path)


def test_the_last_copy_waits_for_the_bucket_and_owns_up_if_it_stays_away(s3, mirror):
    s3.relay.is_up = False
    assert not mirror.finish(0, ignore)
    assert mirror.finish(60, lambda outage: setattr(s3.relay, "is_up", True))
    assert s3.contents() == contents(mirror.folder.path)


def test_a_resume_keeps_what_an_outage_left_only_on_this_disk(s3, mirror, tmp_path):
    record = add_trial(mirror.folder, "000")
    beat(mirror.folder, ended=True)
    mirror.copy()
    train(record, 3)
    beat(mirror.folder, ended=True)
    again = mirror_on(s3, tmp_path / "first")
    again.restore(ignore)
    again.copy()
    assert again.folder.trials()[0].epoch == 5
    assert s3.contents() == contents(again.folder.path)


def test_a_resume_sets_an_older_copy_aside(s3, mirror, tmp_path):
    record = add_trial(mirror.folder, "000")
    beat(mirror.folder, ended=True)
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    older = contents(mirror.folder.path)
    train(record, 3)
    beat(mirror.folder, ended=True)
    mirror.copy()
    second = mirror_on(s3, tmp_path / "second")
    second.restore(ignore)
    assert second.folder.trials()[0].epoch == 5
    [aside] = second.folder.path.parent.glob("*.older-*")
    assert contents(aside) == older


def test_a_newer_working_copy_of_another_run_does_not_replace_the_buckets(s3, mirror, tmp_path):
    mirror.folder.write_plan({"started": "2026-01-05T09:00:00Z"})
    beat(mirror.folder, ended=True)
    mirror.copy()
    other = mirror_on(s3, tmp_path / "second")
    other.folder.write_plan({"started": "2026-01-06T09:00:00Z"})
    beat(other.folder, ended=True)
    with pytest.raises(RunError, match="working copy of another run"):
        other.restore(ignore)


@pytest.mark.parametrize("ended", [False, True])
def test_a_slow_pass_shows_that_the_run_lives_but_tells_of_its_end_last(mirror, monkeypatch, ended):
    monkeypatch.setattr("ops.mirror.HEARTBEAT_SECONDS", 0)
    add_trial(mirror.folder, "000")
    sent = []
    mirror.bucket.upload = lambda name, file: (sent.append(name), beat(mirror.folder, ended=ended))
    mirror.copy()
    beats = [place for place, name in enumerate(sent) if name == "status.json"]
    assert beats == [len(sent) - 1] if ended else beats[:3] == [1, 3, 5]


def test_a_run_that_is_alive_elsewhere_is_not_resumed(s3, mirror, tmp_path):
    beat(mirror.folder, host="another-pod")
    mirror.copy()
    with pytest.raises(RunError, match="being trained on another-pod"):
        mirror_on(s3, tmp_path / "second").restore(ignore)


def test_a_new_run_needs_an_empty_prefix_and_a_resume_needs_a_run(s3, tmp_path):
    mirror = mirror_on(s3, tmp_path)
    s3.write("thesis.txt", b"mine")
    with pytest.raises(RunError, match=r"already holds thesis\.txt"):
        mirror.begin()
    with pytest.raises(RunError, match="holds no run"):
        mirror.restore(ignore)
    s3.write("run.json", b"{}")
    with pytest.raises(RunError, match="add --resume"):
        mirror.begin()
    assert s3.read("thesis.txt") == b"mine"


@needs_real_keys
@pytest.mark.parametrize(
    ("variable", "value", "call"),
    [("AWS_SECRET_ACCESS_KEY", "wrong", "ListObjectsV2"), ("AWS_ACCESS_KEY_ID", READER, "PutObject")],
)
def test_wrong_and_read_only_keys_are_found_before_training(s3, tmp_path, monkeypatch, variable, value, call):
    monkeypatch.setenv(variable, value)
    with pytest.raises(StorageError, match=f"to {call}. Check the keys") as refusal:
        mirror_on(s3, tmp_path).begin()
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN"])
def test_a_key_with_a_line_break_is_not_quoted(s3, monkeypatch, variable):
    monkeypatch.setenv(variable, "hush\n")
    with pytest.raises(StorageError, match="holds a line break") as refusal:
        Bucket(s3.uri).files()
    assert "hush" not in str(refusal.value)


def test_a_profile_gives_the_keys_and_none_travel_in_a_pickle(s3, tmp_path, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with pytest.raises(StorageError, match="no credentials"):
        Bucket(s3.uri).files()
    with pytest.raises(StorageError, match="--s3-profile"):
        Bucket(s3.uri, profile="pod")
    (tmp_path / "credentials").write_text(
        f"[pod]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL", "unset")
    pickled = pickle.dumps(Bucket(s3.uri, s3.relay.endpoint, "pod"))
    assert SECRET.encode() not in pickled
    pickle.loads(pickled).upload("a b+ü.txt", io.BytesIO(b"sent"))
    assert s3.contents() == {"a b+ü.txt": b"sent"}


def test_a_missing_bucket_is_named(s3, tmp_path):
    with pytest.raises(StorageError, match="bucket's name"):
        Mirror(Bucket("s3://no-such-bucket/run"), tmp_path).begin()


@pytest.mark.parametrize(
    "uri", ["s3://", "s3://runs", "s3://runs//", "s3://runs/../up", "s3://a b/run", "runs/a"]
)
def test_an_address_needs_a_bucket_and_a_prefix(uri):
    with pytest.raises(RunError, match="s3://bucket/runs/first"):
        Bucket(uri)
