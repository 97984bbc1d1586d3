"""Controllers: the operations behind keys, buttons and clicks. None creates a widget."""
