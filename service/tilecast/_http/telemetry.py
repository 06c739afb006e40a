"""Metrics and logs. Every label is one of a fixed few words, never a client's text."""

import datetime
import functools
import json
import logging

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from tilecast import _dispatch
from tilecast._executor.executor import Executor
from tilecast._executor.regions import Regions

logger = logging.getLogger("tilecast")
_BUCKETS = (0.0001, 0.0005, 0.0025, 0.01, 0.05, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self, executor: Executor, regions: Regions | None) -> None:
        budget, workers = executor.budget, executor.workers
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        requests = Counter(
            "tilecast_requests",
            "Requests that have ended.",
            ("route", "status", "code"),
            registry=registry,
        )
        self.received = Counter("tilecast_received_bytes", "Body bytes read.", registry=registry)
        self.sent = Counter("tilecast_sent_bytes", "Body bytes sent.", registry=registry)
        stages = Histogram(
            "tilecast_stage_seconds",
            "Time in each stage of a conversion.",
            ("stage", "backend"),
            buckets=_BUCKETS,
            registry=registry,
        )
        # Looking the labels up afresh would be a tenth of a small request's time.
        self.requests = functools.cache(requests.labels)
        self.stages = functools.cache(stages.labels)
        self.fallbacks = Counter(
            "tilecast_fallbacks", "Conversions that left the GPU.", ("reason",), registry=registry
        )
        self.dropped_readers = Counter(
            "tilecast_dropped_readers", "Slow readers dropped to free memory.", registry=registry
        )
        for name, meaning, read in (
            ("memory_budget_bytes", "The memory_budget setting.", lambda: budget.limit),
            ("reserved_bytes", "Memory reserved by requests.", lambda: budget.reserved),
            ("pooled_bytes", "Idle buffers kept for reuse.", lambda: budget.pool.idle_bytes),
            (
                "waiting_requests",
                "Requests waiting for memory or a worker.",
                lambda: len(budget.queue) + workers.waiting,
            ),
            ("waiting_for_worker_requests", "Of those, for a worker.", lambda: workers.waiting),
            ("shared_regions", "Registered regions.", lambda: len(regions.all()) if regions else 0),
            ("gpu_failed", "1 once the GPU is out of use.", lambda: bool(_dispatch.gpu_failed())),
        ):
            Gauge(f"tilecast_{name}", meaning, registry=registry).set_function(read)


class JsonLines(logging.Formatter):
    """One ASCII line for each record, so that no client's text can forge another."""

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        line = {
            "time": moment.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_to_stderr(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logger.setLevel(level.upper())
