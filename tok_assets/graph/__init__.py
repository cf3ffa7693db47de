"""The graph, without Dagster. Start at table.py; stage.py says what a stage is, and run.py does the work."""
