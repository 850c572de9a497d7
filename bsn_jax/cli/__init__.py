"""The `bsn` command. Modules here import JAX only once a command needs it."""
