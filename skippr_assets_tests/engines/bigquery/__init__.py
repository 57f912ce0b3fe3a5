"""BigQuery for tests: an emulator and Google's SQL analyser, behind a proxy that records and breaks requests."""
