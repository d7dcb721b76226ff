"""Compiled geometry. These kernels see a folded system, never the DAG."""
