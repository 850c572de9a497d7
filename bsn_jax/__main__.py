from bsn_jax.cli.main import main

main()
