"""Logged tables: CSV, TSV, Parquet and Excel files."""
