"""The `bsn` command. Each of its commands is flags, one call of the library, and printing."""
