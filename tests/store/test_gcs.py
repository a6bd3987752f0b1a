"""Run folders through gcsfs."""

# ruff: noqa: F811
import pytest

from agr_jax import AgrError
from agr_jax.core.addresses import store_of
from agr_jax.store import mirror
from tests.store.gcs import bucket  # noqa: F401
from tests.store.test_object_stores import checkpoints, copied, job, machine, save  # noqa: F401


@pytest.fixture
def address(bucket, monkeypatch):
    monkeypatch.setattr(mirror, "_PAUSE", 0)
    monkeypatch.setattr("gcsfs.retry.is_retriable", lambda _: False)  # its own tries take half a minute
    return "gs://runs/a"


@pytest.mark.parametrize("status", [401, 403, 501])
def test_a_refusal_is_not_tried_again(job, address, bucket, status, caplog):
    with job("first") as folder:
        save(folder, 1)
        bucket.statuses["POST"] = status
        with pytest.raises(AgrError, match=r"says no.*refuses.*application-default login"):
            save(folder, 2)
    assert "Trying again" not in caplog.text
    bucket.statuses.clear()
    with job("first"):
        assert checkpoints(copied(address)) == {"2a": "2", "2b": "2"}


def test_a_busy_store_is_tried_again(job, address, bucket, monkeypatch):
    monkeypatch.setattr(mirror.log, "warning", lambda *_: bucket.statuses.clear())
    with job("first") as folder:
        bucket.statuses["POST"] = 429
        save(folder, 1)
    assert checkpoints(copied(address)) == {"1a": "1", "1b": "1"}


def test_a_bucket_that_may_not_be_read_says_how_to_log_in(address, bucket):
    bucket.statuses["GET"] = 403
    with pytest.raises(AgrError, match="gcloud auth application-default login"):
        copied(address)


@pytest.mark.parametrize("saves", [0, 1])
@pytest.mark.parametrize("written", [b"", b'{"job": "'])
def test_a_turn_that_a_dead_job_left_unfinished_is_passed_over(job, address, bucket, saves, written):
    """In a zonal bucket, an object is there from the moment at which its upload starts."""
    with job("first") as folder:
        for _ in range(saves):
            save(folder, 1)
    bucket.objects[f"a/.turns/{2 * saves + 1:09d}"] = written
    assert len(checkpoints(copied(address))) == 2 * saves
    with job("second") as folder:
        save(folder, 2)
    assert checkpoints(copied(address)) == {"2a": "2", "2b": "2"}
    assert store_of(address).finalize_on_close  # or readers of such a bucket may see no content


def test_a_turn_that_a_live_job_is_still_writing_stops_the_other(job, bucket, monkeypatch):
    name = "a/.turns/000000001"
    bucket.objects[name] = b""
    monkeypatch.setattr(mirror.time, "sleep", lambda _: bucket.objects.update({name: b'{"job": "other"}'}))
    with job("second") as folder, pytest.raises(AgrError, match="Another job has saved"):
        save(folder, 1)


def test_an_old_gcsfs_is_named(address, monkeypatch):
    monkeypatch.setattr("gcsfs.__version__", "2024.10.0")
    with pytest.raises(AgrError, match=r"gcsfs 2025\.3 or later, and 2024\.10\.0 is installed"):
        copied(address)
