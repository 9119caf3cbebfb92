from benchyard.cli import main

main()
