"""The WorldQuant BRAIN adapter."""
