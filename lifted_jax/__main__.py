from lifted_jax._cli.main import main

main()
