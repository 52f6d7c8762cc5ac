"""Producers that outrun their consumers, with no torch. Usage: backlogs.py NAME [mended]

Each prints a digest of what its consumer got, which the remedy must leave as it is. A consumer
waits until the producer is done, or cannot go on, so no job depends on the machine's speed.
"""

import asyncio
import logging.handlers
import mmap
import multiprocessing
import queue
import sys
import threading
import time
import zlib
from collections import deque
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from multiprocessing.pool import ThreadPool

import lowtide

MENDED = sys.argv[2:] == ["mended"]
COUNT, SIZE = 64, 3 << 20
digests = []
caught_up = threading.Event()  # until it is set, the consumer is slow


def make(index):
    time.sleep(0.03)
    return bytes([index]) * SIZE


def consume(block):
    caught_up.wait(0.04 if MENDED else 0.5)
    digests.append(zlib.crc32(block[:64]))


def drain(source):
    while (block := source.get()) is not None:
        consume(block)


def finish():
    time.sleep(0.3)
    caught_up.set()


def fall_behind():
    """Waits, once, until most of the results have arrived."""
    deadline = time.monotonic() + 60
    while not (MENDED or caught_up.is_set()) and time.monotonic() < deadline:
        with open("/proc/self/statm") as pages:
            if int(pages.read().split()[1]) * mmap.PAGESIZE > COUNT * SIZE:
                finish()
        time.sleep(0.05)


def consume_results(results):
    for block in results:
        fall_behind()
        consume(block)


def in_slices(lazy_map):
    for start in range(0, COUNT, 8):
        consume_results(lazy_map(make, range(start, start + 8)))


def thread_queue():
    blocks = queue.Queue(2 if MENDED else 0)
    writer = threading.Thread(target=drain, args=(blocks,))
    writer.start()
    for index in range(COUNT):
        blocks.put(make(index))  # culprit of thread_queue
    blocks.put(None)
    finish()
    writer.join()


class Writer(threading.Thread):
    def __init__(self):
        super().__init__()
        self.pending = queue.Queue(2) if MENDED else queue.SimpleQueue()

    def close(self):
        self.pending.put(None)

    def write(self, block):
        self.pending.put(block)  # culprit of writer_object

    def run(self):
        drain(self.pending)


def writer_object():
    writer = Writer()
    writer.start()
    for index in range(COUNT):
        writer.write(make(index))
    writer.close()
    finish()
    writer.join()


def submitted():
    with ThreadPoolExecutor(1) as saver:
        for index in range(COUNT):
            saver.submit(consume, make(index))  # culprit of submitted
        finish()


def submitted_with_limit():
    pending = deque()
    with ThreadPoolExecutor(1) as saver:
        for index in range(COUNT):
            if len(pending) >= 2:
                pending.popleft().result()
            pending.append(saver.submit(consume, make(index)))


def executor_map():
    with ProcessPoolExecutor(1) as pool:
        if not MENDED:
            consume_results(pool.map(make, range(COUNT)))  # culprit of executor_map
        else:
            in_slices(pool.map)


def unnamed_map():
    with ThreadPoolExecutor(1) as pool:
        for block in pool.map(make, range(COUNT)):  # culprit of unnamed_map
            fall_behind()
            consume(block)


def pool_imap():
    with multiprocessing.Pool(1) as pool:
        if MENDED:
            in_slices(pool.imap)
        else:
            blocks = pool.imap(make, range(COUNT))  # culprit of pool_imap
            consume_results(blocks)


def unnamed_imap():
    with ThreadPool(1) as pool:
        for block in pool.imap_unordered(make, range(COUNT)):  # culprit of unnamed_imap
            fall_behind()
            consume(block)


def drain_later(source, may_start):
    may_start.wait()
    caught_up.set()
    drain(source)
    print(zlib.crc32(repr(digests).encode()))


def process_queue():
    blocks, may_start = multiprocessing.Queue(2 if MENDED else 0), multiprocessing.Event()
    writer = multiprocessing.Process(target=drain_later, args=(blocks, may_start))
    writer.start()
    if MENDED:
        may_start.set()
    for index in range(COUNT):
        blocks.put(make(index))  # culprit of process_queue
    finish()
    may_start.set()
    blocks.put(None)
    writer.join()


async def asyncio_queue():
    async def write():
        while (block := await blocks.get()) is not None:
            await asyncio.sleep(0 if caught_up.is_set() or MENDED else 0.5)
            digests.append(zlib.crc32(block[:64]))

    blocks = asyncio.Queue(2 if MENDED else 0)
    writer = asyncio.create_task(write())
    for index in range(COUNT):
        await blocks.put(make(index))  # culprit of asyncio_queue
        await asyncio.sleep(0)
    finish()
    await blocks.put(None)
    await writer


def shared_deque():
    def write():
        while len(digests) < COUNT:
            consume(blocks.popleft()) if blocks else time.sleep(0.01)

    blocks = deque()
    writer = threading.Thread(target=write)
    writer.start()
    for index in range(COUNT):
        blocks.append(make(index))  # culprit of shared_deque
    finish()
    writer.join()


def save(state):
    caught_up.wait(0 if MENDED else None)
    digests.append(zlib.crc32(state[:64]))


def thread_for_each():
    for index in range(COUNT // 2):  # enough for three censuses, even if the first comes late
        state = b"".join(make(index) for _ in range(4))
        thread = threading.Thread(target=save, args=(state,))  # culprit of thread_for_each
        thread.start()
        if MENDED:
            thread.join()
    finish()
    while len(digests) < COUNT // 2:
        time.sleep(0.01)
    digests.sort()


class SlowHandler(logging.Handler):
    def emit(self, record):
        consume(record.block)


def logging_queue():
    records = queue.Queue()  # culprit of logging_queue
    listener = logging.handlers.QueueListener(records, SlowHandler())
    log = logging.Logger("job")
    log.addHandler(logging.handlers.QueueHandler(records))
    listener.start()
    for index in range(COUNT):
        log.info("sample", extra={"block": make(index)})
    finish()
    listener.stop()


# Not backlogs


def kept_futures():
    futures = []
    with ThreadPoolExecutor(1) as pool:
        for _ in range(COUNT // 4):
            with lowtide.phase("epoch"):
                futures.extend(pool.submit(make, index) for index in range(4))
                for future in as_completed(futures[-4:]):
                    digests.append(zlib.crc32(future.result()[:64]))


def bounded_queue():
    blocks = queue.Queue(40)
    writer = threading.Thread(target=drain, args=(blocks,))
    writer.start()
    for index in range(44):
        blocks.put(make(index))
    finish()
    blocks.put(None)
    writer.join()


def held_by_a_semaphore():
    slots = threading.Semaphore(32)
    with ThreadPoolExecutor(1) as saver:
        for index in range(42):
            slots.acquire()
            saver.submit(consume, make(index)).add_done_callback(lambda _: slots.release())
        finish()


def spare_buffers():
    spare = queue.Queue()
    for index in range(12):
        spare.put(bytes([index]) * (4 * SIZE))
    for _ in range(60):
        spare.put(spare.get())
        time.sleep(0.03)


if __name__ == "__main__":
    result = globals()[sys.argv[1]]()
    if result is not None:
        asyncio.run(result)
    print(zlib.crc32(repr(digests).encode()))
