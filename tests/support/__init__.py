"""What tests and benchmarks share: helpers, the jobs that they run, and saved files."""
