"""The database under the history, SQLite or PostgreSQL: its connection, tables and errors."""
