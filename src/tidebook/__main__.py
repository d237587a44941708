from tidebook.cli import main

main()
