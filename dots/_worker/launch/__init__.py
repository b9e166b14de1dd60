"""`dots-worker launch`: workers on machines that another engine provides and places."""
