from mqops.cli.gateway import main

main()
