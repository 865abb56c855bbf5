from leastwise.cli import main

main()
