from draftgraph._cli import main

main()
