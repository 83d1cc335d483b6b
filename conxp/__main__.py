from conxp.cli import main

main()
