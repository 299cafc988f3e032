from dcbm.cli.main import main

main()
