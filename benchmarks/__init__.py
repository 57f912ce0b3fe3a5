"""The benchmarks behind docs/performance.md. Nothing here reports usage or downloads anything."""

import os

os.environ.update(RUNTIME__DLTHUB_TELEMETRY="false", DAGSTER_DISABLE_TELEMETRY="1")
