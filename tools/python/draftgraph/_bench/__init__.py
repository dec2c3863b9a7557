"""`draftgraph bench`: our times beside their floors and beside PyTorch."""
