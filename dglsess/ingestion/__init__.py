"""From files and data frames to clean events, on DuckDB."""
