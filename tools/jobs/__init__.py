"""`abele train` as several processes: the one that starts them, and each replica."""
