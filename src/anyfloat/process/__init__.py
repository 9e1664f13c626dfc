"""What keeps the library whole when the process is interrupted, forked or ended."""
