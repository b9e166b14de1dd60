"""From files, tables, matrices and lists to baskets."""
