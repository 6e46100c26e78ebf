from loopchart.cli.main import main

main()
