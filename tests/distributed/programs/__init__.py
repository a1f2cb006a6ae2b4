"""What the processes of a job run. Each module lists its `PROGRAMS` by the number of processes."""
