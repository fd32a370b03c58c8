"""A drive for other tools: its splats, and what NuRec's clients read beside them."""
