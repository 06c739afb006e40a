"""Small requests are not kept waiting, every wait shows, and unwanted work stops."""

import asyncio
import contextlib
import socket
import struct
import threading

import numpy as np
import pytest
import safetensors.numpy

from tests.http.servers import PATIENCE, Upload, copy_of, serving, wait_until
from tilecast._executable import Executable
from tilecast._executor import admission, work
from tilecast._http.turns import Turns
from tilecast_kernels import stopping

MB = 1 << 20
RESET_ON_CLOSE = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)


@pytest.fixture
def release(monkeypatch):
    """Conversions of a megabyte or more are held until this is set."""
    event, run = threading.Event(), Executable.run

    def held(self, buffers, *arguments, **options):
        while buffers["src"].size >= MB and not event.wait(0.005):
            stopping.checkpoint()
        return run(self, buffers, *arguments, **options)

    monkeypatch.setattr(Executable, "run", held)
    yield event
    event.set()


def copy(server, nbytes):
    return server.transform(bytes(nbytes), src_dtype="uint8", src_shape=nbytes)


def start_copy(server, nbytes):
    upload = Upload(server.port, copy_of(nbytes), nbytes)
    upload.send(bytes(nbytes))
    return upload


def test_a_small_request_passes_large_ones_whose_wait_shows(release):
    with serving() as server, contextlib.ExitStack() as stack:
        count = server.service.workers.threads_per_lane + 1
        uploads = [stack.enter_context(start_copy(server, 2 * MB)) for _ in range(count)]
        wait_until(lambda: server.metric("waiting_for_worker_requests") == 1)
        assert copy(server, 216).status_code == copy(server, 150_000).status_code == 200
        assert server.metric("waiting_requests") == 1
        release.set()
        timings = [upload.reply().getheader("Server-Timing") for upload in uploads]
        assert any("queue-worker;dur=" in timing for timing in timings)


def test_large_requests_leave_room_for_small_ones(release):
    with serving(memory_budget=16 * MB) as server, start_copy(server, 4 * MB):
        wait_until(lambda: server.service.budget.reserved == 8 * MB)
        with Upload(server.port, copy_of(4 * MB), 4 * MB) as second:
            second.send(bytes(100_000))
            wait_until(lambda: server.metric("waiting_requests") == 1)
            assert copy(server, 100_000).status_code == 200
        release.set()


@pytest.mark.parametrize("resets", [True, False])
def test_work_stops_when_its_client_leaves_whether_running_or_queued(release, resets):
    with serving() as server:
        count = server.service.workers.threads_per_lane + 1
        with contextlib.ExitStack() as stack:
            for _ in range(count):
                upload = stack.enter_context(start_copy(server, 2 * MB))
                if resets:
                    upload.socket.setsockopt(*RESET_ON_CLOSE)
            wait_until(lambda: server.metric("waiting_for_worker_requests") == 1)
        server.wait_until_idle()
        labels = {"route": "/v1/transform", "status": "499", "code": "disconnected"}
        assert server.metric("requests_total", **labels) == count


def test_work_stops_at_the_shutdown_deadline(monkeypatch):
    ran, pause = [], threading.Event()

    def slow(*arguments):
        ran.append(1)
        pause.wait(0.05)

    monkeypatch.setattr(work.Copy, "run", slow)
    body = safetensors.numpy.save({f"t{n}": np.zeros(1, np.uint8) for n in range(PATIENCE * 20)})
    with contextlib.ExitStack() as stack, serving(shutdown_timeout=0) as server:
        query = "include=t0&dst_dtype=int16"
        upload = stack.enter_context(Upload(server.port, query, len(body), path="/v1/pack"))
        upload.send(body)
        wait_until(lambda: ran)
    assert len(ran) < PATIENCE * 10


def test_a_slow_reader_is_dropped_only_when_others_need_its_memory(monkeypatch):
    monkeypatch.setattr(admission, "_LAG_SECONDS", 0.05)
    with serving(memory_budget=64 * MB) as server, start_copy(server, 30 * MB) as reader:
        reader.socket.recv(1000)
        assert copy(server, 10 * MB).status_code == 200
        assert server.metric("dropped_readers_total") == 0
        assert copy(server, 30 * MB).status_code == 200
        assert server.metric("dropped_readers_total") == 1
        assert len(reader.read_to_end()) < 29 * MB


def test_many_small_tensors_reserve_in_proportion():
    body = safetensors.numpy.save({f"layer.{n}.w": np.zeros(200, np.float32) for n in range(3000)})
    with serving(memory_budget=10 * len(body)) as server:
        packed = server.http.post("/v1/pack?dst_dtype=float16", content=body)
        assert server.http.post("/v1/unpack", content=packed.content).status_code == 200


def test_the_room_that_parsed_a_packed_files_records_goes_to_its_data():
    tensors = {f"layer.{n}.w": np.zeros((2, 500), np.float32) for n in range(1000)}
    with serving(memory_budget=13 * MB) as server:
        body = safetensors.numpy.save(tensors)
        packed = server.http.post("/v1/pack?src_format=ab&dst_format=ba", content=body)
        assert server.http.post("/v1/unpack", content=packed.content).status_code == 200


@pytest.mark.parametrize("requests", [0, 3])
def test_a_round_starts_one_slice_and_one_more_for_each_request(requests):
    async def slices_in_each_round():
        turns, counts = Turns(), [0]

        async def transfer():
            for _ in range(5):
                await turns.wait()
                counts[-1] += 1

        transfers = asyncio.gather(*(transfer() for _ in range(10)))
        while not transfers.done():
            counts.append(0)
            for _ in range(requests):
                turns.note_request()
            await asyncio.sleep(0)
        return counts

    counts = asyncio.run(slices_in_each_round())
    assert (sum(counts), max(counts)) == (50, 1 + requests)
