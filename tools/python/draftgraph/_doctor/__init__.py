"""draftgraph doctor."""
