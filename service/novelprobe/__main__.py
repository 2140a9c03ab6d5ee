from novelprobe.cli import main

main()
