"""The built-in families. Only the registry finds them, through their entry points."""
